"""Packs the values of broadcast and gather.

The format is pickle's, less everything that names a class or a function, so that a value from a
peer can run no code.
"""

from __future__ import annotations

import io
import pickle
from typing import Any, NoReturn

import numpy as np

from ._errors import InvalidArgument


class _Packer(pickle.Pickler):
    def persistent_id(self, value: Any) -> bytes | tuple[bytes] | None:
        """An array becomes the bytes of its .npy file, and a NumPy scalar a tuple of those."""
        if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
            return None
        file = io.BytesIO()
        np.save(file, value, allow_pickle=False)
        return file.getvalue() if isinstance(value, np.ndarray) else (file.getvalue(),)

    def reducer_override(self, value: Any) -> NoReturn:
        """Is called for every type that pickle has no notation for."""
        raise InvalidArgument(
            f"a {type(value).__name__} cannot be shared; give numbers, strings, bytes, NumPy "
            "arrays of those, or lists, tuples, sets and dicts"
        )


class _Unpacker(pickle.Unpickler):
    def persistent_load(self, packed: Any) -> Any:
        scalar = isinstance(packed, tuple)
        array = np.load(io.BytesIO(packed[0] if scalar else packed), allow_pickle=False)
        return array[()] if scalar else array

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def pack(value: Any) -> bytes:
    file = io.BytesIO()
    _Packer(file, protocol=5).dump(value)
    return file.getvalue()


def unpack(packed: bytes) -> Any:
    try:
        return _Unpacker(io.BytesIO(packed)).load()
    except Exception as error:
        raise InvalidArgument(
            f"a worker shared what is no value of this package: {error}"
        ) from None
