"""MXNet's distributed KVStore, on NumPy arrays and PyTorch tensors.

docs/frameworks.md lists the differences from MXNet's.
"""

from __future__ import annotations

import math
import operator
import os
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._arrays import KeyArray, Keys, Rows, Values, as_floats, as_keys, is_tensor
from ._client import Client, connect
from ._errors import Error, InvalidArgument, NotFound, SettingsMismatch
from ._kvstore_integers import Counter, check_given, check_output, check_summand, holds_integers
from ._kvstore_run import DEFAULT_JOB, JOB, RUN, SHAPE, Run, belongs_to, run_of
from ._pending import Pending, PendingRows
from ._settings import Assign, Delay, Sum, Updater
from ._table import Table
from ._worker import Worker, leave

__all__ = ["KVStore", "RowSparse", "create"]

Key: TypeAlias = int | str

_DIM_MAX = 1 << 20
_CHANGES_AT_ONCE = 32


class RowSparse(NamedTuple):
    """Some rows of an array: `data[i]` is its row `indices[i]`, and the others are zero."""

    indices: Keys
    data: Values


@dataclass
class _Entry:
    """One key's value, in a dense table with a row for each index of the first axis."""

    shape: tuple[int, ...]
    table: Table
    updater: Updater
    integers: bool  # Whether this worker has given the key nothing else.
    counter: Counter | None = None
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


class _Gradient(NamedTuple):
    """One push to one key: the whole value, or the rows `indices`."""

    indices: KeyArray | None
    values: Rows
    integers: bool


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


def _dense(key: Key, value: Any) -> Rows:
    if isinstance(value, RowSparse):
        raise InvalidArgument("a RowSparse has no shape; init a key with a whole array")
    if is_tensor(value):
        value = (value.to_dense() if value.is_sparse else value).cpu()
    floats = as_floats(value)
    check_given(key, value, floats)
    return floats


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


def _same_but_for_lr(one: Updater, other: Updater) -> bool:
    return one.name == other.name and {**one.settings, "lr": 0} == {**other.settings, "lr": 0}


def _read(table: Table, shape: tuple[int, ...]) -> Rows:
    return table.pull_range(0, math.prod(shape) // table.dim).reshape(shape)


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

    def __init__(
        self, kind: str, job: str, worker: Worker, *, owns_client: bool, resume: bool | None
    ) -> None:
        self._run = Run(worker, job, kind, resume)
        # At exit the client ends the run, just before it closes.
        weakref.finalize(self, self._run.end).atexit = False
        self._kind = kind
        self._job = job
        self._worker = worker
        self._client = worker._client
        self._owns_client = owns_client
        self._updater = Assign()
        self._has_optimizer = False
        self._rescale_grad = 1.0
        self._entries: dict[Key, _Entry] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        leave(self.close, self._abandon, failure)

    def _abandon(self, timeout: float | None) -> None:
        self._client._before_close.discard(self._run.end)
        if self._owns_client:
            self._client.abandon(timeout)
        elif not self._client._closed and not self._client._native.inherited():
            self._worker.abandon(timeout)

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
        self._run.end(timeout)
        if self._owns_client:
            self._client.close(timeout)
        elif not self._client._closed and not self._client._native.inherited():
            self._worker.finish(timeout)

    def init(self, key: Key | Sequence[Key], value: Any) -> None:
        """Gives keys their shapes and rank 0's values. Every worker calls it, and waits for all.

        In a resumed run, a key keeps the value that it has.
        """
        values: dict[Key, Rows] = {}
        forms: dict[Key, tuple[tuple[int, ...], bool]] = {}
        for each, given in _pairs(key, value):
            if each in self._entries or each in values:
                raise InvalidArgument(f"key {each!r} is initialised twice")
            values[each] = array = _dense(each, given)
            forms[each] = array.shape, holds_integers(given)
            if array.size == 0 or not np.isfinite(array).all():
                raise InvalidArgument(f"the value of key {each!r} is empty or not finite")
        if self.rank == 0:
            _for_each(values, lambda each: self._initialize(each, values[each]))
        self._open(forms, self._updater if self._has_optimizer else None)

    def _table_name(self, key: Key, *, spare: bool = False) -> str:
        return f"{self._job}{'?' if spare else ''}{':' if isinstance(key, str) else '#'}{key}"

    @property
    def _delay(self) -> Delay:
        return "sequential" if self._kind == "dist_sync" else math.inf

    def _whole_table(self, name: str) -> Table | None:
        """The table, if it holds a whole value of this run."""
        with suppress(NotFound):
            table = self._client.open_table(name)
            settings = table.settings()
            ours = belongs_to(self._job, settings) and run_of(settings) == self._run.number
            if ours and SHAPE in settings.attributes:
                return table
        return None

    def _drop(self, name: str) -> None:
        with suppress(NotFound):
            if not belongs_to(self._job, self._client.open_table(name).settings()):
                raise InvalidArgument(
                    f"the table {name!r} exists, and is not of the store {self._job!r}; "
                    "drop it, or give another job="
                )
            self._client.drop_table(name)

    def _create(self, name: str, value: Rows, updater: Updater) -> Table:
        width = math.prod(value.shape[1:])
        dim = width if width <= _DIM_MAX else 1
        self._drop(name)
        table = self._client.table(
            name,
            dim=dim,
            dense_size=value.size // dim,
            updater=updater,
            delay=self._delay,
            attributes={JOB: self._job, RUN: str(self._run.number)},
        )
        table.set_range(0, value.ravel()).wait()
        table.configure(attributes={SHAPE: str(value.shape)})
        return table

    def _initialize(self, key: Key, value: Rows) -> None:
        name, spare = self._table_name(key), self._table_name(key, spare=True)
        table = self._whole_table(name) if name in self._run.found else None
        if spare in self._run.found:  # Rank 0 died in _convert.
            if table is None and (saved := self._whole_table(spare)) is not None:
                self._check_stored_shape(key, saved, value.shape)
                table = self._create(name, _read(saved, value.shape), saved.settings().updater)
            self._drop(spare)
        if table is None:
            self._create(name, value, self._updater)
            return
        self._check_stored_shape(key, table, value.shape)
        updater = self._updater if self._has_optimizer else table.settings().updater
        self._convert(key, table, value.shape, updater)

    def _convert(self, key: Key, table: Table, shape: tuple[int, ...], updater: Updater) -> None:
        """Gives a key's table that updater and this store's type, and keeps its value."""
        settings = table.settings()
        if settings.delay == self._delay and _same_but_for_lr(settings.updater, updater):
            if settings.updater != updater:
                table.configure(lr=updater.settings["lr"])
            return
        # A table keeps its updater for life, so it is made anew. A spare holds the value meanwhile,
        # and shows first whether the updater suits this shape.
        value = _read(table, shape)
        spare = self._create(self._table_name(key, spare=True), value, updater)
        self._create(table.name, value, updater)
        self._client.drop_table(spare.name)

    @staticmethod
    def _check_stored_shape(key: Key, table: Table, shape: tuple[int, ...]) -> None:
        if (stored := table.settings().attributes[SHAPE]) != str(shape):
            raise SettingsMismatch(f"key {key!r} is stored with the shape {stored}, not {shape}")

    def _open(
        self, forms: dict[Key, tuple[tuple[int, ...], bool]], updater: Updater | None
    ) -> None:
        """Waits for rank 0 to prepare the keys. A form is a shape, and `_Entry.integers`."""
        self.barrier()
        entries: dict[Key, _Entry] = {}
        for key, (shape, integers) in forms.items():
            # The barrier also passes if rank 0 has left, with an older run's table still there.
            table = self._whole_table(self._table_name(key))
            if table is None or not self._is_ready(table, updater):
                raise Error(f"rank 0 has not prepared key {key!r}: it left, or made another call")
            self._check_stored_shape(key, table, shape)
            entries[key] = _Entry(shape, table, table.settings().updater, integers)
        if sums := [entry for entry in entries.values() if entry.updater == Sum()]:
            for entry in sums:
                entry.counter = Counter(_read(entry.table, entry.shape), self.num_workers)
            self.barrier()  # Nobody pushes until all have read the start.
        self._entries |= entries

    def _is_ready(self, table: Table, updater: Updater | None) -> bool:
        settings = table.settings()
        return settings.delay == self._delay and updater in (None, settings.updater)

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
        entries = self._entries
        if self.rank == 0:
            _for_each(
                entries,
                lambda key: self._convert(key, entries[key].table, entries[key].shape, wanted),
            )
        self._open({key: (entry.shape, entry.integers) for key, entry in entries.items()}, wanted)
        self._updater, self._rescale_grad, self._has_optimizer = wanted, rescale_grad, True

    def _gradient(self, key: Key, parts: list[Any]) -> _Gradient:
        """The sum of the parts, checked."""
        entry = self._entry(key)
        if entry.updater != self._updater:
            raise InvalidArgument(
                f"key {key!r} has the optimizer {entry.updater.name} from the run that is resumed; "
                "call set_optimizer before a push, with chainring.Assign() for none"
            )
        wholes: list[Rows] = []
        indices: list[KeyArray] = []
        rows: list[Rows] = []
        integers = True
        for part in parts:
            if is_tensor(part) and part.is_sparse and part.sparse_dim() == 1:
                _check_shape(key, part.shape, entry.shape)
                merged = part.detach().coalesce().cpu()
                part = RowSparse(merged.indices()[0], merged.values())
            if isinstance(part, RowSparse):
                indices.append(entry.indices(part.indices))
                rows.append(_dense(key, part.data))
                _check_shape(key, rows[-1].shape, (len(indices[-1]), *entry.shape[1:]))
            else:
                wholes.append(_dense(key, part))
                _check_shape(key, wholes[-1].shape, entry.shape)
            integers &= holds_integers(part.data if isinstance(part, RowSparse) else part)

        # Integers are summed here, where that is exact, so that their sum can be checked.
        exact = np.float64 if integers else np.float32
        places: KeyArray | None = None
        total: NDArray[Any]
        # An assignment sets the other rows too, to zero.
        if not wholes and self._updater != Assign():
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
        if self._rescale_grad != 1:
            total = np.asarray(total * self._rescale_grad)
            integers &= float(self._rescale_grad).is_integer()
        if integers:
            check_summand(key, total, self.num_workers if self._kind == "dist_sync" else 1)
            if entry.counter is not None:
                entry.counter.check(key, places, total)
        return _Gradient(places, as_floats(total), integers)

    def push(self, key: Key | Sequence[Key], value: Any, priority: int = 0) -> None:
        """Updates keys, without waiting. With no optimizer, the pushed value replaces the old.

        Under dist_sync, a key changes once every worker has pushed to it, by the sum of their
        values. A value may be a RowSparse, or a sparse tensor.
        """
        parts: dict[Key, list[Any]] = {}
        for each, given in _pairs(key, value):
            parts.setdefault(each, []).extend(_devices(given))
        gradients = {each: self._gradient(each, given) for each, given in parts.items()}
        self._run.before_push()
        for each, (indices, values, integers) in gradients.items():
            entry = self._entries[each]
            flat = values.ravel()
            if indices is None:
                entry.last_push = self._worker.push_range(entry.table, 0, flat)
            else:
                entry.last_push = self._worker.push(entry.table, entry.keys(indices), flat)
            entry.integers &= integers
            if integers and entry.counter is not None:
                entry.counter.add(indices, values)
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
                (each, entry, dense, self._worker.pull_range_async(entry.table, 0, entry.size))
            )
        results = []
        for each, entry, outputs, pull in started:
            results.append(self._rows(entry, pull).reshape(entry.shape))
            for output in outputs:
                check_output(each, output, results[-1], integers=entry.integers)
        for (_, _, outputs, _), values in zip(started, results, strict=True):
            for output in outputs:
                _store(output, values)
        return results if isinstance(key, list | tuple | range) else results[0]

    def pushpull(
        self, key: Key | Sequence[Key], value: Any, out: Any = None, priority: int = 0
    ) -> Any:
        """Pushes `value`, and pulls the result into `out`, or else into `value`.

        The push stands even if `out` cannot hold the result exactly, and is refused for that.
        """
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
            started.append((each, entry, outputs, indices, pull))
        results = []
        for each, entry, outputs, indices, pull in started:
            rows = self._rows(entry, pull).reshape(len(indices), *entry.shape[1:])
            results.append(RowSparse(indices.view(np.int64), rows))
            for output in outputs:
                check_output(each, output, rows, integers=entry.integers)
        for (_, _, outputs, indices, _), result in zip(started, results, strict=True):
            for output in outputs:
                _store(output, as_floats(result.data), indices)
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
    job: str = DEFAULT_JOB,
    timeout: float | None = None,
    resume: bool | None = None,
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
        resume: True goes on from the values of the job's last run, and False replaces them. If it
            is left out they are replaced too, but only if that run finished.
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
        on_failure.enter_context(worker)
        store = KVStore(name, job, worker, owns_client=client is None, resume=resume)
        on_failure.pop_all()
    return store
