"""Starts a real etcd on loopback, for the tests and scenarios of standby managers."""

from __future__ import annotations

import base64
import functools
import http.client
import json
import os
import platform
import signal
import socket
import ssl
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from cluster import PATIENCE_SECONDS, ROOT, Arg, ClusterError, wait_until

NO_ETCD = "there is no etcd; run: tools/debian-program etcd-server etcd"

# etcd must be told its ports. On a loopback address of this process's own, nobody else takes them.
IP = ".".join(map(str, (127, *(os.getpid() + (1 << 23)).to_bytes(3))))


@functools.cache
def etcd_program() -> str | None:
    command = [str(ROOT / "tools/debian-program"), "--offline", "etcd-server", "etcd"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    return done.stdout.strip() if done.returncode == 0 else None


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server((IP, 0))).getsockname()[1] for _ in range(count)
        ]


def encode(text: str | bytes) -> str:
    return base64.b64encode(text.encode() if isinstance(text, str) else text).decode()


class Member:
    """One etcd process, with a folder, a log and ports that outlast its restarts."""

    def __init__(self, folder: Path, port: int, url: str, command: Sequence[Arg]) -> None:
        self.folder = folder
        self.port = port
        self.url = url
        self._command = [str(word) for word in command]
        self._child: subprocess.Popen[bytes] | None = None

    def start(self, *extra_flags: Arg) -> None:
        # etcd reads its own variables, proxies' too, and refuses to run on ARM unless told to.
        environment = {"PATH": os.environ.get("PATH", os.defpath)}
        if platform.machine() == "aarch64":
            environment["ETCD_UNSUPPORTED_ARCH"] = "arm64"
        with self.folder.with_suffix(".log").open("ab") as log:
            self._child = subprocess.Popen(
                [*self._command, *map(str, extra_flags)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )

    def check_running(self) -> None:
        if self._child is not None and self._child.poll() is not None:
            raise ClusterError(f"etcd exited:\n{self.folder.with_suffix('.log').read_text()}")

    def send(self, number: signal.Signals) -> None:
        if self._child is not None:
            self._child.send_signal(number)

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait(PATIENCE_SECONDS)
            self._child = None


class Etcd:
    """An etcd cluster in `folder`. With `tls`, which is how to reach it, `flags` has its files."""

    def __init__(
        self,
        folder: Path,
        members: int = 1,
        *,
        flags: Sequence[Arg] = (),
        tls: ssl.SSLContext | None = None,
        prefix: Sequence[str] = (),
    ) -> None:
        program = etcd_program()
        if program is None:
            raise ClusterError(NO_ETCD)
        self._tls = tls
        ports = free_ports(2 * members)
        peers = {f"etcd-{n + 1}": f"http://{IP}:{ports.pop()}" for n in range(members)}
        self.members: list[Member] = []
        for (name, peer), port in zip(peers.items(), ports, strict=True):
            url = f"{'https' if tls else 'http'}://{IP}:{port}"
            settings: dict[str, Arg] = {
                "name": name,
                "data-dir": folder / name,
                "listen-client-urls": url,
                "advertise-client-urls": url,
                "listen-peer-urls": peer,
                "initial-advertise-peer-urls": peer,
                "initial-cluster": ",".join(map("=".join, peers.items())),
            }
            if members == 1:
                # It then starts sooner.
                settings |= {"heartbeat-interval": 20, "election-timeout": 100}
            words = [f"--{flag}={value}" for flag, value in settings.items()]
            self.members.append(
                Member(folder / name, port, url, [*prefix, program, *words, *flags])
            )

    @property
    def urls(self) -> str:
        return ",".join(member.url for member in self.members)

    def start(self, *extra_flags: Arg) -> None:
        """Returns once it answers."""
        for member in self.members:
            member.start(*extra_flags)

        def answers() -> bool:
            for member in self.members:
                member.check_running()
            try:
                self.get("anything")
            except (OSError, ClusterError):
                return False
            return True

        wait_until(answers, "etcd to start")

    def await_member(self, member: int) -> None:
        """Returns once it serves a linearizable read, for which it must have the whole log."""
        read = json.dumps({"key": encode("anything")}).encode()
        wait_until(
            lambda: self.post("/v3/kv/range", read, member)[0] == http.HTTPStatus.OK,
            "a member of etcd to catch up",
        )

    def send(self, number: signal.Signals) -> None:
        for member in self.members:
            member.send(number)

    def kill(self) -> None:
        for member in self.members:
            member.kill()

    def post(self, path: str, body: bytes, member: int = 0) -> tuple[int, bytes]:
        port = self.members[member].port
        connection = (
            http.client.HTTPSConnection(IP, port, timeout=PATIENCE_SECONDS, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(IP, port, timeout=PATIENCE_SECONDS)
        )
        try:
            connection.request("POST", path, body)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call(self, path: str, **request: object) -> dict[str, Any]:
        """Asks the first member."""
        status, body = self.post(f"/v3/{path}", json.dumps(request).encode())
        if status != http.HTTPStatus.OK:
            raise ClusterError(f"etcd answered {path} with {body!r}")
        answer: dict[str, Any] = json.loads(body)
        return answer

    def get(self, key: str) -> bytes:
        found = self.call("kv/range", key=encode(key)).get("kvs", [])
        return base64.b64decode(found[0]["value"]) if found else b""

    def put(self, key: str, value: str | bytes) -> None:
        self.call("kv/put", key=encode(key), value=encode(value))

    def erase(self, prefix: str) -> None:
        self.call("kv/deleterange", key=encode(prefix), range_end=encode(prefix.encode() + b"\xff"))

    def leader(self, prefix: str = "/chainring") -> str:
        """The address of the manager that leads, or ""."""
        return self.get(f"{prefix}:leader").decode().partition(" ")[0]
