"""Closing the clients that are still open when the process ends."""

from __future__ import annotations

import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import TYPE_CHECKING

from . import _native
from ._worker import is_failure, leave

if TYPE_CHECKING:
    from ._client import Client

# After all of multiprocessing's own finalizers, whose lowest priority is -100.
_EXIT_PRIORITY = -1000

_clients: weakref.WeakSet[Client] = weakref.WeakSet()
_watched_process = 0


def close_at_exit(client: Client) -> None:
    """Also in a child of multiprocessing, which may end with no exit handlers."""
    global _watched_process
    _clients.add(client)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return
    if _watched_process != os.getpid():
        _watched_process = os.getpid()
        from multiprocessing.util import Finalize

        Finalize(None, _end_child, exitpriority=_EXIT_PRIORITY)


def close_clients() -> None:
    """Before the interpreter exits, while callbacks can still run."""
    # At a prompt, the last exception has not ended the program.
    _close(None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))


def _close(error: BaseException | None) -> None:
    for client in list(_clients):
        leave(client._release, client.abandon, error)


def _other_threads() -> list[threading.Thread]:
    """Those that the process will wait for before it ends."""
    own = (threading.main_thread(), threading.current_thread())
    return [thread for thread in threading.enumerate() if not thread.daemon and thread not in own]


def _end_child() -> None:
    error = sys.exception()

    def end() -> None:
        while threads := _other_threads():
            threads[0].join()
        _close(error)
        if _native.loss_reported() and not is_failure(error):
            for stream in filter(None, (sys.stdout, sys.stderr)):
                with suppress(OSError, ValueError):
                    stream.flush()
            os._exit(1)

    # A pool's threads end only once this one has returned, so it cannot wait for them itself.
    if _other_threads():
        threading.Thread(target=end, name="chainring-exit").start()
    else:
        end()
