"""A job learns a drifting stream for --seconds (try 1800) through kills, snapshots and exports.

Beside its model lies a table of several times the memory limit, whose rows keep moving in and out.
"""

from __future__ import annotations

import itertools
import json
import shutil
import signal
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from checker import expect
from cluster import PATIENCE_SECONDS, Arg
from cluster import run as run_command
from drift import ROWS_A_FILE, Drift
from isolation import Unavailable
from large_table import MIB, Bounds, LargeTable
from large_table import NAME as LARGE
from trial import Trend, Trial
from usage import MB, check_level, disk_bytes, resident_bytes

SECONDS_MIN = 300
TTL_SECONDS = 30
JUMPS = 5
MEMORY_LIMIT = 96 * MIB
# Each of the four servers holds three quarters of this.
LARGE_BYTES = 4 * MEMORY_LIMIT
# Guessing costs 0.69, and knowing every id's effect about 0.32.
LOSS_WHEN_SURPRISED, LOSS_WHEN_SETTLED = 0.6, 0.5

Lines = dict[str, list[tuple[float, float]]]


class Soak:
    """The manager, the first server and the first worker are never killed: a leak would show."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.cluster = trial.start(servers=4, load=False, memory_limit=MEMORY_LIMIT)
        trial.add_load(rate=20)
        self.large = LargeTable(trial, LARGE_BYTES, rate=10)
        self.large.await_filled()
        self.snapshot_bounds: Bounds = [], []
        self.began = time.monotonic()
        self.drift = Drift(self.cluster.folder / "stream", trial.options.seed)
        trial.cleanup.callback(self.drift.stop)
        self.memory: Lines = defaultdict(list)
        self.disk: Lines = defaultdict(list)
        self.rows: list[tuple[float, float]] = []
        self.loss: list[tuple[float, float]] = []
        self.jumps: list[float] = []
        self.victims = itertools.cycle(self.cluster.servers[1:])
        self.token: list[Arg] = []
        self.counts: dict[str, int] = defaultdict(int)
        self.workers = {"worker-1": self.start_worker(watched=True)}
        trial.wait(lambda: self.loss, "the first rows to be learned")
        self.workers["worker-2"] = self.start_worker()
        self.on_mirror("table", "create", "model")

    @property
    def now(self) -> float:
        return time.monotonic() - self.began

    def start_worker(self, watched: bool = False) -> subprocess.Popen[bytes]:
        command = self.cluster.command(
            *("train", self.drift.folder, "--follow", "--group", "soak", "--workers", 1),
            *("--ttl", TTL_SECONDS, "--admit-after", 2, "--lr", 0.5, "--settle", 0.1),
            *("--window", 2000, "--progress", "json", "--json"),
        )
        errors = subprocess.PIPE if watched else subprocess.DEVNULL
        worker = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors)
        self.trial.cleanup.callback(worker.wait)
        self.trial.cleanup.callback(worker.kill)
        if watched:
            threading.Thread(target=self.watch, args=[worker], daemon=True).start()
        return worker

    def watch(self, worker: subprocess.Popen[bytes]) -> None:
        assert worker.stderr is not None
        for line in worker.stderr:
            if not line.startswith(b"{"):
                self.trial.note(f"worker-1 said: {line.decode().strip()}")
            elif (loss := json.loads(line).get("log_loss")) is not None:
                self.loss.append((self.now, loss))

    def on_mirror(self, *args: Arg) -> str:
        """The mirror is a store that gets nothing but the exports."""
        return run_command(*args, "--dir", self.cluster.folder / "mirror").stdout

    def sample(self) -> None:
        for process in self.cluster.processes:
            name = process.folder.name
            self.memory[name].append((self.now, resident_bytes(process.pid) / MB))
            self.disk[name].append((self.now, disk_bytes(process.folder) / MB))
        for name, worker in self.workers.items():
            expect(worker.poll() is None, f"{name} goes on")
            self.memory[name].append((self.now, resident_bytes(worker.pid) / MB))
        self.rows.append((self.now, self.model_rows() / 1000))

    def model_rows(self) -> int:
        tables = self.cluster.status()["tables"]
        return int(next(table["rows"] for table in tables if table["name"] == "model"))

    def jump(self) -> None:
        self.jumps.append(self.now)
        self.drift.jump()

    def kill_server(self) -> None:
        self.trial.survive(self.trial.kill(next(self.victims)))

    def replace_worker(self) -> None:
        self.trial.mark("replace worker-2", of_worker=True)
        self.workers["worker-2"].kill()
        self.workers["worker-2"] = self.start_worker()

    def snapshot(self) -> None:
        shutil.rmtree(self.cluster.folder / "snapshot", ignore_errors=True)
        take = partial(self.cluster.run, "snapshot", self.cluster.folder / "snapshot")
        self.snapshot_bounds = self.large.bounds_during(take)

    def export(self) -> None:
        file = self.cluster.folder / "export.safetensors"
        self.token = ["--since", self.cluster.json("export", "model", file, *self.token)["token"]]
        self.on_mirror("import", "model", file)

    def run(self, seconds: float) -> None:
        periods: dict[Callable[[], None], float] = {
            self.sample: 2,
            self.jump: seconds / (JUMPS + 1) + 1,
            self.kill_server: 71,
            self.replace_worker: 47,
            self.snapshot: 59,
            self.export: 29,
            self.large.check_export: 97,
        }
        due = dict(periods)
        while min(due.values()) < seconds:
            action = min(due, key=due.__getitem__)
            time.sleep(max(0, due[action] - self.now))
            action()
            self.counts[action.__name__] += 1
            due[action] = max(due[action] + periods[action], self.now)

    def check_ending(self) -> None:
        """Once the stream stops every row expires, and the exports must tell of each."""
        self.drift.stop()
        for name, worker in self.workers.items():
            worker.send_signal(signal.SIGINT)
            assert worker.stdout is not None
            summary = json.load(worker.stdout)
            expect(worker.wait(PATIENCE_SECONDS) == 0, f"{name} ends well")
            self.trial.note(f"{name} learned {summary['examples']:,} rows")
        expect(self.on_mirror("pull", "model", "--all"), "the exports have rows")
        self.trial.wait(lambda: self.model_rows() == 0, "every row to expire")
        self.export()
        expect(not self.on_mirror("pull", "model", "--all"), "the exports delete every row")
        store = ["--dir", str(self.cluster.folder / "restored")]
        run_command("restore", self.cluster.folder / "snapshot", *store)
        expect(run_command("pull", "model", "--all", *store).stdout, "the last snapshot has rows")
        file = self.cluster.folder / "restored.safetensors"
        run_command("export", LARGE, file, "--no-token", *store)
        self.large.check_file(file, self.snapshot_bounds)
        expect(self.large.finish() <= MEMORY_LIMIT, "every server keeps within its memory limit")

    def check_trends(self, seconds: float) -> None:
        for kind, lines in ("memory", self.memory), ("disk", self.disk):
            for name, series in lines.items():
                values = [MB * value for _, value in series]
                self.trial.note(check_level(f"the {kind} of {name}", values))
        for start, end in itertools.pairwise([*self.jumps, seconds]):
            losses = [loss for at, loss in self.loss if start < at < end]
            settled = sum(losses[-10:]) / len(losses[-10:])
            words = f"the loss rises to {max(losses):.2f} and settles at {settled:.2f}"
            self.trial.note(f"after the jump at {start:.0f} s {words}")
            followed = max(losses) > LOSS_WHEN_SURPRISED and settled < LOSS_WHEN_SETTLED
            expect(followed, f"the loss follows the drift, but {words}")

    def trends(self) -> list[Trend]:
        kills = [mark.time - self.began for mark in self.trial.marks if mark.fault]
        return [
            Trend("Resident memory, MB; ticks mark kills", self.memory, kills),
            Trend("Disk, MB", self.disk),
            Trend("Rows of the model, thousands", {"model": self.rows}),
            Trend("Log-loss; ticks mark where all ids change", {"worker-1": self.loss}, self.jumps),
        ]


def run(trial: Trial) -> None:
    if trial.options.seconds < SECONDS_MIN:
        raise Unavailable(f"it needs --seconds {SECONDS_MIN} or more")
    soak = Soak(trial)
    soak.run(trial.options.seconds)
    trial.trends = soak.trends()
    events = ", ".join(f"{count} {name}" for name, count in soak.counts.items())
    trial.note(f"{soak.drift.files * ROWS_A_FILE:,} rows; {events}")
    soak.check_ending()
    soak.check_trends(trial.options.seconds)
