"""The faults that copy a running process's folder, and start the copy later."""

from __future__ import annotations

import json
import shutil
import signal
import tempfile
from pathlib import Path

from checker import expect
from cluster import Process, run
from trial import TABLE, Trial


class Copy:
    """A snapshot of a process's folder, as of the moment when it is made."""

    def __init__(self, trial: Trial, original: Process) -> None:
        self.trial = trial
        self.original = original
        parent = Path(tempfile.mkdtemp(prefix="copy-", dir=trial.cluster.folder))
        self.folder = parent / f"copy-of-{original.folder.name}"
        trial.mark(f"copy {original.folder.name}", fault=False)
        original.send(signal.SIGSTOP)
        # A thread that was in the middle of a system call may yet remove one file.
        shutil.copytree(original.folder, self.folder, copy_function=_copy_if_there)
        original.send(signal.SIGCONT)

    def start_beside(self) -> None:
        """Nothing that the copy or its clients do may reach the cluster."""
        trial, original = self.trial, self.original
        trial.healthy()
        trial.mark(f"start a copy beside {original.folder.name}", fault=False)
        clone = Process(original.role, self.folder, trial.new_host(), original.flags)
        trial.cleanup.callback(lambda: clone.send(signal.SIGKILL))
        if original.role == "server":
            for _ in range(2):
                clone.start()
                trial.expect_exit(clone, "copy")
            return
        clone.start()

        def succeeds(*words: str, stdin: str = "", timeout: float = 0.5) -> bool:
            flags = ("--manager", clone.address, "--timeout", str(timeout))
            host = trial.cluster.client_host
            return run(*words, *flags, stdin=stdin, check=False, host=host).returncode == 0

        expect(succeeds("status", timeout=60), "the copy of the manager answers")
        expect(not succeeds("pull", TABLE, "0"), "its client reads nothing")
        expect(not succeeds("push", TABLE, stdin="0 1\n"), "its client writes nothing")
        expect(succeeds("table", "drop", TABLE, timeout=60), "it drops its own table")
        clone.kill()

    def start_in_place(self, of_everything: bool = False) -> bool:
        """Kills the original, or every server, and starts the copy first. Says if it was taken.

        A server whose copy is refused gets its own folder back, and a manager is recovered.
        """
        trial, original, cluster = self.trial, self.original, self.trial.cluster
        trial.healthy()
        others = [each for each in cluster.servers if of_everything and each is not original]
        trial.kill(original, *others)
        aside = self.folder.with_name("original")
        original.folder.rename(aside)
        self.folder.rename(original.folder)
        original.start()
        trial.wait(lambda: not original.running or self._taken(), "the copy's fate")
        taken = original.running
        if taken:
            original.kill()
        else:
            trial.expect_exit(original, "copy" if original.role == "server" else "--recover")
        if not taken and original.role == "server":
            trial.wipe(original)
            aside.rename(original.folder)
        recover = not taken and original.role == "manager"
        trial.restart(original, flags=["--recover"] if recover else [])
        trial.restart(*others)
        trial.healthy()
        shutil.rmtree(self.folder.parent)
        return taken

    def _taken(self) -> bool:
        done = self.trial.cluster.run("status", "--json", "--timeout", 1, check=False)
        if done.returncode != 0:
            return False
        status = json.loads(done.stdout)
        if self.original.role == "manager":
            return bool(status["healthy"])
        return any(server["pid"] == self.original.pid for server in status["servers"])


def _copy_if_there(source: str, target: str) -> None:
    try:
        shutil.copy2(source, target)
    except FileNotFoundError:
        return
