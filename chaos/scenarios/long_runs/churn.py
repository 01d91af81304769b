"""Ten million one-key requests and ten thousand joins leave every process's memory level."""

import subprocess
from pathlib import Path

from checker import expect
from cluster import BINARY, PATIENCE_SECONDS, read_line
from trial import Trial
from usage import check_level, resident_bytes

CHURN = Path(BINARY).with_name("chainring_churn")


def churn(trial: Trial, what: str, count: int, pushes: int) -> None:
    cluster = trial.cluster
    command = [*cluster.client_host.prefix, str(CHURN), cluster.address, what, str(count)]
    child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    trial.cleanup.enter_context(child)
    trial.cleanup.callback(child.kill)
    assert child.stdin is not None
    pids = {"the worker": child.pid} | {each.folder.name: each.pid for each in cluster.processes}
    samples: dict[str, list[float]] = {name: [] for name in pids}
    for _ in range(10):
        expect(read_line(child.stdout), f"the {what} go on")
        for name, pid in pids.items():
            samples[name].append(resident_bytes(pid))
        child.stdin.write(b"\n")
    expect(child.wait(PATIENCE_SECONDS) == 0, f"the {what} succeed")
    total = sum(row[0] for row in cluster.pull_all(what).values())
    expect(total == pushes, f"{pushes} pushes are applied, not {total}")
    for name, series in samples.items():
        trial.note(f"{count:,} {what}: {check_level(name, series)}")


def run(trial: Trial) -> None:
    trial.start(load=False)
    churn(trial, "requests", 10_000_000, pushes=5_000_000)
    churn(trial, "joins", 10_000, pushes=10_000)
    trial.add_load()
    trial.warm_up()
