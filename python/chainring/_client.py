"""Connections to a cluster."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from . import _native
from ._arrays import Rows
from ._backup import FilePath, ImportResult, SnapshotInfo, as_path
from ._errors import InvalidArgument
from ._exit import close_at_exit
from ._pending import Pending, PendingManyRows
from ._settings import Delay, Initializer, Retention, TableSettings, Updater, decode, encode
from ._table import Table, TableKeys, TableValues, many_tables
from ._worker import Worker, leave

if TYPE_CHECKING:
    from typing_extensions import Self

# In the order of the enumeration in options.h.
_TRANSPORTS = ("auto", "verbs", "tcp")


class Traffic(NamedTuple):
    """Requests and their answers, headers and retries included."""

    bytes_sent: int
    bytes_received: int


class Client:
    """A connection to a cluster. Get one from `connect`; a `with` block closes it.

    If an exception ends the block, the client is abandoned instead.
    It and all that comes from it are thread-safe, and belong to the process that connected.
    """

    def __init__(self, native: _native.Client, timeout: float) -> None:
        self._native = native
        self._timeout = timeout
        self._closed = False
        # Each is called with the timeout of `close`, while it can still write.
        self._before_close: set[Callable[[float | None], None]] = set()
        # Each describes writes that the program has prepared and never made, if there are any.
        self._loss_checks: set[Callable[[], str | None]] = set()
        close_at_exit(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        leave(self.close, self.abandon, failure)

    def table(
        self,
        name: str,
        *,
        dim: int | None = None,
        dense_size: int | None = None,
        updater: Updater | str | None = None,
        initializer: Initializer | None = None,
        seed: int | None = None,
        delay: Delay | None = None,
        attributes: Mapping[str, str] | None = None,
        filters: str | None = None,
        retention: Retention | None = None,
        dtype: object = None,
    ) -> Table:
        """Creates the table, or opens it if the fixed settings given match.

        A learning rate or a delay that is given takes effect. But repeating the one that the table
        was created or last opened with, as a restarted worker does, keeps what Table.configure has
        set since. Only Table.configure changes a retention, and the earlier one still matches.

        Args:
            dim: Floats a key (1).
            dense_size: Makes the table dense, with the keys 0 to dense_size - 1 (sparse).
            updater: How servers apply a push, such as AdaGrad(lr=0.05), or a name (Sum()).
            initializer: The value of a row that was never written (Zeros()).
            seed: For a random initializer (one that follows from the name).
            delay: How many iterations a worker may run ahead, or "sequential" ("inf").
            attributes: The application's own notes, stored when the table is created.
            filters: Ways to send fewer bytes, such as "keys,lz4,push=fp16" ("none").
            retention: Admission, expiry and eviction (every written key keeps its row).
            dtype: How servers store the weights: "float32" (the default), "float16" or "bfloat16",
                or such a type of NumPy or PyTorch. What is pushed and pulled stays float32.
        """
        settings = encode(
            dim=dim,
            dense_size=dense_size,
            updater=updater,
            initializer=initializer,
            seed=seed,
            delay=delay,
            attributes=attributes,
            filters=filters,
            retention=retention,
            dtype=dtype,
        )
        return Table(self._native.table(name, settings), self)

    def open_table(self, name: str) -> Table:
        """Raises NotFound where `table` would create."""
        return Table(self._native.open_table(name), self)

    def drop_table(self, name: str) -> None:
        """Deletes the table and its rows."""
        self._native.drop_table(name)

    def rename_table(self, old: str, new: str, replace: bool = False) -> None:
        """Gives a table another name.

        With `replace`, a table that has the new name is dropped in the same step, and its readers
        go on with the renamed one. The two must have the same dim and dense size.
        """
        self._native.rename_table(old, new, bool(replace))

    def tables(self) -> list[TableSettings]:
        """Every table of the cluster."""
        return [decode(settings) for settings in self._native.tables()]

    def push_many(self, parts: Iterable[TableValues]) -> Pending:
        """Does what Table.push would for each (table, keys, values), in order, in one request.

        Bad arguments in any part queue nothing.
        """
        return Pending(many_tables.push(self._native, parts), self)

    def pull_many(
        self,
        parts: Iterable[TableKeys],
        timeout: float | None = None,
        *,
        max_age: float | None = None,
    ) -> list[Rows]:
        """What Table.pull would give for each (table, keys), in one request.

        The arrays are views of one block of memory, which any of them keeps alive.
        """
        if max_age is not None:
            return many_tables.replica_pull(self._native, parts, timeout, max_age)
        return many_tables.pull(self._native, parts, timeout)

    def pull_many_async(
        self, parts: Iterable[TableKeys], *, max_age: float | None = None
    ) -> PendingManyRows:
        """Starts a pull of many tables."""
        if max_age is not None:
            pull = many_tables.replica_pull_async(self._native, parts, max_age)
            return PendingManyRows(*pull, self)
        return PendingManyRows(*many_tables.pull_async(self._native, parts), self)

    def join(
        self, group: str, size: int = 1, *, rank: int | None = None, timeout: float | None = None
    ) -> Worker:
        """Returns once `size` workers have joined. Ranks go by arrival unless they are given.

        A worker that comes later starts at the iteration of the slowest.
        """
        return Worker(self._native.join(group, {"size": size, "rank": rank}, timeout), self)

    def snapshot(self, folder: FilePath) -> SnapshotInfo:
        """Saves all tables, with their updaters' state and jobs' progress, while training goes on.

        The folder must be new or empty, and a failure leaves nothing in it. Here and in the calls
        down to `acknowledge`, the client's timeout bounds each wait, and not the entire call.
        """
        return SnapshotInfo(*self._native.snapshot(as_path(folder)))

    def restore(
        self,
        folder: FilePath,
        tables: Iterable[str] | str | None = None,
        replace: bool = False,
        *,
        new_name: str | None = None,
    ) -> SnapshotInfo:
        """Checks a snapshot, and then brings all chosen tables into use at once, or none.

        Args:
            tables: The tables to restore (all).
            replace: Replaces the tables that have those names, as `rename_table` does. Otherwise
                the cluster must have none of the names.
            new_name: Another name, for a restore of exactly one table.
        """
        settings = {"tables": _chosen("tables", tables), "new_name": new_name, "replace": replace}
        return SnapshotInfo(*self._native.restore(as_path(folder), settings))

    def import_table(
        self, name: str, file: FilePath, merge: bool = False, *, encoding: str | None = None
    ) -> ImportResult:
        """Sets a table's rows from an export, or from any file that `chainring import` reads.

        Checks all of the file first, and creates the table if there is none. A full export replaces
        the table in one step, and increments must follow it in order. With `merge`, the rows that
        do not come from the export stay. `encoding` is that of text with no byte-order mark
        (UTF-8).
        """
        return ImportResult(*self._native.import_table(name, as_path(file), merge, encoding or ""))

    def status(self) -> dict[str, Any]:
        """The cluster's health, servers, tables, workers and chains, as in `status --json`."""
        status: dict[str, Any] = json.loads(self._native.status())
        return status

    def drain(self, server: int) -> None:
        """Moves all arcs off the server with this id, and returns once it can be stopped.

        After a Timeout or an interrupt the server goes on draining.
        """
        self._native.drain({"server": server})

    def verify(self) -> dict[str, Any]:
        """Compares the in-sync replicas of every arc. The result is that of `verify --json`."""
        arcs, compared, found = self._native.verify()
        differences = [
            {
                "arc": arc,
                "copies": [
                    {"server": server, "index": index, "digest": f"{digest:016x}"}
                    for server, index, digest in copies
                ],
            }
            for arc, copies in found
        ]
        return {
            "identical": not differences,
            "arcs": arcs,
            "copies": compared,
            "differences": differences,
        }

    def revive(
        self,
        arcs: Iterable[int] | None = None,
        *,
        empty: bool = False,
        from_server: int | None = None,
        discard: bool = False,
    ) -> list[int]:
        """Starts chains that are down from the best replica left; acknowledged updates may be lost.

        Returns the arcs that it acted on. Give at most one of the last three arguments.

        Args:
            arcs: Only these arcs (all that the call applies to).
            empty: An arc with no replica left starts with no rows.
            from_server: Goes back to the replicas of this server, which holds updates back.
            discard: Gives up the updates that servers hold back.
        """
        settings = {
            "arcs": _chosen("arcs", arcs),
            "empty": empty,
            "from_server": from_server,
            "discard": discard,
        }
        return self._native.revive(settings)

    def acknowledge(self) -> list[int]:
        """Clears the `rollback` field of `status`, and returns the arcs that were in it."""
        return self._native.acknowledge()

    def traffic(self) -> Traffic:
        """Between this client and servers, since it connected."""
        return Traffic(*self._native.traffic())

    def flush(self, timeout: float | None = None) -> None:
        """Waits for every write through a Table, and raises the first failure nobody has seen."""
        self._native.flush(timeout)

    def close(self, timeout: float | None = None) -> None:
        """Finishes its workers, flushes, and disconnects. Does nothing in a forked child."""
        if not self._native.inherited():
            for callback in list(self._before_close):
                callback(timeout)
            self._closed = True
            self._native.close(timeout)
            if losses := self._take_losses():
                raise InvalidArgument(losses)

    def abandon(self, timeout: float | None = None) -> None:
        """As `close`, but abandons its workers and raises nothing.

        A write that has failed unseen is logged instead, and makes the process exit with a failure.
        """
        if not self._native.inherited():
            self._before_close.clear()
            self._loss_checks.clear()
            self._closed = True
            self._native.abandon(timeout)

    def _release(self) -> None:
        """As `close`, but reports failures as `abandon` does."""
        if not self._native.inherited():
            for callback in list(self._before_close):
                callback(None)
            self._closed = True
            self._native.release()
            if losses := self._take_losses():
                _native.report_loss(losses)

    def _take_losses(self) -> str:
        checks, self._loss_checks = self._loss_checks, set()
        return "; ".join(sorted(filter(None, (check() for check in checks))))


def _chosen(name: str, items: Iterable[object] | None) -> list[object] | None:
    """To the native module an empty list means all, which an empty choice must never become."""
    if items is None:
        return None
    chosen: list[object] = [items] if isinstance(items, str) else list(items)
    if not chosen:
        raise InvalidArgument(f"`{name}` is empty; give None for all {name}")
    return chosen


def connect(
    manager: str | None = None,
    *,
    timeout: float = 30,
    transport: Literal["auto", "verbs", "tcp"] = "auto",
    secret_file: str | os.PathLike[str] | None = None,
    tls_ca_file: str | os.PathLike[str] | None = None,
    plaintext: bool = False,
    insecure: bool = False,
    session_timeout: float | None = None,
    filter_cache_bytes: int | None = None,
    residual_bytes: int | None = None,
    zone: str | None = None,
) -> Client:
    """Connects to a cluster, trying until the timeout.

    Args:
        manager: HOST:PORT, or several with commas (CHAINRING_MANAGER, else 127.0.0.1:7400).
            A client that only reads may be given the addresses of servers instead, or as well.
        timeout: Seconds; bounds every wait that is given no timeout of its own.
        transport: "auto" uses shared memory within a machine, else verbs if it can, else TCP.
        secret_file: The cluster's --secret-file. This user's clusters on loopback need none.
        tls_ca_file: For a cluster that has certificates: the authorities that sign them.
        plaintext: For a cluster that was started with --plaintext.
        insecure: Trusts an --insecure cluster on loopback even if another user runs it.
        session_timeout: Seconds that this process may be frozen before its sessions end (10).
        filter_cache_bytes: The most memory for what filters keep about servers (64 MiB).
        residual_bytes: The most for what lossy pushes have yet to deliver (256 MiB).
        zone: Pulls with a `max_age` prefer the servers that have this --zone (CHAINRING_ZONE).
    """
    if transport not in _TRANSPORTS:
        raise InvalidArgument(f"transport must be auto, verbs or tcp, not {transport!r}")
    settings = {
        "timeout": timeout,
        "transport": _TRANSPORTS.index(transport),
        "secret_file": secret_file and os.fspath(secret_file),
        "tls_ca_file": tls_ca_file and os.fspath(tls_ca_file),
        "plaintext": plaintext,
        "insecure": insecure,
        "session_timeout": session_timeout,
        "filter_cache_bytes": filter_cache_bytes,
        "residual_bytes": residual_bytes,
        "zone": zone,
    }
    return Client(_native.connect(manager or "", settings), timeout)
