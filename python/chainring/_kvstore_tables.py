"""Keeps each key of a KVStore in a table of its own."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ._arrays import KeyArray, Keys, Rows, as_keys
from ._client import Client
from ._errors import Error, InvalidArgument, NotFound, SettingsMismatch
from ._kvstore_arguments import Key
from ._kvstore_integers import Counter
from ._kvstore_run import JOB, RUN, SHAPE, Run, belongs_to, run_of
from ._pending import Pending
from ._settings import Assign, Delay, Updater
from ._table import Table

_DIM_MAX = 1 << 20
_CHANGES_AT_ONCE = 32


@dataclass
class Entry:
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

    def table_at(self, priority: int) -> Table:
        return self.table.with_priority(priority) if priority else self.table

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


def change_each(keys: Iterable[Key], change: Callable[[Key], None]) -> None:
    """Changes to tables that reach the manager together share one write to its disk."""
    with ThreadPoolExecutor(_CHANGES_AT_ONCE) as pool:
        list(pool.map(change, keys))


def _same_but_for_lr(one: Updater, other: Updater) -> bool:
    return one.name == other.name and {**one.settings, "lr": 0} == {**other.settings, "lr": 0}


def read_value(table: Table, shape: tuple[int, ...]) -> Rows:
    return table.pull_range(0, math.prod(shape) // table.dim).reshape(shape)


class Tables:
    """The tables of one run. Rank 0 initialises and converts them, and every rank opens them."""

    def __init__(self, client: Client, run: Run, job: str, kind: str) -> None:
        self._client = client
        self._run = run
        self._job = job
        self._delay: Delay = "sequential" if kind == "dist_sync" else math.inf

    def _table_name(self, key: Key, *, spare: bool = False) -> str:
        return f"{self._job}{'?' if spare else ''}{':' if isinstance(key, str) else '#'}{key}"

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

    def initialize(self, key: Key, value: Rows, optimizer: Updater | None) -> None:
        """Creates a key's table, unless the run is resumed and already has a value for the key."""
        name, spare = self._table_name(key), self._table_name(key, spare=True)
        table = self._whole_table(name) if name in self._run.found else None
        if spare in self._run.found:  # Rank 0 died in convert.
            if table is None and (saved := self._whole_table(spare)) is not None:
                self._check_stored_shape(key, saved, value.shape)
                table = self._create(name, read_value(saved, value.shape), saved.settings().updater)
            self._drop(spare)
        if table is None:
            self._create(name, value, optimizer or Assign())
            return
        self._check_stored_shape(key, table, value.shape)
        self.convert(key, table, value.shape, optimizer or table.settings().updater)

    def convert(self, key: Key, table: Table, shape: tuple[int, ...], updater: Updater) -> None:
        """Gives a key's table that updater and this store's type, and keeps its value."""
        settings = table.settings()
        if settings.delay == self._delay and _same_but_for_lr(settings.updater, updater):
            if settings.updater != updater:
                table.configure(lr=updater.settings["lr"])
            return
        # A table keeps its updater for life, so it is made anew. A spare holds the value meanwhile,
        # and shows first whether the updater suits this shape.
        value = read_value(table, shape)
        spare = self._create(self._table_name(key, spare=True), value, updater)
        self._create(table.name, value, updater)
        self._client.drop_table(spare.name)

    @staticmethod
    def _check_stored_shape(key: Key, table: Table, shape: tuple[int, ...]) -> None:
        if (stored := table.settings().attributes[SHAPE]) != str(shape):
            raise SettingsMismatch(f"key {key!r} is stored with the shape {stored}, not {shape}")

    def open(self, key: Key, shape: tuple[int, ...], updater: Updater | None) -> Table:
        """Returns the table that rank 0 has prepared, which must have `updater` if one is given."""
        table = self._whole_table(self._table_name(key))
        if table is None or not self._is_ready(table, updater):
            raise Error(f"rank 0 has not prepared key {key!r}: it left, or made another call")
        self._check_stored_shape(key, table, shape)
        return table

    def _is_ready(self, table: Table, updater: Updater | None) -> bool:
        settings = table.settings()
        return settings.delay == self._delay and updater in (None, settings.updater)
