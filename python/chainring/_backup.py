"""What snapshots, restores and imports take and return."""

import os
from typing import NamedTuple

from ._errors import InvalidArgument

FilePath = str | os.PathLike[str]


class SnapshotInfo(NamedTuple):
    """The tables that were saved or restored, and the snapshot's age and size.

    The snapshot holds every write that was acknowledged before `began`, in seconds since 1970.
    """

    tables: list[str]
    began: int
    bytes: int


class ImportResult(NamedTuple):
    """`deleted` counts the keys that the file lists so, `removed` the rows that it lacks."""

    created: bool
    rows: int
    deleted: int
    removed: int


def as_path(path: FilePath) -> bytes:
    """The path for the native module. "-" names a file here, never a standard stream."""
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise InvalidArgument(f"{path!r} is not a path")
    return b"./-" if encoded == b"-" else encoded
