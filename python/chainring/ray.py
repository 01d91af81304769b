"""A cluster on the nodes of a Ray cluster, which places its processes and restarts them."""

from __future__ import annotations

import contextlib
import os
import secrets
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import ray  # type: ignore[import-not-found, unused-ignore]

from ._client import Client, connect
from ._cluster import Argument, _words, status_of, unhealthy
from ._errors import InvalidArgument, Timeout
from ._ray_actor import ProcessActor

if TYPE_CHECKING:
    from typing_extensions import Self

__all__ = ["Cluster", "cluster"]

_POLL_SECONDS = 0.1
_STOP_SECONDS = 10


class Cluster:
    """Get one from `cluster`; a `with` block stops it. Pass it to tasks, which call `connect`."""

    def __init__(self, group: Any, timeout: float) -> None:
        self._group = group
        self._timeout = timeout
        self._secret = secrets.token_hex(32)
        self._actors: list[Any] = []  # The manager's, and then the servers'.
        self.address = ""
        """The manager's HOST:PORT."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        self.stop()

    def connect(self, **options: Any) -> Client:
        """As `chainring.connect`, with this cluster's address and secret. Works on any node."""
        with self._secret_file() as path:
            return connect(self.address, secret_file=path, **options)

    def status(self) -> dict[str, Any]:
        """What `chainring status --json` prints."""
        with self._secret_file() as path:
            return status_of(self.address, self._timeout, ["--flags-only", "--secret-file", path])

    def wait_healthy(self, timeout: float | None = None) -> None:
        """Returns once every server is running and up, and every row has all its replicas."""
        timeout = self._timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        while True:
            calls = [actor.pid.remote() for actor in self._actors[1:]]
            pids = self._get(calls, "a server is not running", deadline - time.monotonic())
            status = self.status()
            up = [server["pid"] for server in status["servers"] if server["state"] != "down"]
            if status["healthy"] and None not in pids and sorted(up) == sorted(pids):
                return
            if time.monotonic() > deadline:
                raise unhealthy(status, timeout)
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """Ends every process, and removes the stores. Take a snapshot first to keep the tables."""
        actors, self._actors = self._actors, []
        calls = [actor.stop.remote() for actor in actors]
        if calls:
            ray.wait(calls, num_returns=len(calls), timeout=_STOP_SECONDS)
        for actor in actors:
            ray.kill(actor)
        ray.util.remove_placement_group(self._group)

    @contextlib.contextmanager
    def _secret_file(self) -> Iterator[str]:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(self._secret)
            file.flush()
            yield file.name

    def _get(self, calls: list[Any], complaint: str, timeout: float) -> list[Any]:
        try:
            return list(ray.get(calls, timeout=max(timeout, _POLL_SECONDS)))
        except ray.exceptions.GetTimeoutError:
            raise Timeout(complaint) from None
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None

    def _start(self, parent: str | None, arguments: list[str], **placement: Any) -> Any:
        actor_class: Any = ray.remote(ProcessActor)
        actor = actor_class.options(max_restarts=-1, max_task_retries=-1, **placement).remote(
            parent, f"chainring-{arguments[0]}-{secrets.token_hex(8)}", self._secret, arguments
        )
        self._actors.append(actor)
        return actor.address.remote()


def cluster(
    servers: int = 3,
    *,
    replicas: int = 3,
    cpus: int = 1,
    dir: str | os.PathLike[str] | None = None,
    manager_args: Sequence[Argument] = (),
    server_args: Sequence[Argument] = (),
    timeout: float = 120,
) -> Cluster:
    """Starts a manager on this node and servers on distinct nodes. Returns once they are healthy.

    Ray starts a process again if it dies, and moves a server whose node dies to a free node. The
    cluster has a secret of its own, and ends with the `with` block or else with this Ray job.

    Args:
        servers: How many servers, and so how many nodes.
        replicas: Copies of each row, capped at the number of servers.
        cpus: What Ray reserves for each server, which gets that many threads.
        dir: Where each node keeps its stores and logs (its temporary folder).
        manager_args: More for `chainring manager`, such as ["--durability", "log"].
        server_args: More for `chainring server`, such as ["--memory-limit", "8G"].
        timeout: Seconds; bounds the wait for nodes, the start, and every later wait.
    """
    if servers < 1 or cpus < 1:
        raise InvalidArgument(f"servers and cpus must be at least 1, not {servers} and {cpus}")
    settings = _words(["--replicas", min(replicas, servers), "--initial-servers", servers])
    manager_words = ["manager", *settings, *_words(manager_args)]
    server_words = _words(["--threads", cpus, *_words(server_args)])
    parent = None if dir is None else os.path.abspath(dir)
    strategies = ray.util.scheduling_strategies

    group = ray.util.placement_group([{"CPU": cpus}] * servers, strategy="STRICT_SPREAD")
    made = Cluster(group, timeout)
    try:
        if not group.wait(timeout):
            raise Timeout(
                f"Ray found no {servers} nodes with {cpus} free CPU each in {timeout:g} s"
            )
        here = strategies.NodeAffinitySchedulingStrategy(
            ray.get_runtime_context().get_node_id(), soft=False
        )
        manager = made._start(parent, manager_words, num_cpus=0, scheduling_strategy=here)
        [made.address] = made._get([manager], "the manager has not started", timeout)
        started = [
            made._start(
                parent,
                ["server", "--manager", made.address, *server_words],
                num_cpus=cpus,
                scheduling_strategy=strategies.PlacementGroupSchedulingStrategy(group, bundle),
            )
            for bundle in range(servers)
        ]
        made._get(started, "a server has not started", timeout)
        made.wait_healthy()
    except BaseException:
        made.stop()
        raise
    return made
