"""Starts what is measured: Chainring in some set-up, ps-lite, bare TCP, or the floor."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cluster import BINARY, Arg, Cluster, ClusterError, Host
from report import Options

BARE_TCP, PS_LITE, RELINKED, CLICKS, COLD = (
    Path(BINARY).with_name(f"chainring_{name}")
    for name in ("bare_tcp", "ps_lite", "relinked", "clicks", "cold")
)

PYTHON = os.environ.get("CHAINRING_TEST_PYTHON", sys.executable)
PYTHON_PACKAGES = Path(BINARY).with_name("python")

# Huge pages, and no memory handed back to the kernel between messages.
PS_LITE_TUNABLES = (
    "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:"
    "glibc.malloc.trim_threshold=4294967296:glibc.malloc.arena_max=1"
)

UNWRITTEN_FLUSH_SECONDS = 3600

Figures = dict[str, Any]


@dataclass(frozen=True)
class Program(Host):
    """Loopback, with a chainring program of our choice."""

    path: str = BINARY

    def command(self, *args: Arg) -> list[str]:
        return [self.path, *map(str, args)]


@dataclass(frozen=True)
class Setup:
    """A cluster in which every server holds every row."""

    servers: int
    durability: str
    flush_seconds: int = 1
    transport: str = "tcp"
    # With one arc there is one chain, so each server has one role for all keys.
    one_arc: bool = False
    older: bool = False
    server_flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        words = ["older"] if self.older else []
        words.append("1 server" if self.servers == 1 else f"{self.servers} replicas")
        words.append("unwritten" if self.unwritten else f"`{self.durability}`")
        words.append("TCP" if self.transport == "tcp" else "`--transport auto`")
        return ", ".join(words + (["one arc"] if self.one_arc else []))

    @property
    def unwritten(self) -> bool:
        return self.flush_seconds == UNWRITTEN_FLUSH_SECONDS

    def versions(self, options: Options) -> list[Setup]:
        """This set-up, and then the same for the older program if there is one."""
        return [self, replace(self, older=True)] if options.older else [self]

    def cluster(self, options: Options) -> Cluster:
        host = Program(path=str(options.older) if self.older else BINARY)
        transport: list[Arg] = ["--transport", self.transport]
        settings: list[Arg] = ["--durability", self.durability]
        settings += ["--flush-seconds", self.flush_seconds]
        # A stall must show in the figures, and not shorten the chains.
        settings += ["--failure-timeout", 60]
        settings += ["--arcs", 1] if self.one_arc else []
        threads = options.threads
        if threads is None and self.servers > 1:
            # Several servers on one machine share its cores out, as those of `chainring up` do.
            threads = max(1, len(os.sched_getaffinity(0)) // self.servers)
        server_flags: list[Arg] = [
            *transport,
            *self.server_flags,
            *(["--threads", str(threads)] if threads else []),
        ]
        return Cluster(
            [host] * self.servers,
            manager_flags=settings,
            server_flags=server_flags,
            client_flags=transport,
            manager_host=host,
            client_host=host,
        )

    def settle(self, cluster: Cluster) -> None:
        """Waits for its background work, which would otherwise slow whatever is timed next."""
        if self.durability == "async" and self.flush_seconds == 1:
            time.sleep(1)
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            before = sum(cpu_seconds(server.pid) for server in cluster.servers)
            time.sleep(0.2)
            if sum(cpu_seconds(server.pid) for server in cluster.servers) - before < 0.025:
                break
        os.sync()


UNREPLICATED = Setup(1, "async", UNWRITTEN_FLUSH_SECONDS)
SYNCED = Setup(3, "fsync")
DEFAULT = replace(SYNCED, transport="auto")


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Load:
    workload: str
    seconds: float
    keys: int | None = None

    @staticmethod
    def of(workload: str, options: Options) -> Load:
        return Load(workload, options.seconds, options.keys[0] if options.keys else None)

    def flags(self) -> list[str]:
        flags = ["--seconds", str(self.seconds), "--in-flight", str(self.in_flight)]
        return flags + (["--keys", str(self.keys)] if self.keys else [])

    @property
    def in_flight(self) -> int:
        return 1 if self.workload in ("latency", "serve") else 4


@dataclass
class Contestant:
    """Its table is filled, and it is idle between rounds."""

    fill: Figures
    round: Callable[[], Figures]
    client_pid: int
    server_pids: Sequence[int]


@contextmanager
def on_cue(command: Sequence[Arg], env: dict[str, str]) -> Iterator[Contestant]:
    """Leaving the block has the program check its values, and raises if they are wrong."""
    words = list(map(str, command))
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=log, env=os.environ | env, text=True, bufsize=1
        ) as child,
    ):

        def failure() -> ClusterError:
            status = child.wait()
            log.seek(0)
            return ClusterError(f"{shlex.join(words)} exited {status}:\n{log.read()}")

        def answer() -> Figures:
            assert child.stdout is not None
            if not (line := child.stdout.readline()):
                raise failure()
            figures: Figures = json.loads(line)
            return figures

        def one_round() -> Figures:
            assert child.stdin is not None
            if child.poll() is None:
                child.stdin.write("\n")
            return answer()

        try:
            fill = answer()
            yield Contestant(fill, one_round, child.pid, [fill.get("server_pid", 0)])
            child.communicate()
        except BaseException:
            child.kill()
            raise
        if child.returncode != 0:
            raise failure()


def with_cpu(contestant: Contestant, roles: Sequence[str] = ()) -> Contestant:
    """Adds to each round the processor time that a key cost. `roles` has a name for each server."""
    pids = [contestant.client_pid, *contestant.server_pids]

    def one_round() -> Figures:
        before = list(map(cpu_seconds, pids))
        figures = contestant.round()
        keys = max(1, figures["keys_per_second"] * figures["seconds"])
        client, *servers = (
            1e9 * (cpu_seconds(pid) - start) / keys for pid, start in zip(pids, before, strict=True)
        )
        costs = {"client": client, "servers": sum(servers)}
        costs.update(zip(roles, servers, strict=False))
        return figures | {f"{role}_ns_a_key": cost for role, cost in costs.items()}

    return replace(contestant, round=one_round)


@contextmanager
def baseline(
    program: Path, load: Load, tuned: bool = True, transport: str = "auto"
) -> Iterator[Contestant]:
    keys = [load.keys] if load.keys else []
    env = {"GLIBC_TUNABLES": PS_LITE_TUNABLES} if tuned and program in (PS_LITE, RELINKED) else {}
    env["CHAINRING_TRANSPORT"] = transport
    with on_cue([program, load.workload, load.seconds, load.in_flight, *keys], env) as contestant:
        yield with_cpu(contestant)


@contextmanager
def client_of(
    setup: Setup, cluster: Cluster, command: Sequence[Arg], env: dict[str, str]
) -> Iterator[Contestant]:
    """Its servers are in the order of the first chain, and each round waits for them to settle."""
    status = cluster.status()
    pids = {server["id"]: server["pid"] for server in status["servers"]}
    with on_cue(command, env) as client:

        def one_round() -> Figures:
            figures = client.round()
            setup.settle(cluster)
            return figures

        setup.settle(cluster)
        chain = [pids[server] for server in status["chains"][0]["in_sync"]]
        yield replace(client, round=one_round, server_pids=chain)
    if cluster.status()["chains"] != status["chains"]:
        raise ClusterError("a chain changed during the benchmark, so its figures do not count")


@contextmanager
def chainring(setup: Setup, cluster: Cluster, load: Load, *flags: Arg) -> Iterator[Contestant]:
    command = cluster.command("bench", load.workload, "--json", "--on-cue", *flags, *load.flags())
    with client_of(setup, cluster, command, {}) as client:
        yield with_cpu(client, ("head", "middle", "tail") if setup.one_arc else ())


@contextmanager
def python(setup: Setup, cluster: Cluster, load: Load) -> Iterator[Contestant]:
    command: list[Arg] = [PYTHON, "-B", Path(__file__).with_name("python_client.py"), load.workload]
    command += ["--manager", cluster.address, "--transport", setup.transport, *load.flags()]
    with client_of(setup, cluster, command, {"PYTHONPATH": str(PYTHON_PACKAGES)}) as client:
        yield client


def output_of(*command: Arg) -> str:
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise ClusterError(f"{shlex.join(words)} exited {done.returncode}:\n{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Floor:
    """A program that does only the unavoidable work of a set-up, with 4 steps in flight.

    It starts afresh for each round, and then fills its table, warms up, and checks its values.
    """

    setup: Setup
    dim: int

    @staticmethod
    def of(workload: str, setup: Setup) -> Floor | None:
        """None for what the floor cannot do, which includes writing behind."""
        dim = {"sparse": 1, "embed": 64}.get(workload)
        if dim is None or setup.one_arc or (setup.durability == "async" and not setup.unwritten):
            return None
        return Floor(replace(setup, older=False), dim)

    def __str__(self) -> str:
        return f"floor, {self.setup}"

    def round(self, program: Path, seconds: float) -> Figures:
        settings = {
            "dim": self.dim,
            "servers": self.setup.servers,
            "replicas": self.setup.servers,
            "log": int(self.setup.durability != "async"),
            "sync": int(self.setup.durability == "fsync"),
            "shared": int(self.setup.transport == "auto"),
            "seconds": seconds,
        }
        output = output_of(program, *(f"{name}={value}" for name, value in settings.items()))
        os.sync()
        try:
            figures: Figures = json.loads(output)
            float(figures["keys_per_second"])
        except (ValueError, LookupError, TypeError):
            raise ClusterError(
                f"--floor: {program} must print JSON with keys_per_second, not {output[:80]!r}"
            ) from None
        return figures
