"""Starts real Chainring processes, for the end-to-end tests and the chaos scripts.

The program is CHAINRING_BINARY, else build/release/chainring in this checkout.
"""

from __future__ import annotations

import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import IO, Any

ROOT = Path(__file__).resolve().parent.parent
BINARY = os.path.abspath(os.environ.get("CHAINRING_BINARY", ROOT / "build/release/chainring"))

# Far beyond any honest wait, even under a sanitizer or an emulator: it only turns a hang into an
# error.
PATIENCE_SECONDS = 120.0

Arg = str | int | float | Path


class ClusterError(Exception):
    """A process or a command did not do what it was asked."""


@dataclass(frozen=True)
class Host:
    """Where a process runs: the address it binds, and a prefix such as `ip netns exec NAME`.

    The prefix must exec the program, so that signals reach it.
    """

    ip: str = "127.0.0.1"
    prefix: Sequence[str] = ()

    def command(self, *args: Arg) -> list[str]:
        return [*self.prefix, BINARY, *map(str, args)]


LOOPBACK = Host()


def run(
    *args: Arg, stdin: str = "", check: bool = True, host: Host = LOOPBACK
) -> subprocess.CompletedProcess[str]:
    """Runs one command to its end. With `check`, any exit status but 0 is a ClusterError."""
    command = host.command(*args)
    done = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=5 * PATIENCE_SECONDS,
        check=False,
    )
    if check and done.returncode != 0:
        raise ClusterError(f"{shlex.join(command)} exited {done.returncode}:\n{done.stderr}")
    return done


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise ClusterError(f"gave up waiting for {what}")
        time.sleep(0.02)


def shares_memory(pid: int) -> bool:
    """Whether the process has a connection that goes through shared memory."""
    return "memfd:chainring" in Path(f"/proc/{pid}/maps").read_text()


def read_line(pipe: IO[bytes] | None) -> str:
    """The next line of an unbuffered pipe, or "" at its end."""
    assert pipe is not None
    if not select.select([pipe], [], [], PATIENCE_SECONDS)[0]:
        raise ClusterError("gave up waiting for a line of output")
    return pipe.readline().decode().strip()


class Process:
    """A manager or a server, with a folder and a log that outlast its restarts."""

    def __init__(self, role: str, folder: Path, host: Host, flags: Sequence[Arg]) -> None:
        self.role = role
        self.folder = folder
        self.log = folder.with_suffix(".log")
        self.host = host
        self.flags = list(flags)
        self.address = f"{host.ip}:0"
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        assert self._child is not None
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *extra_flags: Arg) -> None:
        """Returns once it listens. A manager keeps its port; a server takes a new one."""
        assert not self.running
        listen = self.address if self.role == "manager" else f"{self.host.ip}:0"
        command = self.host.command(
            self.role, "--dir", self.folder, "--listen", listen, *self.flags, *extra_flags
        )
        # A namespace's address, or an RDMA device's, is not loopback.
        insecure = {} if self.host.ip == LOOPBACK.ip else {"CHAINRING_INSECURE": "1"}
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                env=os.environ | insecure,
            )
        assert self._child.stdout is not None
        with self._child.stdout as stdout:
            address = read_line(stdout)
        if not address:
            raise ClusterError(f"{self.folder.name} exited {self.wait()}:\n{self.log.read_text()}")
        self.address = address

    def send(self, number: signal.Signals) -> None:
        if self._child is not None:
            self._child.send_signal(number)

    def wait(self) -> int:
        """Returns its exit status, or minus the signal that ended it."""
        assert self._child is not None
        return self._child.wait(PATIENCE_SECONDS)

    def kill(self, number: signal.Signals = signal.SIGKILL) -> int:
        """Sends a signal that ends it, and waits."""
        self.send(number)
        return self.wait()

    def restart(self, *extra_flags: Arg) -> None:
        if self.running:
            self.kill()
        self.start(*extra_flags)


class Cluster:
    """A manager and its servers in a temporary folder, which is kept if the block raises.

    `servers` is a count, or a Host for each. Entering returns once the cluster is healthy, unless
    `wait` is false. `replicas` is by default 3, capped at the number of servers.
    """

    def __init__(
        self,
        servers: int | Sequence[Host] = 3,
        *,
        replicas: int | None = None,
        manager_flags: Sequence[Arg] = (),
        server_flags: Sequence[Arg] = (),
        client_flags: Sequence[Arg] = (),
        manager_host: Host = LOOPBACK,
        client_host: Host = LOOPBACK,
        wait: bool = True,
    ) -> None:
        self._hosts = [LOOPBACK] * servers if isinstance(servers, int) else list(servers)
        self._wait = wait
        self.server_flags = list(server_flags)
        self.client_flags = list(client_flags)
        self.client_host = client_host
        self.folder = Path(tempfile.mkdtemp(prefix="chainring-"))
        flags = ["--replicas", replicas or min(3, len(self._hosts)), *manager_flags]
        self.manager = Process("manager", self.folder / "manager", manager_host, flags)
        self.managers = [self.manager]
        self.servers: list[Process] = []

    def __enter__(self) -> Cluster:
        try:
            self.manager.start()
            for host in self._hosts:
                self.add_server(host)
            if self._wait:
                self.wait_healthy()
        except BaseException:
            self.close(keep=True)
            raise
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close(keep=error is not None)

    def close(self, keep: bool = False) -> None:
        self.kill_all()
        if keep:
            print(f"the logs and stores are kept in {self.folder}", file=sys.stderr)
        else:
            shutil.rmtree(self.folder)

    @property
    def address(self) -> str:
        return ",".join(manager.address for manager in self.managers)

    @property
    def processes(self) -> list[Process]:
        return [*self.managers, *self.servers]

    def add_manager(self, host: Host = LOOPBACK) -> Process:
        """Another with the first one's flags. Only servers that are added later know of it."""
        folder = self.folder / f"manager-{len(self.managers) + 1}"
        manager = Process("manager", folder, host, self.manager.flags)
        self.managers.append(manager)
        manager.start()
        return manager

    def add_server(self, host: Host = LOOPBACK, flags: Sequence[Arg] = ()) -> Process:
        folder = self.folder / f"server-{len(self.servers) + 1}"
        server = Process(
            "server", folder, host, ["--manager", self.address, *self.server_flags, *flags]
        )
        self.servers.append(server)
        server.start()
        return server

    def kill_all(self) -> None:
        """SIGKILL to every process, as nearly at once as can be."""
        running = [process for process in self.processes if process.running]
        for process in running:
            process.send(signal.SIGKILL)
        for process in running:
            process.wait()

    def start_all(self) -> None:
        """Starts every process that is not running."""
        for process in self.processes:
            if not process.running:
                process.start()

    def command(self, *args: Arg) -> list[str]:
        """The command line of a client of this cluster, for subprocess.Popen."""
        return self.client_host.command("--manager", self.address, *self.client_flags, *args)

    def run(
        self, *args: Arg, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        flags = ["--manager", self.address, *self.client_flags]
        return run(*flags, *args, stdin=stdin, check=check, host=self.client_host)

    def json(self, *args: Arg) -> dict[str, Any]:
        result: dict[str, Any] = json.loads(self.run(*args, "--json").stdout)
        return result

    def status(self) -> dict[str, Any]:
        return self.json("status")

    def wait_healthy(self) -> dict[str, Any]:
        """Returns a healthy status in which exactly the running servers are up."""
        status: dict[str, Any] = {}

        def settled() -> bool:
            status.update(self.json("status", "--wait-healthy", PATIENCE_SECONDS))
            up = {entry["pid"] for entry in status["servers"] if entry["state"] != "down"}
            return up == {server.pid for server in self.servers if server.running}

        wait_until(settled, "the manager to list the running servers")
        return status

    def status_of(self, server: Process) -> dict[str, Any]:
        """Its entry in the status; the manager must have heard of its latest start."""
        entries: list[dict[str, Any]] = self.status()["servers"]
        return next(entry for entry in entries if entry["pid"] == server.pid)

    def pull_all(self, table: str) -> dict[int, list[float]]:
        rows = map(str.split, self.run("pull", table, "--all").stdout.splitlines())
        return {int(key): [float(value) for value in values] for key, *values in rows}
