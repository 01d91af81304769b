"""The Ray actor that holds one manager or server."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import ray  # type: ignore[import-not-found, unused-ignore]

from ._cluster import PROGRAM, in_process_group
from ._errors import Error

_RESTART_PAUSE_SECONDS = 1


class ProcessActor:
    """Runs the program, and dies when the program does, so that Ray starts both again.

    The store is in the folder `name`, within `parent` or else this node's temporary folder.
    """

    def __init__(self, parent: str | None, name: str, secret: str, arguments: list[str]) -> None:
        self._folder = Path(parent or tempfile.gettempdir()) / name
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self._folder / "secret").write_text(secret)
        self._log = self._folder / "log"
        restarted = self._log.exists()
        self._address = ""
        self._settled = threading.Event()
        self._stopping = False

        # Only the manager must be found where it was; a server's old port may be taken by now.
        last = self._folder / "address"
        host = ray.util.get_node_ip_address()
        listen = f"[{host}]:0" if ":" in host else f"{host}:0"
        if arguments[0] == "manager" and last.exists():
            listen = last.read_text()
        arguments = [*arguments, "--flags-only", "--listen", listen]
        arguments += ["--dir", str(self._folder / "store")]
        arguments += ["--secret-file", str(self._folder / "secret")]

        guardian = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_guardian.py"))]
        self._guardian = subprocess.Popen(guardian, stdin=subprocess.PIPE, **in_process_group(0))
        with self._log.open("ab") as log:
            self._child = subprocess.Popen(
                [PROGRAM, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                **in_process_group(self._guardian.pid),
            )
        threading.Thread(target=self._watch, args=[last, restarted], daemon=True).start()

    def _watch(self, last: Path, restarted: bool) -> None:
        assert self._child.stdout
        if address := self._child.stdout.readline().decode().strip():
            last.write_text(address)
            self._address = address
            self._settled.set()
        status = self._child.wait()
        # A first start that fails is set up wrongly. The actor stays, to say how.
        if not (address or restarted) and status > 0:
            self._settled.set()
            return
        time.sleep(_RESTART_PAUSE_SECONDS)
        if not self._stopping:
            os._exit(1)

    def address(self) -> str:
        """Waits until the program listens."""
        self._settled.wait()
        if self._address:
            return self._address
        lines = self._log.read_text(errors="replace").splitlines() or ["it said nothing"]
        raise Error(lines[-1].removeprefix("chainring: "))

    def pid(self) -> int | None:
        return self._child.pid if self._child.returncode is None else None

    def stop(self) -> None:
        """Ends the program, and removes its store."""
        self._stopping = True
        self._child.kill()
        self._child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
