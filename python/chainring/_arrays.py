"""Turns what users pass into the arrays that the SDK reads, copying only where it must."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InvalidArgument

Keys: TypeAlias = ArrayLike | Iterable[int]
Values: TypeAlias = ArrayLike
KeyArray: TypeAlias = NDArray[np.uint64]
Rows: TypeAlias = NDArray[np.float32]

KEY_END = 1 << 64
_UINT64, _INT64, _FLOAT32 = np.dtype(np.uint64), np.dtype(np.int64), np.dtype(np.float32)


def is_tensor(value: object) -> bool:
    # Whoever has a tensor has imported PyTorch, which takes seconds.
    tensor = getattr(sys.modules.get("torch"), "Tensor", None)
    return tensor is not None and isinstance(value, tensor)


def _view(tensor: Any, what: str) -> NDArray[Any]:
    if tensor.device.type != "cpu" or tensor.is_sparse:
        raise InvalidArgument(f"a tensor of {what} must be dense and on the CPU")
    if tensor.dtype is sys.modules["torch"].bfloat16:  # NumPy has none.
        tensor = tensor.float()
    array: NDArray[Any] = tensor.detach().numpy()
    return array


def _packed(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    # What overflows becomes infinite, and the SDK refuses that by name.
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def as_key(key: SupportsIndex) -> int:
    """A negative key is the unsigned one with the same 64 bits."""
    try:
        number = operator.index(key)
    except TypeError:
        raise InvalidArgument(f"a key must be an integer, not {key!r}") from None
    if not -(KEY_END >> 1) <= number < KEY_END:
        raise InvalidArgument(f"the key {number} does not fit in 64 bits")
    return number % KEY_END


def as_keys(keys: Any) -> KeyArray:
    if isinstance(keys, np.ndarray):
        array = keys
    elif is_tensor(keys):
        array = _view(keys, "keys")
    elif hasattr(keys, "__array__"):
        array = np.asarray(keys)
    elif isinstance(keys, Iterable) and not isinstance(keys, str | bytes):
        listed = keys if isinstance(keys, list) else list(keys)
        # NumPy would make floats of some mixtures, such as 1 and 2**63.
        exact = _UINT64 if set(map(type, listed)) == {int} and min(listed) >= 0 else object
        try:
            array = np.array(listed, exact)
        except (OverflowError, ValueError):
            array = np.array([as_key(key) for key in listed], _UINT64)
    else:
        raise InvalidArgument(f"keys must be an array or a list of integers, not {keys!r}")

    if array.ndim != 1:
        raise InvalidArgument(f"keys must have one dimension, not the shape {array.shape}")
    kind = array.dtype.kind
    if kind == "u":
        return _packed(array, _UINT64)
    if kind == "i":
        return _packed(array, _INT64).view(_UINT64)
    if kind == "O" or array.size == 0:
        return np.fromiter(map(as_key, array), _UINT64, array.size)
    raise InvalidArgument(f"keys must be integers, not {array.dtype}")


def as_floats(values: Any) -> Rows:
    if is_tensor(values):
        values = _view(values, "values")
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InvalidArgument(f"the values do not make an array: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InvalidArgument(f"values must be real numbers, not {array.dtype}")
    return _packed(array, _FLOAT32)


def _check_width(array: NDArray[Any], dim: int, what: str) -> None:
    if array.ndim != 1 and (array.ndim != 2 or array.shape[1] != dim):
        raise InvalidArgument(
            f"the table has dim {dim}, so {what} must be flat or have the shape (n, {dim}), "
            f"not {array.shape}"
        )


def as_values(values: Any, dim: int) -> Rows:
    array = as_floats(values)
    _check_width(array, dim, "values")
    return array


def as_output(out: Any, dim: int) -> Rows:
    """The memory of `out` itself."""
    if is_tensor(out) and out.dtype is sys.modules["torch"].float32:
        out = _view(out, "rows")
    if not (isinstance(out, np.ndarray) and out.dtype == _FLOAT32 and out.flags.carray):
        raise InvalidArgument("out must be a writable, contiguous array or tensor of float32")
    _check_width(out, dim, "out")
    return out
