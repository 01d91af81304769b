"""A table's rows as the entries of a state_dict.

`weight` has the rows of the ids from 0 on, as in PyTorch and TorchRec. `keys` and `values` have
other stored rows. `seed` tells whether another table gives the same rows for all remaining ids.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from .._arrays import Rows, as_floats
from .._errors import InvalidArgument
from .._table import Table
from ._ids import Indices, as_indices

ENTRIES = ("weight", "keys", "values", "seed")
_BATCH_FLOATS = 1 << 22


def _batches(count: int, dim: int) -> Iterator[slice]:
    size = max(1, _BATCH_FLOATS // dim)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def _signed_seed(table: Table) -> int:
    return int(np.array(table.settings().seed, np.uint64).view(np.int64))


def read_state(table: Table, num_embeddings: int | None) -> dict[str, Tensor]:
    """With `num_embeddings`, and no stored id beyond it, the state is just TorchRec's."""
    state = {}
    if num_embeddings is not None:
        weight = np.empty((num_embeddings, table.dim), np.float32)
        for batch in _batches(num_embeddings, table.dim):
            # A scan is exact under any filter, but leaves out the rows that were never written.
            table.pull(np.arange(batch.start, batch.stop), out=weight[batch])
        state["weight"] = torch.from_numpy(weight)
    keys, values = [np.empty(0, np.uint64)], [np.empty((0, table.dim), np.float32)]
    for stored, rows in table.scan():
        if num_embeddings is not None:
            inside = stored < np.uint64(num_embeddings)
            weight[stored[inside]] = rows[inside]
            stored, rows = stored[~inside], rows[~inside]
        keys.append(stored)
        values.append(rows)
    if num_embeddings is None or any(map(len, keys)):
        state["keys"] = torch.from_numpy(np.concatenate(keys).view(np.int64))
        state["values"] = torch.from_numpy(np.concatenate(values))
    if num_embeddings is None:
        state["seed"] = torch.tensor(_signed_seed(table))
    return state


def _rows_in(state: Mapping[str, Tensor], entry: str, dim: int) -> Rows:
    if entry not in state:
        return np.empty((0, dim), np.float32)
    rows = as_floats(state[entry].cpu())
    if rows.ndim != 2 or rows.shape[1] != dim:
        raise InvalidArgument(f"size mismatch: {entry} has the shape {rows.shape}, not (n, {dim})")
    if not np.isfinite(rows).all():
        raise InvalidArgument(f"{entry} has values that are infinite or NaN")
    return rows


def write_state(table: Table, state: Mapping[str, Tensor]) -> None:
    """Leaves the table with exactly the state's rows. A bad state changes nothing."""
    weight, values = (_rows_in(state, entry, table.dim) for entry in ("weight", "values"))
    keys = as_indices(state["keys"]) if "keys" in state else np.empty(0, np.int64)
    if len(keys) != len(values):
        raise InvalidArgument(f"there are {len(keys)} keys, and values for {len(values)}")
    random = table.settings().initializer.kind in ("uniform", "normal")
    if random and "seed" in state and (seed := int(state["seed"])) != _signed_seed(table):
        warnings.warn(
            f"the ids that were never trained have other rows in table {table.name!r} than in the "
            f"saved one; for the same rows, create it with seed={seed % 2**64}",
            stacklevel=2,
        )

    stored = np.concatenate([np.empty(0, np.uint64), *(each for each, _ in table.scan())])
    later = np.setdiff1d(stored[stored >= np.uint64(len(weight))].view(np.int64), keys)
    for batch in _batches(len(weight), table.dim):
        _set_changed(table, np.arange(batch.start, batch.stop), weight[batch])
    for batch in _batches(len(keys), table.dim):
        _set_changed(table, keys[batch], values[batch])
    table.erase(later).wait()


def _set_changed(table: Table, keys: Indices, rows: Rows) -> None:
    """Setting a row restarts its updater's state, so rows that are already right stay untouched."""
    comparable = "pull" not in table.settings().filters  # Such a filter rounds what is pulled.
    changed = (table.pull(keys) != rows).any(axis=1) if comparable else np.ones(len(keys), bool)
    table.set(keys[changed], rows[changed]).wait()
