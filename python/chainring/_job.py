"""Sharing out input among the workers of a group."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from . import _native
from ._errors import InvalidArgument
from ._table import Table
from ._worker import Worker


class Chunk(NamedTuple):
    """One part of an input. What that is, the application decides."""

    input: str
    index: int  # type: ignore[assignment]  # It hides the method of tuples.


class Progress(NamedTuple):
    """In chunks, over the inputs that are not forgotten."""

    total: int
    done: int


class Job:
    """Input that the workers of a group share out among themselves, a chunk at a time.

    The manager keeps the progress under the group's name for as long as `table` lasts, so a group
    that is started again resumes. A chunk whose worker leaves or dies before it is done goes to
    another, and so may be learned twice. Not for a sequential table.
    """

    def __init__(self, worker: Worker, table: Table) -> None:
        self._worker = worker  # The SDK's job points to it.
        self._native = _native.job(worker._native, table._native)
        self._lock = threading.RLock()

    def offer(self, inputs: Mapping[str, int], timeout: float | None = None) -> None:
        """Adds the inputs that are new, each a name and its number of chunks, in this order."""
        for name, chunks in inputs.items():
            if not 0 <= chunks < 1 << 64:
                raise InvalidArgument(f"the input {name!r} cannot have {chunks} chunks")
        with self._lock:
            self._native.offer(list(inputs.items()), timeout)

    def forget_all_but(self, names: Iterable[str], timeout: float | None = None) -> None:
        """Drops the other inputs that are done, so that an endless job's record stays small."""
        if isinstance(names, str):
            raise InvalidArgument(f"give a list of names, not the one string {names!r}")
        with self._lock:
            self._native.forget_all_but(list(names), timeout)

    def take(self, timeout: float | None = None) -> Chunk | None:
        """This worker's unfinished chunk, or else another.

        None, at once, if all are done or with other workers; one of those may yet come back.
        """
        with self._lock:
            chunk = self._native.take(timeout)
        return None if chunk is None else Chunk(*chunk)

    def done(self, chunk: Chunk, timeout: float | None = None) -> None:
        """Flushes the worker's pushes, and only then records its chunk as done."""
        with self._lock:
            self._native.done(chunk, timeout)

    def progress(self) -> Progress:
        """As of the last call or later."""
        with self._lock:
            return Progress(*self._native.progress())
