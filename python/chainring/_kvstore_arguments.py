"""Checks the keys, values and outputs that a KVStore is given, and fills the outputs."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ._arrays import KeyArray, Keys, Rows, Values, as_floats, is_tensor
from ._errors import InvalidArgument
from ._kvstore_integers import check_given

Key: TypeAlias = int | str


class RowSparse(NamedTuple):
    """Some rows of an array: `data[i]` is its row `indices[i]`, and the others are zero."""

    indices: Keys
    data: Values


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | RowSparse) or is_tensor(value)


def per_device(value: Any) -> list[Any]:
    """A list of arrays is one for each device, while a list of numbers is itself an array."""
    if isinstance(value, list | tuple) and not _is_array(value) and any(map(_is_array, value)):
        return list(value)
    return [value]


def _checked(key: Any) -> Key:
    if isinstance(key, str):
        return key
    try:
        return operator.index(key)
    except TypeError:
        raise InvalidArgument(f"a key must be an integer or a string, not {key!r}") from None


def key_value_pairs(key: Key | Sequence[Key], value: Any) -> list[tuple[Key, Any]]:
    if not isinstance(key, list | tuple | range):
        return [(_checked(key), value)]
    if value is None:
        value = [None] * len(key)
    if isinstance(value, RowSparse) or not isinstance(value, list | tuple):
        raise InvalidArgument("a list of keys needs a list with an entry for each")
    if len(value) != len(key):
        raise InvalidArgument(f"{len(key)} keys need {len(key)} entries, not {len(value)}")
    return list(zip(map(_checked, key), value, strict=True))


def dense_floats(key: Key, value: Any) -> Rows:
    if isinstance(value, RowSparse):
        raise InvalidArgument("a RowSparse has no shape; init a key with a whole array")
    if is_tensor(value):
        value = (value.to_dense() if value.is_sparse else value).cpu()
    floats = as_floats(value)
    check_given(key, value, floats)
    return floats


def check_shape(key: Key, shape: Sequence[int], expected: tuple[int, ...]) -> None:
    if tuple(shape) != expected:
        raise InvalidArgument(f"key {key!r} needs the shape {expected}, not {tuple(shape)}")


def checked_outputs(key: Key, shape: tuple[int, ...], out: Any) -> list[Any]:
    outputs = [] if out is None else per_device(out)
    for each in outputs:
        if not (is_tensor(each) or (isinstance(each, np.ndarray) and each.flags.writeable)):
            raise InvalidArgument(f"out for key {key!r} must be a writable array or a tensor")
        check_shape(key, each.shape, shape)
    return outputs


def fill_output(out: Any, values: Rows, indices: KeyArray | None = None) -> None:
    """With `indices`, the values are those rows, and the others become zero."""
    if not is_tensor(out):
        if indices is not None:
            out[...] = 0
        out[... if indices is None else indices] = values
        return
    torch = sys.modules["torch"]
    source = torch.from_numpy(values).to(out.device, out.dtype)
    with torch.no_grad():
        if indices is None:
            out.copy_(source)
            return
        places = torch.from_numpy(indices.view(np.int64)).to(out.device)
        if out.is_sparse:
            # PyTorch 2 warns unless it is told whether to check the indices.
            checks = {} if torch.__version__.startswith("1.") else {"check_invariants": False}
            out.copy_(torch.sparse_coo_tensor(places[None], source, out.shape, **checks))
        else:
            out.zero_().index_copy_(0, places, source)
