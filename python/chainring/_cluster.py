"""A cluster of real processes on this machine, for trials and tests."""

from __future__ import annotations

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ._errors import Error, InvalidArgument, Timeout

if TYPE_CHECKING:
    from typing_extensions import Self

PROGRAM = Path(__file__).parent / "bin" / "chainring"

Argument: TypeAlias = str | float | os.PathLike[str]

_BAD_USAGE = 2
_POLL_SECONDS = 0.02

_running: set[LocalCluster] = set()


def _words(arguments: Sequence[Argument]) -> list[str]:
    if isinstance(arguments, str):
        raise InvalidArgument(f"give arguments as a list, not as the one string {arguments!r}")
    return [os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in arguments]


def in_process_group(group: int) -> dict[str, Any]:
    """The options of Popen that start a child in that group, or with 0 in a new one."""
    if sys.version_info >= (3, 11):
        return {"process_group": group}
    return {"preexec_fn": lambda: os.setpgid(0, group)}


def status_of(address: str, timeout: float, flags: Sequence[str]) -> dict[str, Any]:
    command = [str(PROGRAM), "status", "--json", "--manager", address, "--timeout", str(timeout)]
    done = subprocess.run([*command, *flags], capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise Error(done.stderr.strip().removeprefix("chainring: "))
    status: dict[str, Any] = json.loads(done.stdout)
    return status


def unhealthy(status: dict[str, Any], timeout: float) -> Timeout:
    problems = "; ".join(status["problems"]) or "a server has not joined"
    return Timeout(f"the cluster is not healthy after {timeout:g} s: {problems}")


class Process:
    """The manager or one server of a local cluster."""

    def __init__(self, cluster: LocalCluster, name: str, arguments: list[str]) -> None:
        self._cluster = cluster
        self._name = name
        self._arguments = [*arguments, "--dir", str(cluster.dir / name)]
        self._child: subprocess.Popen[bytes] | None = None
        self.address = "127.0.0.1:0"
        """Where it listens."""
        self.log = cluster.dir / f"{name}.log"
        """The file that holds its log."""

    @property
    def pid(self) -> int | None:
        """None unless it is running."""
        self._cluster._check_owner()
        return self._child.pid if self._child and self._child.poll() is None else None

    def kill(self) -> None:
        """Ends it with SIGKILL, as a crash would. Its store stays."""
        self._cluster._check_owner()
        if self._child:
            self._child.kill()
            self._child.wait()
            self._child = None

    def restart(self) -> None:
        """Starts it again on its store, killing it first if need be. Returns once it listens."""
        self.kill()
        self._spawn()
        self._await_address()

    def _spawn(self) -> None:
        if self._cluster not in _running:
            raise Error("the local cluster has been stopped")
        # Only the manager must be found where it was; a server's old port may be taken by now.
        listen = self.address if self is self._cluster.manager else "127.0.0.1:0"
        self.log.touch(0o600)
        self.log.chmod(0o600)
        with self.log.open("ab") as log:
            self._child = subprocess.Popen(
                [PROGRAM, *self._arguments, "--listen", listen],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                **in_process_group(self._cluster._guardian.pid),
            )

    def _await_address(self) -> None:
        assert self._child and self._child.stdout
        with self._child.stdout as output:
            poller = select.poll()
            poller.register(output, select.POLLIN)
            if not poller.poll(self._cluster._timeout * 1000):
                raise Timeout(f"{self._name} did not start in {self._cluster._timeout:g} s")
            line = output.readline()
        if not line:
            self._child.wait()
            self._raise_if_failed()
        self.address = line.decode().strip()

    def _raise_if_failed(self) -> None:
        if not self._child or (status := self._child.poll()) is None:
            return
        lines = self.log.read_text(errors="replace").splitlines()
        # The program's own last words, or those of the loader.
        causes = [line for line in lines if line.startswith("chainring: ")] or lines or [""]
        kind = InvalidArgument if status == _BAD_USAGE else Error
        raise kind(f"{self._name} exited with {status}: {causes[-1].removeprefix('chainring: ')}")

    def _interrupt(self) -> None:
        if not self._child:
            return
        self._child.send_signal(signal.SIGINT)
        self._child.send_signal(signal.SIGCONT)
        try:
            self._child.wait(self._cluster._timeout)
        except subprocess.TimeoutExpired:
            self.kill()

    def _abandon(self) -> None:
        if self._child and self._child.stdout:
            self._child.stdout.close()
        self.kill()


class LocalCluster:
    """A manager and its servers. Get one from `local_cluster`; a `with` block stops it."""

    def __init__(
        self,
        servers: int,
        manager_args: list[str],
        server_args: list[str],
        client_args: list[str],
        folder: Path | None,
        timeout: float,
    ) -> None:
        self._owner = os.getpid()
        self._timeout = timeout
        self._client_args = client_args
        self._temporary = folder is None
        self.dir = folder or Path(tempfile.mkdtemp(prefix="chainring-")).absolute()
        """The folder of the stores and the logs."""
        self.manager = Process(self, "manager", ["manager", *manager_args])
        self.servers: list[Process] = []

        guardian = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_guardian.py"))]
        # In a group of their own, the processes outlast a Ctrl-C until the clients have closed.
        self._guardian = subprocess.Popen(
            [*guardian, str(self.dir)] if self._temporary else guardian,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            **in_process_group(0),
        )
        _running.add(self)
        try:
            self.manager.restart()
            for number in range(1, servers + 1):
                arguments = ["server", "--manager", self.address, *server_args]
                self.servers.append(Process(self, f"server-{number}", arguments))
                self.servers[-1]._spawn()
            for server in self.servers:
                server._await_address()
            self.wait_healthy()
        except BaseException:
            self.stop()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, failure: BaseException | None, trace: object) -> None:
        self.stop()

    @property
    def address(self) -> str:
        """The manager's HOST:PORT, for `connect`."""
        return self.manager.address

    def kill_server(self, index: int) -> None:
        """Ends `servers[index]` with SIGKILL, as a crash would."""
        self.servers[index].kill()

    def restart_server(self, index: int) -> None:
        """Starts `servers[index]` again on its store. `wait_healthy` waits for it to catch up."""
        self.servers[index].restart()

    def status(self) -> dict[str, Any]:
        """What `chainring status --json` prints."""
        return status_of(self.address, self._timeout, self._client_args)

    def wait_healthy(self, timeout: float | None = None) -> None:
        """Returns once just the running servers are up, and every row has all its replicas."""
        timeout = self._timeout if timeout is None else timeout
        deadline = time.monotonic() + timeout
        while True:
            self.manager._raise_if_failed()
            for server in self.servers:
                # One that a signal ended was meant to end.
                if server._child and (server._child.poll() or 0) > 0:
                    server._raise_if_failed()
            status = self.status()
            up = {server["pid"] for server in status["servers"] if server["state"] != "down"}
            if status["healthy"] and up == {server.pid for server in self.servers} - {None}:
                return
            if time.monotonic() > deadline:
                raise unhealthy(status, timeout)
            time.sleep(_POLL_SECONDS)

    def stop(self) -> None:
        """Ends every process, and removes the folder unless it was given."""
        if self not in _running:
            return
        _running.remove(self)
        processes = [self.manager, *self.servers]
        try:
            if not self._temporary:
                for process in processes:
                    process._interrupt()
        finally:
            try:
                for process in processes:
                    process._abandon()
                if self._temporary:
                    shutil.rmtree(self.dir, ignore_errors=True)
                self._guardian.kill()
            finally:
                # If that was cut short, the guardian takes over.
                self._guardian.communicate()

    def _check_owner(self) -> None:
        if os.getpid() != self._owner:
            raise Error("a local cluster's processes belong to the parent, not to a forked child")


def local_cluster(
    servers: int = 3,
    *,
    replicas: int = 3,
    dir: str | os.PathLike[str] | None = None,
    secret_file: str | os.PathLike[str] | None = None,
    plaintext: bool = False,
    manager_args: Sequence[Argument] = (),
    server_args: Sequence[Argument] = (),
    timeout: float = 60,
) -> LocalCluster:
    """Starts a manager and servers on loopback, and returns once they are healthy.

    They end with the `with` block, or else with this interpreter, even if it is killed.

    Args:
        servers: How many server processes.
        replicas: Copies of each row, capped at the number of servers.
        dir: A folder to keep the cluster in, and to resume it from (a temporary one).
        secret_file: A secret that clients must also have. With none, only this user gets in.
        plaintext: The secret does not encrypt. Clients must then ask for that too.
        manager_args: More for `chainring manager`, such as ["--durability", "fsync"].
        server_args: More for `chainring server`, such as ["--plugin", path].
        timeout: Seconds; bounds the start, and every later wait.
    """
    if servers < 1:
        raise InvalidArgument(f"a cluster needs at least 1 server, not {servers}")
    # The user's variables and configuration file are about some other cluster.
    common = ["--flags-only"]
    common += ["--secret-file", os.path.abspath(secret_file)] if secret_file else []
    common += ["--plaintext"] if plaintext else []
    settings = _words(["--replicas", min(replicas, servers), "--initial-servers", servers])
    folder = None if dir is None else Path(dir).absolute()
    if folder:
        if (folder / f"server-{servers + 1}").exists():
            raise InvalidArgument(f"the cluster in {folder} has more than {servers} servers")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    server_words = _words(server_args)
    if not any(word.startswith("--share-cores") for word in server_words):
        server_words += ["--share-cores", str(servers)]
    return LocalCluster(
        servers,
        [*settings, *common, *_words(manager_args)],
        [*common, *server_words],
        common,
        folder,
        timeout,
    )


def stop_clusters() -> None:
    for cluster in list(_running):
        cluster.stop()


def _disown_clusters() -> None:
    # Were the child to hold a guardian's input open, the cluster would outlive the parent.
    while _running:
        pipe = _running.pop()._guardian.stdin
        assert pipe
        pipe.close()


os.register_at_fork(after_in_child=_disown_clusters)
