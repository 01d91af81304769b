"""Requests on their way."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from . import _native
from ._arrays import Rows
from ._errors import Error

if TYPE_CHECKING:
    from ._client import Client
    from ._table import Table

_Result = TypeVar("_Result")


class Pending:
    """A write on its way. Dropping it does not cancel the write."""

    __slots__ = ("_native", "_owner")

    def __init__(self, native: _native.Pending, owner: Table | Client) -> None:
        self._native = native
        self._owner = owner  # Keeps the client open.

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the write is applied, exactly once, and replicated.

        After a Timeout or Ctrl-C the write stays queued, and may be waited for again.
        """
        self._native.wait(timeout)

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._native.done()

    def then(self, callback: Callable[[Error | None], object]) -> None:
        """Calls `callback(error)` once, with None for success.

        It runs on the client's callback thread, or here and now if the write is done. It may use
        the client, but holds up later callbacks.
        """

        def report() -> None:
            try:
                self.wait()
            except Error as error:
                callback(error)
            else:
                callback(None)

        _then(self._native, callback, report)


class _PendingPull(ABC, Generic[_Result]):
    __slots__ = ("_native",)
    _native: _native.PendingRows

    @abstractmethod
    def wait(self, timeout: float | None = None) -> _Result: ...

    def done(self) -> bool:
        """Whether `wait` would return or raise at once."""
        return self._native.done()

    def then(self, callback: Callable[[Error | None, _Result | None], object]) -> None:
        """As Pending.then, with `callback(error, rows)`. One of the two is None."""

        def report() -> None:
            try:
                rows = self.wait()
            except Error as error:
                callback(error, None)
            else:
                callback(None, rows)

        _then(self._native, callback, report)

    @property
    def staleness(self) -> int:
        """For a worker's pull that is done: how many iterations the slowest worker was behind."""
        return self._native.staleness()


class PendingRows(_PendingPull[Rows]):
    """A pull on its way."""

    __slots__ = ("_table",)

    def __init__(self, native: _native.PendingRows, table: Table) -> None:
        self._native = native
        self._table = table

    def wait(self, timeout: float | None = None) -> Rows:
        """The rows, of shape (keys, dim), in the order asked. Every call gives the same memory."""
        return self._native.wait(self._table._dim, timeout)


class PendingManyRows(_PendingPull[list[Rows]]):
    """A pull of many tables on its way."""

    __slots__ = ("_client", "_shapes")

    def __init__(
        self, native: _native.PendingRows, shapes: _native.RowShapes, client: Client
    ) -> None:
        self._native = native
        self._shapes = shapes
        self._client = client  # Keeps the client open.

    def wait(self, timeout: float | None = None) -> list[Rows]:
        """For each part, its rows, of shape (keys, dim). Every call gives the same memory."""
        return self._shapes.split(self._floats(timeout))

    def _floats(self, timeout: float | None = None) -> Rows:
        """The rows of all parts, end to end, in one column."""
        return self._native.wait(1, timeout)


def _then(
    native: _native.Pending | _native.PendingRows, callback: object, report: Callable[[], None]
) -> None:
    if not callable(callback):
        raise TypeError(f"the callback {callback!r} is not callable")
    if native.done():
        report()
    else:
        native.then(report)
