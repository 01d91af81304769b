"""Sums the arrays that a worker pushes to one key of a KVStore."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._arrays import KeyArray, Rows, as_floats, is_tensor
from ._kvstore_arguments import Key, RowSparse, check_shape, dense_floats
from ._kvstore_integers import check_summand, holds_integers
from ._kvstore_tables import Entry
from ._settings import Assign


class Gradient(NamedTuple):
    """One push to one key: the whole value, or the rows `indices`."""

    indices: KeyArray | None
    values: Rows
    integers: bool


def sum_parts(key: Key, entry: Entry, parts: list[Any], rescale: float, summands: int) -> Gradient:
    """Checks and sums the parts. The servers add up `summands` such pushes in one round."""
    wholes: list[Rows] = []
    indices: list[KeyArray] = []
    rows: list[Rows] = []
    integers = True
    for part in parts:
        if is_tensor(part) and part.is_sparse and part.sparse_dim() == 1:
            check_shape(key, part.shape, entry.shape)
            merged = part.detach().coalesce().cpu()
            part = RowSparse(merged.indices()[0], merged.values())
        if isinstance(part, RowSparse):
            indices.append(entry.indices(part.indices))
            rows.append(dense_floats(key, part.data))
            check_shape(key, rows[-1].shape, (len(indices[-1]), *entry.shape[1:]))
        else:
            wholes.append(dense_floats(key, part))
            check_shape(key, wholes[-1].shape, entry.shape)
        integers &= holds_integers(part.data if isinstance(part, RowSparse) else part)

    # Integers are summed here, where that is exact, so that their sum can be checked.
    exact = np.float64 if integers else np.float32
    places: KeyArray | None = None
    total: NDArray[Any]
    # An assignment sets the other rows too, to zero.
    if not wholes and entry.updater != Assign():
        places, total = np.concatenate(indices), np.concatenate(rows)
        if integers:
            places, positions = np.unique(places, return_inverse=True)
            total = np.zeros((len(places), *entry.shape[1:]), exact)
            np.add.at(total, positions, np.concatenate(rows))
    elif len(parts) == len(wholes) == 1:
        total = wholes[0]
    else:
        total = np.zeros(entry.shape, exact)
        for whole in wholes:
            total += whole
        for some, values in zip(indices, rows, strict=True):
            np.add.at(np.atleast_1d(total), some, values)
    if rescale != 1:
        total = np.asarray(total * rescale)
        integers &= float(rescale).is_integer()
    if integers:
        check_summand(key, total, summands)
        if entry.counter is not None:
            entry.counter.check(key, places, total)
    return Gradient(places, as_floats(total), integers)
