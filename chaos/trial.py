"""One run of a scenario: a cluster under load, the faults done to it, and the last check."""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple

from checker import Verdict, Violation, check, expect
from cluster import Arg, Cluster, ClusterError, Host, Process, shares_memory, wait_until
from etcd import NO_ETCD, Etcd, etcd_program
from isolation import Network, Unavailable
from load import Load

TABLE = "counts"

# Children then die with this process, even if it is itself killed with SIGKILL.
TETHER = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []

Undo = Callable[[], None]


@dataclass(frozen=True)
class Options:
    transport: str = "tcp"  # Or "shared", for shared memory, or "verbs".
    seed: int = 0
    seconds: float = 30
    faults: int = 50
    dwell: float = 0.2  # Seconds of load between the steps of a scenario.


class Mark(NamedTuple):
    time: float
    label: str
    fault: bool


class Trend(NamedTuple):
    """One quantity over time, for a picture."""

    title: str
    lines: Mapping[str, Sequence[tuple[float, float]]]  # By name: pairs of seconds and a value.
    events: Sequence[float] = ()  # The seconds at which to draw a tick.


class Trial:
    """Leaving the block ends every process, and keeps the logs if it raised an error."""

    cluster: Cluster
    etcd: Etcd  # Only with several managers.

    def __init__(self, options: Options) -> None:
        self.options = options
        self.cleanup = ExitStack()
        self.network: Network | None = None
        self.loads: list[Load] = []
        self._loads_on_table: list[Load] = []
        self.marks: list[Mark] = []
        self.notes: list[str] = []
        self.heal_seconds: list[float] = []
        self.verdict: Verdict | None = None
        self.trends: list[Trend] = []  # If there are any, a picture shows them, not throughput.
        self._verbs = options.transport == "verbs"
        self._transport_flag = "auto" if options.transport == "shared" else options.transport
        self._settings: dict[str, Arg] = {}
        self._stopped: set[Process] = set()
        self._unhealed_fault: float | None = None
        self._failed = False

    def __enter__(self) -> Trial:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._failed = isinstance(error, Exception) and not isinstance(error, Unavailable)
        # An interrupt waits until everything is cleared away.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            for load in self.loads:
                load.kill()
            self.cleanup.close()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    # Setting up.

    def use_network(self) -> None:
        """Before `start`: gives every process a host of its own, so that links can be cut."""
        if self._verbs:
            raise Unavailable("partitions are staged over TCP only")
        network = Network(self.cleanup)
        self._client_host = network.add_host(TETHER)
        self.network = network

    def new_host(self) -> Host:
        if self.network:
            return self.network.add_host(TETHER)
        if not self._verbs:
            return Host(prefix=TETHER)
        if "RDMA_ADDR" not in os.environ:
            raise ClusterError("set RDMA_ADDR to the address of this machine's RDMA device")
        return Host(os.environ["RDMA_ADDR"], TETHER)

    def start(
        self,
        servers: int = 3,
        *,
        managers: int = 1,
        suspicious: bool = False,
        zones: str = "",
        dim: int = 1,
        delay: int | str = "inf",
        load: bool = True,
        memory_limit: int | None = None,
        **settings: Arg,
    ) -> Cluster:
        """Starts a cluster, whose `settings` are flags of the manager, and a load on it.

        Unless it is `suspicious`, it takes a minute's silence to remove a server, so that a busy
        machine adds no faults of its own. `zones` has a letter for each server. Several `managers`
        share an etcd.
        """
        if managers > 1 and etcd_program() is None:
            raise Unavailable(NO_ETCD)
        if not suspicious or self._verbs:
            self._settings["failure_timeout"] = 10 if suspicious else 60
        self._settings |= settings
        transport = ["--transport", self._transport_flag]
        limit: list[Arg] = ["--memory-limit", memory_limit] if memory_limit else []
        self.cluster = cluster = Cluster(
            servers=0,
            server_flags=[*transport, "--share-cores", max(servers, 1), *limit],
            client_flags=[*transport, "--timeout", 120],
            manager_host=self.new_host(),
            client_host=self._client_host if self.network else self.new_host(),
        )
        self.cleanup.callback(lambda: cluster.close(keep=self._failed))
        if managers > 1:
            self.etcd = Etcd(cluster.folder, prefix=TETHER)
            self.cleanup.callback(self.etcd.kill)
            self.etcd.start()
            self._settings["etcd"] = self.etcd.urls
        self.configure(replicas=self._settings.get("replicas", min(3, servers)))
        cluster.manager.start()
        for _ in range(1, managers):
            cluster.add_manager(self.new_host())
        for number in range(servers):
            cluster.add_server(self.new_host(), ["--zone", zones[number]] if zones else [])
        status = self.healthy()
        used = {server["transport"] for server in status["servers"]}
        offered = "verbs" if self._verbs else "tcp"
        expect(used == {offered}, f"servers listen for {offered}, and not {used}")
        cluster.run("table", "create", TABLE, "--dim", dim, "--delay", delay)
        if load:
            self.add_load()
            self.warm_up()
        return cluster

    def configure(self, **settings: Arg) -> None:
        """Changes flags of the managers, from their next start."""
        self._settings |= settings
        for manager in self.cluster.managers:
            manager.flags = as_flags(self._settings)

    def add_load(self, keys: int | None = None, **flags: Arg) -> Load:
        """Takes the flags of chainring_load. All loads on TABLE must have as many `keys`."""
        number = len(self.loads)
        keys = keys or (2_000 if self._verbs else 20_000)
        defaults: dict[str, Arg] = {
            "manager": self.cluster.address,
            "table": TABLE,
            "transport": self._transport_flag,
            "seed": self.options.seed + number,
            "rate": 20 if self._verbs else 0,
        }
        self.loads.append(
            Load(
                self.cluster.folder / f"load-{number + 1}",
                self.cluster.client_host,
                range(number * keys, (number + 1) * keys),
                as_flags(defaults | flags),
            )
        )
        if "table" not in flags:
            self._loads_on_table.append(self.load)
        return self.load

    def warm_up(self) -> None:
        """Waits until the loads have written nearly all of their keys."""
        self.wait(
            lambda: all(each.latest.updates > 3 * len(each.keys) for each in self.active_loads),
            "the load to start",
        )
        self.progress()
        # Hosts in separate network namespaces must not share memory, or no cut would part them.
        sharing = self.options.transport == "shared" and self.network is None
        for each in self.active_loads:
            expect(
                shares_memory(each.child.pid) == sharing,
                f"{each.name} shares {'' if sharing else 'no '}memory with the servers",
            )

    # Looking.

    @property
    def load(self) -> Load:
        return self.loads[-1]

    @property
    def active_loads(self) -> list[Load]:
        return [load for load in self.loads if load.active]

    def id_of(self, server: Process) -> int:
        return int(self.cluster.status_of(server)["id"])

    def chain(self, arc: int = 0) -> list[Process]:
        """The members that are in sync, from head to tail."""
        status = self.cluster.status()
        pids = {entry["id"]: entry["pid"] for entry in status["servers"]}
        servers = {server.pid: server for server in self.cluster.servers}
        return [servers[pids[member]] for member in status["chains"][arc]["in_sync"]]

    def chains(self) -> list[dict[str, Any]]:
        return list(self.cluster.status()["chains"])

    def note(self, text: str) -> None:
        self.notes.append(text)

    def mark(self, label: str, fault: bool = True, of_worker: bool = False) -> None:
        """A worker's fault takes no replica, and so starts no wait for full replication."""
        now = time.monotonic()
        self.marks.append(Mark(now, label, fault))
        if fault and not of_worker:
            self._unhealed_fault = now
        with (self.cluster.folder / "faults.log").open("a") as log:
            print(f"{time.strftime('%T')}.{int(time.time() % 1 * 1000):03} {label}", file=log)

    # Waiting. Any wait fails as soon as a process ends unasked.

    def wait(self, condition: Callable[[], object], what: str) -> None:
        def checked() -> object:
            for process in self.cluster.processes:
                if not process.running and process not in self._stopped:
                    words = process.log.read_text().strip().rpartition("\n")[2]
                    raise Violation(f"{process.folder.name} exited {process.wait()}: {words}")
            for load in self.active_loads:
                if load.child.poll() is not None:
                    raise Violation(f"{load.name} exited {load.child.wait()}: {load.last_words}")
            return condition()

        try:
            wait_until(checked, what)
        except ClusterError:
            for load in self.active_loads:
                if load.complaints:
                    print(f"{load.name} last said: {load.complaints[-1]}", file=sys.stderr)
            raise

    def progress(self, dwell: float | None = None) -> None:
        """Waits until each load has got through all that it issued until now, and some more."""
        goal = time.monotonic() + (self.options.dwell if dwell is None else dwell)
        self.wait(
            lambda: all(load.latest.through > goal for load in self.active_loads),
            "the load to go on",
        )

    def complaint(self, load: Load, pattern: str) -> str:
        """Waits until one of the load's waits fails at its deadline with these words."""
        self.wait(lambda: load.complaint(pattern), f"an error that matches '{pattern}'")
        words = load.complaint(pattern)
        assert words is not None
        self.note(f"the error: {words}")
        return words

    def problem(self, words: str) -> None:
        self.wait(
            lambda: any(words in problem for problem in self.cluster.status()["problems"]),
            f"the status to say '{words}'",
        )

    def removed(self, server: Process) -> None:
        self.wait(lambda: self.cluster.status_of(server)["arcs_held"] == 0, "its removal")

    def healthy(self) -> dict[str, Any]:
        """Waits for full replication on the running servers, and times it from the last fault."""
        status: dict[str, Any] = {}

        def settled() -> bool:
            done = self.cluster.run("status", "--json", "--wait-healthy", 5, check=False)
            if done.returncode != 0:
                return False
            status.update(json.loads(done.stdout))
            up = {entry["pid"] for entry in status["servers"] if entry["state"] != "down"}
            running = {server.pid for server in self.cluster.servers if server.running}
            return up == running

        self.wait(settled, "full replication")
        if self._unhealed_fault is not None:
            self.heal_seconds.append(time.monotonic() - self._unhealed_fault)
            self._unhealed_fault = None
            self.mark("healthy", fault=False)
        return status

    # Faults. Each returns what undoes it.

    def kill(self, *victims: Process, how: signal.Signals = signal.SIGKILL) -> Undo:
        self.mark(f"{how.name} {self._names(victims)}")
        self._stopped.update(victims)
        if len(victims) > 1:
            # So that none lives to see another die.
            for victim in victims:
                victim.send(signal.SIGSTOP)
        for number in (how, signal.SIGCONT):
            for victim in victims:
                victim.send(number)
        for victim in victims:
            status = victim.wait()
            expect(
                status == (-how if how == signal.SIGKILL else 0),
                f"{victim.folder.name} ends by {how.name}, and not with status {status}",
            )
        return partial(self.restart, *victims)

    def stop_cleanly_and_resume(self, *servers: Process) -> None:
        """This puts all that is acknowledged on every disk. Later updates may be rolled back."""
        self.kill(*servers, how=signal.SIGINT)
        self.load.allow_rollback()
        self.restart(*servers)
        self.healthy()
        self.progress()

    def restart(self, *processes: Process, flags: Sequence[Arg] = ()) -> None:
        self.mark(f"start {self._names(processes)}", fault=False)
        for process in processes:
            process.start(*flags)
            self._stopped.discard(process)

    def expect_exit(self, process: Process, words: str, meanwhile: Undo = lambda: None) -> None:
        """Waits for it to give up by itself, and to say why."""

        def ended() -> bool:
            meanwhile()
            return not process.running

        self._stopped.add(process)
        self.wait(ended, f"{process.folder.name} to stop")
        last = process.log.read_text().strip().rpartition("\n")[2]
        expect(process.wait() == 1 and words in last, f"it exits 1 and says '{words}': {last}")
        self.note(f"{process.folder.name} said: {last}")

    def wipe(self, *processes: Process) -> None:
        for process in processes:
            assert not process.running
            shutil.rmtree(process.folder)

    def freeze(self, victim: Process) -> Undo:
        self.mark(f"freeze {victim.folder.name}")
        victim.send(signal.SIGSTOP)

        def wake() -> None:
            self.mark(f"wake {victim.folder.name}", fault=False)
            victim.send(signal.SIGCONT)

        return wake

    def cut(
        self, label: str, sources: Sequence[Host], targets: Sequence[Host], both_ways: bool = True
    ) -> Undo:
        network = self.network
        assert network is not None
        self.mark(label)
        cut = network.cut(sources, targets, both_ways)

        def mend() -> None:
            self.mark("mend", fault=False)
            network.mend(cut)

        return mend

    def isolate(self, victim: Process) -> Undo:
        assert self.network is not None
        return self.cut(f"isolate {victim.folder.name}", [victim.host], self.network.hosts)

    def join(self) -> Process:
        self.mark("join")
        return self.cluster.add_server(self.new_host())

    def drain(self, server: Process) -> None:
        self.mark(f"drain {server.folder.name}")
        self.cluster.run("drain", self.id_of(server))

    def survive(self, undo: Undo) -> None:
        """The load must go on during the fault; then the cluster must heal once it is undone."""
        self.progress()
        undo()
        self.healthy()
        self.progress()

    def rolled_back(self) -> None:
        """The load must be told of the rollback; a new one takes over."""
        self.load.expect_session_end("rolled back")
        self.note(f"the error: {self.load.last_words}")
        self.healthy()
        self.add_load()
        self.warm_up()

    def _names(self, processes: Sequence[Process]) -> str:
        if len(processes) > 2:
            return f"{len(processes)} processes"
        return " and ".join(process.folder.name for process in processes)

    # The end.

    def verify(self) -> None:
        done = self.cluster.run("verify", check=False)
        expect(done.returncode == 0, f"the replicas agree: {done.stdout}{done.stderr}")

    def finish(self) -> None:
        """Stops the loads, checks every key, and compares the replicas."""
        self.healthy()
        self.progress()
        for load in self.active_loads:
            load.stop()
        ledger = [counts for load in self._loads_on_table for counts in load.ledger()]
        self.verdict = check(ledger, self.cluster.pull_all(TABLE))
        self.verdict.enforce()
        expect(self.verdict.acknowledged > 0, "some update is acknowledged")
        self.verify()


def as_flags(settings: dict[str, Arg]) -> list[Arg]:
    pairs = (("--" + name.replace("_", "-"), value) for name, value in settings.items())
    return [word for pair in pairs for word in pair]
