"""Reading and writing a table."""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _native
from ._arrays import KeyArray, Keys, Rows, Values, as_key, as_keys, as_output, as_values
from ._backup import FilePath, as_path
from ._errors import InvalidArgument
from ._pending import Pending, PendingRows
from ._settings import Delay, Retention, TableSettings, decode, encode

if TYPE_CHECKING:
    from ._client import Client


class Table:
    """A table of rows, each of `dim` floats under a 64-bit key. Get one from Client.table.

    Keys are integers, in any order and possibly repeated; a negative one is the unsigned key with
    the same bits. Values have the shape (len(keys), dim), or are flat. Both may be NumPy arrays,
    CPU tensors or lists, and may be reused as soon as a call returns. Ranges exclude their end.
    A pull includes every earlier write through the same client, and one thread's calls take effect
    in the order made, waited for or not. If another table replaces this one, the object goes on
    with the new table, and a pull that is under way shows one table or the other.
    """

    def __init__(self, native: _native.Table, client: Client) -> None:
        self._native = native
        self._client = client
        self._name = native.name()
        self._dim = native.dim()

    def __repr__(self) -> str:
        return f"<chainring.Table {self._name!r}, dim {self._dim}>"

    @property
    def name(self) -> str:
        """The table's name in the cluster."""
        return self._name

    @property
    def dim(self) -> int:
        """Floats a key."""
        return self._dim

    def settings(self) -> TableSettings:
        """The settings, as this client last heard them."""
        return decode(self._native.settings())

    def configure(
        self,
        *,
        lr: float | None = None,
        delay: Delay | None = None,
        attributes: Mapping[str, str] | None = None,
        retention: Retention | None = None,
    ) -> None:
        """Changes what may change while a table is in use. An empty attribute is removed.

        A new rate applies to this thread's later pushes and to none of its earlier ones, for which
        the call waits. In a sequential table it applies from the iteration that the thread's worker
        is in, and the call waits for the group to end the earlier ones.

        A retention replaces all the rules, so Retention() ends them.
        """
        changes = encode(lr=lr, delay=delay, attributes=attributes, retention=retention)
        self._native.configure(changes)

    def with_priority(self, priority: int) -> Table:
        """A handle to the same table whose pushes and pulls have this priority, in place of 0.

        While the client has more to send than its connections take, calls with a higher priority
        start first. A call never passes an earlier one on its own table.
        """
        if not isinstance(priority, int | np.integer) or not -(2**31) <= priority < 2**31:
            raise InvalidArgument(f"a priority must be a 32-bit integer, not {priority!r}")
        return Table(self._native.with_priority(int(priority)), self._client)

    def push(self, keys: Keys, values: Values) -> Pending:
        """Runs the updater. A repeated key's values are summed; under Assign the last wins."""
        return Pending(self._native.push(as_keys(keys), as_values(values, self._dim), None), self)

    def push_range(self, first: int, values: Values, *, lend: bool = False) -> Pending:
        """Pushes to the keys from `first` on, as many as `values` has rows.

        With `lend`, a dense table that is not sequential reads the values where they lie, in place
        of a copy. They are kept alive, but must not change until the push is done.
        """
        return self._push_range(first, values, lend, None)

    def _push_range(
        self, first: int, values: Values, lend: bool, worker: _native.Worker | None
    ) -> Pending:
        push = self._native.push_range_lent if lend else self._native.push_range
        return Pending(push(as_key(first), as_values(values, self._dim), worker), self)

    def set(self, keys: Keys, values: Values) -> Pending:
        """Sets weights outright, bypassing the updater, whose state for them starts afresh."""
        return Pending(self._native.set(as_keys(keys), as_values(values, self._dim)), self)

    def set_range(self, first: int, values: Values) -> Pending:
        """Sets the rows from the key `first` on."""
        return Pending(self._native.set_range(as_key(first), as_values(values, self._dim)), self)

    def erase(self, keys: Keys) -> Pending:
        """Puts rows back to their initial value."""
        return Pending(self._native.erase(as_keys(keys)), self)

    def pull(
        self,
        keys: Keys,
        timeout: float | None = None,
        *,
        out: Any = None,
        max_age: float | None = None,
    ) -> Rows:
        """The rows, of shape (len(keys), dim), in the order asked.

        A key that was never written gives its initial value. With `out`, a contiguous float32
        array or tensor, the rows go straight there, and the result shares its memory.

        With `max_age`, any in-sync replica may answer, so the pull goes on beside a failed server.
        The rows are committed, and include every write that was acknowledged that many seconds
        before the call. They may lack this client's later writes, and may go back in time.
        """
        return self._pull(keys, timeout, out, None, max_age)

    def _pull(
        self,
        keys: Keys,
        timeout: float | None,
        out: Any,
        worker: _native.Worker | None,
        max_age: float | None = None,
    ) -> Rows:
        listed = as_keys(keys)
        shape = (len(listed), self._dim)
        rows = np.empty(shape, np.float32) if out is None else as_output(out, self._dim)
        if max_age is None:
            self._native.pull(listed, rows, timeout, worker)
        else:
            self._native.replica_pull(listed, rows, max_age, timeout)
        return rows

    def pull_async(self, keys: Keys, *, max_age: float | None = None) -> PendingRows:
        """Starts a pull."""
        if max_age is not None:
            return PendingRows(self._native.replica_pull_async(as_keys(keys), max_age), self)
        return PendingRows(self._native.pull_async(as_keys(keys), None), self)

    def pull_range(
        self, begin: int, end: int, timeout: float | None = None, *, max_age: float | None = None
    ) -> Rows:
        """The row of every key in the range, stored or not."""
        return self.pull_range_async(begin, end, max_age=max_age).wait(timeout)

    def pull_range_async(
        self, begin: int, end: int, *, max_age: float | None = None
    ) -> PendingRows:
        """Starts a pull of a range."""
        begin, end = as_key(begin), as_key(end)
        if max_age is not None:
            return PendingRows(self._native.replica_pull_range_async(begin, end, max_age), self)
        return PendingRows(self._native.pull_range_async(begin, end, None), self)

    def push_pull(self, keys: Keys, values: Values) -> PendingRows:
        """Pushes, and pulls the same keys, in one round trip."""
        rows = as_values(values, self._dim)
        return PendingRows(self._native.push_pull(as_keys(keys), rows, None), self)

    def push_pull_range(self, first: int, values: Values) -> PendingRows:
        """The same for the keys from `first` on."""
        rows = as_values(values, self._dim)
        return PendingRows(self._native.push_pull_range(as_key(first), rows, None), self)

    def export(self, file: FilePath, since: str | None = None, *, token: bool = True) -> str | None:
        """Writes the keys and weights to a file, which is replaced only once it is complete.

        Returns a token. To honour it the servers track the table's changes from now on, which takes
        memory and slows pushes.

        Args:
            file: Ends in .safetensors, .txt, .tsv or .csv.
            since: The token of an earlier export, for only the rows changed or deleted since.
            token: False returns None, and starts no tracking.
        """
        return self._native.export(as_path(file), since, token)

    def stop_tracking(self) -> None:
        """Ends the tracking of changes that `export` began. All tokens become invalid."""
        self._native.stop_tracking()

    def scan(
        self, begin: int | None = None, end: int | None = None, timeout: float | None = None
    ) -> Iterator[tuple[KeyArray, Rows]]:
        """Yields (keys, rows) for the stored rows, in key order, in batches of a few megabytes.

        Covers the whole table, or the keys from `begin` to `end`. Rows that are written meanwhile
        may show either value. The timeout bounds the wait for each batch.
        """
        if begin is None and end is None:
            return self._scan(None, 0, timeout)
        if end is None:
            raise InvalidArgument("a scan from a key needs an end")
        return self._scan(as_key(0 if begin is None else begin), as_key(end), timeout)

    def _scan(
        self, begin: int | None, end: int, timeout: float | None
    ) -> Iterator[tuple[KeyArray, Rows]]:
        # The SDK calls a visitor, so it needs a thread of its own to be turned inside out.
        batches: queue.SimpleQueue[tuple[KeyArray, Rows] | Exception | None] = queue.SimpleQueue()
        wanted: queue.SimpleQueue[bool] = queue.SimpleQueue()

        def visit(keys: memoryview, rows: memoryview) -> bool:
            floats = np.frombuffer(rows, np.float32).reshape(-1, self._dim)
            batches.put((np.frombuffer(keys, np.uint64).copy(), floats.copy()))
            return wanted.get()

        def run() -> None:
            try:
                self._native.scan(begin, end, visit, timeout)
            except Exception as error:
                batches.put(error)
            else:
                batches.put(None)

        threading.Thread(target=run, name="chainring-scan", daemon=True).start()
        try:
            while (batch := batches.get()) is not None:
                if isinstance(batch, Exception):
                    raise batch
                wanted.put(True)
                yield batch
                self._native.dim()  # Raises in a forked child, where no batch would ever come.
        finally:
            wanted.put(False)


# One table's part in a call on many tables.
TableKeys: TypeAlias = tuple[Table, Keys]
TableValues: TypeAlias = tuple[Table, Keys, Values]

many_tables = _native.ManyTables(Table, as_keys, as_values)
