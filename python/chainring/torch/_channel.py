"""The pushes of all modules that share one worker, or one client."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Sequence

from .._client import Client
from .._pending import Pending
from .._table import Table
from .._worker import Worker
from ._device import to_host
from ._ids import Gradient, summed

_channels: weakref.WeakValueDictionary[int, Channel] = weakref.WeakValueDictionary()
_channels_lock = threading.Lock()


class Channel:
    """Nobody waits for its pushes. One that fails is raised at a later one, not at the end."""

    def __init__(self, sender: Worker | Client) -> None:
        self.sender = sender
        self.worker = sender if isinstance(sender, Worker) else None
        self.client = sender._client if isinstance(sender, Worker) else sender
        self._lock = threading.RLock()
        self._pending: deque[Pending] = deque()
        self._staged: dict[str, tuple[Table, list[Gradient]]] = {}
        self._pushes = 0

    @staticmethod
    def of(sender: Worker | Client) -> Channel:
        with _channels_lock:
            return _channels.setdefault(id(sender), Channel(sender))

    @property
    def iteration(self) -> int:
        """The worker's iteration. With no worker, each push counts as one."""
        return self._pushes if self.worker is None else self.worker.iteration

    def track(self, push: Pending) -> None:
        with self._lock:
            self._pending.append(push)
            while self._pending and self._pending[0].done():
                self._pending.popleft().wait()

    def push(self, parts: Sequence[tuple[Table, Gradient]]) -> None:
        """Sends all parts in one request."""
        if not parts:
            return
        arrays = to_host([gradient.values for _, gradient in parts])
        with self._lock:
            push = self.sender.push_many(
                [
                    (table, each.keys, rows)
                    for (table, each), rows in zip(parts, arrays, strict=True)
                ]
            )
            self._pushes += 1
            self.track(push)

    def stage(self, table: Table, gradient: Gradient) -> None:
        """Keeps a gradient for `push_staged`, so that a backward pass makes one update."""
        with self._lock:
            self._staged.setdefault(table.name, (table, []))[1].append(gradient)

    def push_staged(self) -> None:
        with self._lock:
            staged, self._staged = self._staged, {}
            self.push([(table, summed(parts)) for table, parts in staged.values()])
