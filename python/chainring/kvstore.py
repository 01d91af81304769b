"""MXNet's distributed KVStore, on NumPy arrays and PyTorch tensors.

docs/kvstore.md lists the differences from MXNet's.
"""

from __future__ import annotations

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from ._arrays import KeyArray, Keys, Rows, Values, as_floats, as_keys, is_tensor
from ._client import Client, connect
from ._errors import InvalidArgument, NotFound, SettingsMismatch
from ._pending import Pending, PendingRows
from ._settings import Assign, Updater
from ._table import Table
from ._worker import Worker, leave

__all__ = ["KVStore", "RowSparse", "create"]

Key: TypeAlias = int | str

_DIM_MAX = 1 << 20
_CHANGES_AT_ONCE = 32
_SHAPE = "kvstore.shape"


class RowSparse(NamedTuple):
    """Some rows of an array: `data[i]` is its row `indices[i]`, and the others are zero."""

    indices: Keys
    data: Values


@dataclass
class _Entry:
    """One key's value, in a dense table with a row for each index of the first axis."""

    shape: tuple[int, ...]
    table: Table
    last_push: Pending | None = None

    @property
    def height(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.table.dim

    def indices(self, row_ids: Keys) -> KeyArray:
        indices = as_keys(row_ids)
        if len(indices) and indices.max() >= self.height:
            wrong = indices.view(np.int64)[indices.argmax()]
            raise InvalidArgument(f"a value of shape {self.shape} has no row {wrong}")
        return indices

    def keys(self, indices: KeyArray) -> KeyArray:
        """A row that is too wide for a table is spread over several keys."""
        parts = np.arange(self.size // self.height, dtype=np.uint64)
        keys: KeyArray = (indices[:, None] * np.uint64(len(parts)) + parts).ravel()
        return keys


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | RowSparse) or is_tensor(value)


def _devices(value: Any) -> list[Any]:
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


def _pairs(key: Key | Sequence[Key], value: Any) -> list[tuple[Key, Any]]:
    if not isinstance(key, list | tuple | range):
        return [(_checked(key), value)]
    if value is None:
        value = [None] * len(key)
    if isinstance(value, RowSparse) or not isinstance(value, list | tuple):
        raise InvalidArgument("a list of keys needs a list with an entry for each")
    if len(value) != len(key):
        raise InvalidArgument(f"{len(key)} keys need {len(key)} entries, not {len(value)}")
    return list(zip(map(_checked, key), value, strict=True))


def _for_each(keys: Iterable[Key], change: Callable[[Key], None]) -> None:
    """Changes to tables that reach the manager together share one write to its disk."""
    with ThreadPoolExecutor(_CHANGES_AT_ONCE) as pool:
        list(pool.map(change, keys))


def _dense(value: Any) -> Rows:
    if isinstance(value, RowSparse):
        raise InvalidArgument("a RowSparse has no shape; init a key with a whole array")
    if is_tensor(value):
        value = (value.to_dense() if value.is_sparse else value).cpu()
    return as_floats(value)


def _check_shape(key: Key, shape: Sequence[int], expected: tuple[int, ...]) -> None:
    if tuple(shape) != expected:
        raise InvalidArgument(f"key {key!r} needs the shape {expected}, not {tuple(shape)}")


def _outputs(key: Key, entry: _Entry, out: Any) -> list[Any]:
    outputs = [] if out is None else _devices(out)
    for each in outputs:
        if not (is_tensor(each) or (isinstance(each, np.ndarray) and each.flags.writeable)):
            raise InvalidArgument(f"out for key {key!r} must be a writable array or a tensor")
        _check_shape(key, each.shape, entry.shape)
    return outputs


def _store(out: Any, values: Rows, indices: KeyArray | None = None) -> None:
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


class KVStore:
    """Arrays under keys, shared by a group of workers. Get one from `create`.

    A method takes one key and its value, or a list of keys and a list of values. A value may itself
    be a list of arrays, one for each device: pushes sum them, and pulls fill them all. `priority`
    is accepted and ignored. Use a store from one thread at a time.
    """

    def __init__(self, kind: str, job: str, worker: Worker, owns_client: bool) -> None:
        self._kind = kind
        self._job = job
        self._worker = worker
        self._client = worker._client
        self._owns_client = owns_client
        self._updater = Assign()
        self._rescale_grad = 1.0
        self._entries: dict[Key, _Entry] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        leave(self.close, failure)

    @property
    def type(self) -> str:
        """Either "dist_sync" or "dist_async"."""
        return self._kind

    @property
    def rank(self) -> int:
        """Of this worker, from 0 to num_workers - 1."""
        return self._worker.rank

    @property
    def num_workers(self) -> int:
        """How many workers share the store."""
        return self._worker.size

    def barrier(self) -> None:
        """Returns once every worker has called it, and all their pushes are applied."""
        self._worker.barrier()

    _barrier = barrier

    def close(self, timeout: float | None = None) -> None:
        """Waits for this worker's pushes, and leaves. The values stay in the cluster."""
        if self._owns_client:
            self._client.close(timeout)
        elif not self._client._closed and not self._client._native.inherited():
            self._worker.finish(timeout)

    def init(self, key: Key | Sequence[Key], value: Any) -> None:
        """Gives keys their shapes and rank 0's values. Every worker calls it, and waits for all."""
        values: dict[Key, Rows] = {}
        for each, given in _pairs(key, value):
            if each in self._entries or each in values:
                raise InvalidArgument(f"key {each!r} is initialised twice")
            values[each] = array = _dense(given)
            if array.size == 0 or not np.isfinite(array).all():
                raise InvalidArgument(f"the value of key {each!r} is empty or not finite")
        if self.rank == 0:
            _for_each(values, lambda each: self._create(each, values[each], self._updater))
        self._open({each: array.shape for each, array in values.items()})

    def _table_name(self, key: Key) -> str:
        return f"{self._job}{':' if isinstance(key, str) else '#'}{key}"

    def _create(self, key: Key, value: Rows, updater: Updater) -> None:
        width = math.prod(value.shape[1:])
        dim = width if width <= _DIM_MAX else 1
        with suppress(NotFound):
            self._client.drop_table(self._table_name(key))
        table = self._client.table(
            self._table_name(key),
            dim=dim,
            dense_size=value.size // dim,
            updater=updater,
            delay="sequential" if self._kind == "dist_sync" else "inf",
            attributes={_SHAPE: str(value.shape)},
        )
        table.set_range(0, value.ravel()).wait()

    def _open(self, shapes: dict[Key, tuple[int, ...]]) -> None:
        """Once rank 0 has created them."""
        self.barrier()
        for key, shape in shapes.items():
            table = self._client.open_table(self._table_name(key))
            if (stored := table.settings().attributes.get(_SHAPE)) != str(shape):
                raise SettingsMismatch(f"rank 0 gave key {key!r} the shape {stored}, not {shape}")
            self._entries[key] = _Entry(shape, table)

    def _entry(self, key: Key) -> _Entry:
        if key not in self._entries:
            raise NotFound(f"key {key!r} has not been initialised")
        return self._entries[key]

    def set_optimizer(self, optimizer: Updater, *, rescale_grad: float = 1.0) -> None:
        """From now on a push is a gradient, which is multiplied by `rescale_grad`.

        Every worker calls it, and waits for all. Values stay. The optimizer's state starts afresh,
        unless nothing but its `lr` changes.
        """
        if not isinstance(optimizer, Updater):
            raise InvalidArgument(f"give an updater such as chainring.Sgd(0.1), not {optimizer!r}")
        # Whether the servers accept it shows before any value is touched, and on every rank.
        trial = f"{self._job}?{self.rank}"
        with suppress(NotFound):
            self._client.drop_table(trial)
        wanted = self._client.table(trial, dim=2, updater=optimizer).settings().updater
        self._client.drop_table(trial)

        self.barrier()
        if self.rank == 0:
            _for_each(self._entries, lambda key: self._change_updater(key, wanted))
        self._open({key: entry.shape for key, entry in self._entries.items()})
        self._updater, self._rescale_grad = wanted, rescale_grad

    def _change_updater(self, key: Key, wanted: Updater) -> None:
        def fixed(updater: Updater) -> tuple[str, dict[str, float]]:
            return updater.name, {**updater.settings, "lr": 0}

        entry = self._entries[key]
        if wanted == self._updater:
            return
        if fixed(wanted) == fixed(self._updater) and "lr" in wanted.settings:
            entry.table.configure(lr=wanted.settings["lr"])
            return
        # A table keeps its updater for life.
        value = entry.table.pull_range(0, entry.size).reshape(entry.shape)
        try:
            self._create(key, value, wanted)
        except InvalidArgument:  # It does not suit this shape.
            self._create(key, value, self._updater)
            raise

    def _gradient(self, key: Key, parts: list[Any]) -> tuple[KeyArray | None, Rows]:
        """The sum of the parts: the whole value, or some rows and their indices."""
        entry = self._entry(key)
        wholes: list[Rows] = []
        indices: list[KeyArray] = []
        rows: list[Rows] = []
        for part in parts:
            if is_tensor(part) and part.is_sparse and part.sparse_dim() == 1:
                _check_shape(key, part.shape, entry.shape)
                merged = part.detach().coalesce().cpu()
                part = RowSparse(merged.indices()[0], merged.values())
            if isinstance(part, RowSparse):
                indices.append(entry.indices(part.indices))
                rows.append(_dense(part.data))
                _check_shape(key, rows[-1].shape, (len(indices[-1]), *entry.shape[1:]))
            else:
                wholes.append(_dense(part))
                _check_shape(key, wholes[-1].shape, entry.shape)
        # An assignment sets the other rows too, to zero.
        if not wholes and self._updater != Assign():
            return np.concatenate(indices), np.concatenate(rows)
        if len(parts) == len(wholes) == 1:
            return None, wholes[0]
        total = np.zeros(entry.shape, np.float32)
        for whole in wholes:
            total += whole
        for places, values in zip(indices, rows, strict=True):
            np.add.at(np.atleast_1d(total), places, values)
        return None, total

    def push(self, key: Key | Sequence[Key], value: Any, priority: int = 0) -> None:
        """Updates keys, without waiting. With no optimizer, the pushed value replaces the old.

        Under dist_sync, a key changes once every worker has pushed to it, by the sum of their
        values. A value may be a RowSparse, or a sparse tensor.
        """
        parts: dict[Key, list[Any]] = {}
        for each, given in _pairs(key, value):
            parts.setdefault(each, []).extend(_devices(given))
        gradients = {each: self._gradient(each, given) for each, given in parts.items()}
        for each, (indices, values) in gradients.items():
            entry = self._entries[each]
            flat = (
                values.ravel() if self._rescale_grad == 1 else values.ravel() * self._rescale_grad
            )
            if indices is None:
                entry.last_push = self._worker.push_range(entry.table, 0, flat)
            else:
                entry.last_push = self._worker.push(entry.table, entry.keys(indices), flat)
            # Each key counts its own rounds.
            self._worker.next_iteration(entry.table, 0, entry.size)

    @staticmethod
    def _rows(entry: _Entry, pull: PendingRows) -> Rows:
        """Raises the failure of the push that the pull should include."""
        if entry.last_push is not None:
            try:
                entry.last_push.wait()
            finally:
                if entry.last_push.done():
                    entry.last_push = None
        return pull.wait()

    def pull(
        self,
        key: Key | Sequence[Key],
        out: Any = None,
        priority: int = 0,
        ignore_sparse: bool = True,
    ) -> Any:
        """Fills `out` with the values as of this worker's last push, or later.

        Returns them too, as a float32 NumPy array or a list of them. A sparse tensor in `out` is
        left alone, or refused if `ignore_sparse` is false.
        """
        started = []
        for each, given in _pairs(key, out):
            entry = self._entry(each)
            outputs = _outputs(each, entry, given)
            dense = [one for one in outputs if not (is_tensor(one) and one.is_sparse)]
            if len(dense) < len(outputs) and not ignore_sparse:
                raise InvalidArgument("a sparse tensor is filled by row_sparse_pull, not by pull")
            started.append(
                (entry, dense, self._worker.pull_range_async(entry.table, 0, entry.size))
            )
        results = []
        for entry, outputs, pull in started:
            results.append(self._rows(entry, pull).reshape(entry.shape))
            for output in outputs:
                _store(output, results[-1])
        return results if isinstance(key, list | tuple | range) else results[0]

    def pushpull(
        self, key: Key | Sequence[Key], value: Any, out: Any = None, priority: int = 0
    ) -> Any:
        """Pushes `value`, and pulls the result into `out`, or else into `value`."""
        out = value if out is None else out
        for each, given in _pairs(key, out):
            _outputs(each, self._entry(each), given)
        self.push(key, value)
        return self.pull(key, out)

    def broadcast(self, key: Key | Sequence[Key], value: Any, out: Any, priority: int = 0) -> Any:
        """Initialises keys, and pulls rank 0's values into `out`."""
        pairs = _pairs(key, value)
        self.init([each for each, _ in pairs], [_devices(given)[0] for _, given in pairs])
        return self.pull(key, out)

    def row_sparse_pull(
        self, key: Key | Sequence[Key], out: Any = None, priority: int = 0, row_ids: Any = None
    ) -> Any:
        """Pulls just the rows `row_ids`, which need be neither sorted nor distinct.

        `out`, dense or a sparse tensor, has the whole shape, and its other rows become zero.
        `row_ids` is one array for all, or a list with one for each key or, if there is one key,
        for each of its outputs. Returns a RowSparse with sorted indices, or a list of them.
        """
        if row_ids is None:
            raise InvalidArgument("row_sparse_pull needs row_ids")
        many = isinstance(key, list | tuple | range)
        requests = _pairs(key, out)
        nested = isinstance(row_ids, list) and all(isinstance(ids, list) for ids in row_ids)
        lists = row_ids if nested and row_ids else _devices(row_ids)
        if not many and len(lists) > 1:
            many, requests = True, [(requests[0][0], each) for each in _devices(out)]
        if len(lists) not in (1, len(requests)):
            raise InvalidArgument(
                f"{len(lists)} lists of row_ids do not fit {len(requests)} values"
            )

        started = []
        for number, (each, given) in enumerate(requests):
            entry = self._entry(each)
            if not entry.shape:
                raise InvalidArgument(f"key {each!r} holds a scalar, which has no rows")
            outputs = _outputs(each, entry, given)
            indices = np.unique(entry.indices(lists[number % len(lists)]))
            pull = self._worker.pull_async(entry.table, entry.keys(indices))
            started.append((entry, outputs, indices, pull))
        results = []
        for entry, outputs, indices, pull in started:
            rows = self._rows(entry, pull).reshape(len(indices), *entry.shape[1:])
            results.append(RowSparse(indices.view(np.int64), rows))
            for output in outputs:
                _store(output, rows, indices)
        return results if many else results[0]


def _number_in(variable: str) -> int | None:
    text = os.environ.get(variable)
    try:
        return int(text) if text else None
    except ValueError:
        raise InvalidArgument(f"{variable} must be a whole number, not {text!r}") from None


def create(
    name: str = "dist_sync",
    *,
    manager: str | None = None,
    client: Client | None = None,
    num_workers: int | None = None,
    rank: int | None = None,
    job: str = "kvstore",
    timeout: float | None = None,
) -> KVStore:
    """Joins a store, and returns once all its workers have.

    Args:
        name: "dist_sync" sums the workers' pushes to a key; "dist_async" applies each on arrival.
        manager: As for chainring.connect.
        client: To use in place of a new connection, as for a cluster with a secret.
        num_workers: DMLC_NUM_WORKER if that is set, else 1.
        rank: That from `chainring launch` if the number is too, else in order of arrival.
        job: Names the group and its tables. Stores that share a cluster need different ones.
        timeout: Seconds that a new connection waits for anything, other workers included (30).
    """
    if name not in ("dist_sync", "dist_async"):
        raise InvalidArgument(f'the type must be "dist_sync" or "dist_async", not {name!r}')
    if client is not None and (manager is not None or timeout is not None):
        raise InvalidArgument("a client that is given has its own manager and timeout")
    if num_workers is None:
        num_workers = _number_in("DMLC_NUM_WORKER")
        if num_workers is not None and rank is None:
            rank = _number_in("CHAINRING_RANK")
    with ExitStack() as on_failure:
        connection = client or on_failure.enter_context(
            connect(manager) if timeout is None else connect(manager, timeout=timeout)
        )
        worker = connection.join(job, 1 if num_workers is None else num_workers, rank=rank)
        on_failure.pop_all()
    return KVStore(name, job, worker, owns_client=client is None)
