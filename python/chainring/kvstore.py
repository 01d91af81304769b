"""MXNet's distributed KVStore, on NumPy arrays and PyTorch tensors.

docs/frameworks.md lists the differences from MXNet's.
"""

from __future__ import annotations

import os
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Rows, as_floats, is_tensor
from ._client import Client, connect
from ._errors import InvalidArgument, NotFound
from ._kvstore_arguments import (
    Key,
    RowSparse,
    checked_outputs,
    dense_floats,
    fill_output,
    key_value_pairs,
    per_device,
)
from ._kvstore_gradient import Gradient, sum_parts
from ._kvstore_integers import Counter, check_output, holds_integers
from ._kvstore_run import DEFAULT_JOB, Run
from ._kvstore_tables import Entry, Tables, change_each, read_value
from ._pending import PendingRows
from ._settings import Assign, Sum, Updater
from ._worker import Worker, leave

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["KVStore", "RowSparse", "create"]


class KVStore:
    """Arrays under keys, shared by a group of workers. Get one from `create`.

    A method takes one key and its value, or a list of keys and a list of values. A value may itself
    be a list of arrays, one for each device: pushes sum them, and pulls fill them all. Calls with a
    higher `priority` pass those that still wait to be sent, unless they have the same key. Use a
    store from one thread at a time.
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
        self._tables = Tables(self._client, self._run, job, kind)
        self._owns_client = owns_client
        self._updater = Assign()
        self._has_optimizer = False
        self._rescale_grad = 1.0
        self._entries: dict[Key, Entry] = {}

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
        for each, given in key_value_pairs(key, value):
            if each in self._entries or each in values:
                raise InvalidArgument(f"key {each!r} is initialised twice")
            values[each] = array = dense_floats(each, given)
            forms[each] = array.shape, holds_integers(given)
            if array.size == 0 or not np.isfinite(array).all():
                raise InvalidArgument(f"the value of key {each!r} is empty or not finite")
        optimizer = self._updater if self._has_optimizer else None
        if self.rank == 0:
            change_each(values, lambda each: self._tables.initialize(each, values[each], optimizer))
        self._open(forms, optimizer)

    def _open(
        self, forms: dict[Key, tuple[tuple[int, ...], bool]], updater: Updater | None
    ) -> None:
        """Waits for rank 0 to prepare the keys. A form is a shape, and `Entry.integers`."""
        self.barrier()
        entries: dict[Key, Entry] = {}
        for key, (shape, integers) in forms.items():
            # The barrier also passes if rank 0 has left, with an older run's table still there.
            table = self._tables.open(key, shape, updater)
            entries[key] = Entry(shape, table, table.settings().updater, integers)
        if sums := [entry for entry in entries.values() if entry.updater == Sum()]:
            for entry in sums:
                entry.counter = Counter(read_value(entry.table, entry.shape), self.num_workers)
            self.barrier()  # Nobody pushes until all have read the start.
        self._entries |= entries

    def _entry(self, key: Key) -> Entry:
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
            change_each(
                entries,
                lambda key: self._tables.convert(
                    key, entries[key].table, entries[key].shape, wanted
                ),
            )
        self._open({key: (entry.shape, entry.integers) for key, entry in entries.items()}, wanted)
        self._updater, self._rescale_grad, self._has_optimizer = wanted, rescale_grad, True

    def _gradient(self, key: Key, parts: list[Any]) -> Gradient:
        """The sum of the parts, checked."""
        entry = self._entry(key)
        if entry.updater != self._updater:
            raise InvalidArgument(
                f"key {key!r} has the optimizer {entry.updater.name} from the run that is resumed; "
                "call set_optimizer before a push, with chainring.Assign() for none"
            )
        summands = self.num_workers if self._kind == "dist_sync" else 1
        return sum_parts(key, entry, parts, self._rescale_grad, summands)

    def push(self, key: Key | Sequence[Key], value: Any, priority: int = 0) -> None:
        """Updates keys, without waiting. With no optimizer, the pushed value replaces the old.

        Under dist_sync, a key changes once every worker has pushed to it, by the sum of their
        values. A value may be a RowSparse, or a sparse tensor.
        """
        parts: dict[Key, list[Any]] = {}
        for each, given in key_value_pairs(key, value):
            parts.setdefault(each, []).extend(per_device(given))
        gradients = {each: self._gradient(each, given) for each, given in parts.items()}
        tables = {each: self._entries[each].table_at(priority) for each in gradients}
        self._run.before_push()
        for each, (indices, values, integers) in gradients.items():
            entry = self._entries[each]
            flat = values.ravel()
            if indices is None:
                entry.last_push = self._worker.push_range(tables[each], 0, flat)
            else:
                entry.last_push = self._worker.push(tables[each], entry.keys(indices), flat)
            entry.integers &= integers
            if integers and entry.counter is not None:
                entry.counter.add(indices, values)
            # Each key counts its own rounds.
            self._worker.next_iteration(entry.table, 0, entry.size)

    @staticmethod
    def _rows(entry: Entry, pull: PendingRows) -> Rows:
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
        for each, given in key_value_pairs(key, out):
            entry = self._entry(each)
            outputs = checked_outputs(each, entry.shape, given)
            dense = [one for one in outputs if not (is_tensor(one) and one.is_sparse)]
            if len(dense) < len(outputs) and not ignore_sparse:
                raise InvalidArgument("a sparse tensor is filled by row_sparse_pull, not by pull")
            pull = self._worker.pull_range_async(entry.table_at(priority), 0, entry.size)
            started.append((each, entry, dense, pull))
        results = []
        for each, entry, outputs, pull in started:
            results.append(self._rows(entry, pull).reshape(entry.shape))
            for output in outputs:
                check_output(each, output, results[-1], integers=entry.integers)
        for (_, _, outputs, _), values in zip(started, results, strict=True):
            for output in outputs:
                fill_output(output, values)
        return results if isinstance(key, list | tuple | range) else results[0]

    def pushpull(
        self, key: Key | Sequence[Key], value: Any, out: Any = None, priority: int = 0
    ) -> Any:
        """Pushes `value`, and pulls the result into `out`, or else into `value`.

        The push stands even if `out` cannot hold the result exactly, and is refused for that.
        """
        out = value if out is None else out
        for each, given in key_value_pairs(key, out):
            checked_outputs(each, self._entry(each).shape, given)
        self.push(key, value, priority)
        return self.pull(key, out, priority)

    def broadcast(self, key: Key | Sequence[Key], value: Any, out: Any, priority: int = 0) -> Any:
        """Initialises keys, and pulls rank 0's values into `out`."""
        pairs = key_value_pairs(key, value)
        self.init([each for each, _ in pairs], [per_device(given)[0] for _, given in pairs])
        return self.pull(key, out, priority)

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
        requests = key_value_pairs(key, out)
        nested = isinstance(row_ids, list) and all(isinstance(ids, list) for ids in row_ids)
        lists = row_ids if nested and row_ids else per_device(row_ids)
        if not many and len(lists) > 1:
            many, requests = True, [(requests[0][0], each) for each in per_device(out)]
        if len(lists) not in (1, len(requests)):
            raise InvalidArgument(
                f"{len(lists)} lists of row_ids do not fit {len(requests)} values"
            )

        started = []
        for number, (each, given) in enumerate(requests):
            entry = self._entry(each)
            if not entry.shape:
                raise InvalidArgument(f"key {each!r} holds a scalar, which has no rows")
            outputs = checked_outputs(each, entry.shape, given)
            indices = np.unique(entry.indices(lists[number % len(lists)]))
            pull = self._worker.pull_async(entry.table_at(priority), entry.keys(indices))
            started.append((each, entry, outputs, indices, pull))
        results = []
        for each, entry, outputs, indices, pull in started:
            rows = self._rows(entry, pull).reshape(len(indices), *entry.shape[1:])
            results.append(RowSparse(indices.view(np.int64), rows))
            for output in outputs:
                check_output(each, output, rows, integers=entry.integers)
        for (_, _, outputs, indices, _), result in zip(started, results, strict=True):
            for output in outputs:
                fill_output(output, as_floats(result.data), indices)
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
