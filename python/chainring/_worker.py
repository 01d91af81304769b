"""Membership of a worker group."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arrays import Keys, Rows, Values, as_key, as_keys, as_values
from ._errors import InvalidArgument
from ._pending import Pending, PendingManyRows, PendingRows
from ._small_values import pack, unpack
from ._table import Table, TableKeys, TableValues, many_tables

if TYPE_CHECKING:
    from typing_extensions import Self

    from ._client import Client

_SECONDS_AFTER_CTRL_C = 1


def is_failure(error: object) -> bool:
    """Whether an exception on its way out means that the program's work was cut short."""
    return error is not None and not (isinstance(error, SystemExit) and not error.code)


def leave(end: Callable[[], None], abandon: Callable[[float | None], None], error: object) -> None:
    """Ends a `with` block. A failure on its way out is not hidden, nor Ctrl-C kept waiting."""
    if is_failure(error):
        abandon(_SECONDS_AFTER_CTRL_C if isinstance(error, KeyboardInterrupt) else None)
    else:
        end()


class Worker:
    """One member of a worker group. Get one from Client.join.

    A `with` block finishes it, or abandons it if an exception ends the block.
    Its pushes and pulls are those of Table, with one addition: a pull at iteration t waits for
    every push that the group made in iterations before t - delay.
    """

    def __init__(self, native: _native.Worker, client: Client) -> None:
        self._native = native
        self._client = client

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        if not self._client._closed and not self._client._native.inherited():
            leave(self.finish, self.abandon, failure)

    @property
    def rank(self) -> int:
        """Below `size` for the first workers; one that joins late takes the least that is free."""
        return self._native.rank()

    @property
    def size(self) -> int:
        """How many workers the group started with."""
        return self._native.size()

    @property
    def iteration(self) -> int:
        """The iteration that this worker is in."""
        return self._native.iteration()

    def push(self, table: Table, keys: Keys, values: Values) -> Pending:
        """As Table.push. In a sequential table it is sent when its iteration ends."""
        rows = as_values(values, table._dim)
        return Pending(table._native.push(as_keys(keys), rows, self._native), table)

    def push_range(
        self, table: Table, first: int, values: Values, *, lend: bool = False
    ) -> Pending:
        """As Table.push_range."""
        return table._push_range(first, values, lend, self._native)

    def pull(
        self, table: Table, keys: Keys, timeout: float | None = None, *, out: Any = None
    ) -> Rows:
        """As Table.pull, within the table's delay."""
        return table._pull(keys, timeout, out, self._native)

    def pull_async(self, table: Table, keys: Keys) -> PendingRows:
        """As Table.pull_async."""
        return PendingRows(table._native.pull_async(as_keys(keys), self._native), table)

    def pull_range(self, table: Table, begin: int, end: int, timeout: float | None = None) -> Rows:
        """As Table.pull_range."""
        return self.pull_range_async(table, begin, end).wait(timeout)

    def pull_range_async(self, table: Table, begin: int, end: int) -> PendingRows:
        """As Table.pull_range_async."""
        pull = table._native.pull_range_async(as_key(begin), as_key(end), self._native)
        return PendingRows(pull, table)

    def push_pull(self, table: Table, keys: Keys, values: Values) -> PendingRows:
        """As Table.push_pull. In a sequential table the rows do not include the push."""
        rows = as_values(values, table._dim)
        return PendingRows(table._native.push_pull(as_keys(keys), rows, self._native), table)

    def push_pull_range(self, table: Table, first: int, values: Values) -> PendingRows:
        """As Table.push_pull_range."""
        rows = as_values(values, table._dim)
        return PendingRows(table._native.push_pull_range(as_key(first), rows, self._native), table)

    def push_many(self, parts: Iterable[TableValues]) -> Pending:
        """As Client.push_many."""
        return Pending(many_tables.push(self._native, parts), self._client)

    def pull_many(self, parts: Iterable[TableKeys], timeout: float | None = None) -> list[Rows]:
        """As Client.pull_many, within each table's delay."""
        return many_tables.pull(self._native, parts, timeout)

    def pull_many_async(self, parts: Iterable[TableKeys]) -> PendingManyRows:
        """As Client.pull_many_async."""
        return PendingManyRows(*many_tables.pull_async(self._native, parts), self._client)

    def next_iteration(
        self, table: Table | None = None, begin: int | None = None, end: int | None = None
    ) -> None:
        """Ends the iteration in every table that the group uses. Does not wait for the others.

        With a table and a range, ends it for just that range, which so keeps a count of its own.
        """
        if table is None and begin is None and end is None:
            self._native.next_iteration()
        elif table is None or begin is None or end is None:
            raise InvalidArgument("to end one range's iteration, give a table, begin and end")
        else:
            self._native.next_range_iteration(table._native, as_key(begin), as_key(end))

    def flush(self, timeout: float | None = None) -> None:
        """Waits for this worker's pushes, and raises the first failure that nobody has seen."""
        self._native.flush(timeout)

    def barrier(self, timeout: float | None = None) -> None:
        """Flushes, and waits for the whole group to do the same. After a Timeout, call it again."""
        self._native.barrier(timeout)

    def broadcast(self, value: Any = None, root: int = 0, timeout: float | None = None) -> Any:
        """A barrier that returns the value of the worker whose rank is `root`.

        A value is made of None, numbers, strings, bytes, NumPy arrays, and lists, tuples, sets and
        dicts of those, and takes at most 64 KiB. After a Timeout, repeat the call.
        """
        if not isinstance(root, int | np.integer) or not 0 <= root < 2**32:
            raise InvalidArgument(f"the root must be a rank, not {root!r}")
        packed = pack(value) if root == self.rank else b""
        return unpack(self._native.broadcast(packed, int(root), timeout))

    def gather(self, value: Any, timeout: float | None = None) -> list[Any]:
        """A barrier that gives every worker all values, by rank. Values are as in `broadcast`.

        A rank that has left or is suspended gives None.
        """
        values = self._native.gather(pack(value), timeout)
        return [None if each is None else unpack(each) for each in values]

    def suspend(self, timeout: float | None = None) -> None:
        """For a worker with no input: flushes, and holds nobody up until it resumes."""
        self._native.suspend(timeout)

    def resume(self, timeout: float | None = None) -> None:
        """Takes part again, from the iteration of the slowest worker."""
        self._native.resume(timeout)

    def finish(self, timeout: float | None = None) -> None:
        """Ends the last iteration, flushes, and leaves the group."""
        self._native.finish(timeout)

    def abandon(self, timeout: float | None = None) -> None:
        """For a worker that cannot go on: flushes, and leaves without ending its iteration.

        A group that uses a sequential table then fails, as if the worker had died.
        """
        self._native.abandon(timeout)
