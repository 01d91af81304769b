"""Measures the longest stall after each of --faults kills, freezes and partitions."""

from collections.abc import Callable
from statistics import median

from cluster import Process
from isolation import Unavailable
from trial import Trial, Undo


def spread(stalls: list[float]) -> str:
    return f"median {median(stalls) * 1000:,.0f} ms, maximum {max(stalls) * 1000:,.0f} ms"


def run(trial: Trial) -> None:
    faults: dict[str, Callable[[Process], Undo]] = {"SIGKILL": trial.kill, "freeze": trial.freeze}
    try:
        trial.use_network()
        faults["partition"] = trial.isolate
    except Unavailable as error:
        trial.note(f"skipped partitions: {error}")
    # Each of three servers is head, middle and tail of a third of the arcs.
    cluster = trial.start(servers=3, suspicious=True)

    for name, fault in faults.items():
        failovers, returns = [], []
        for number in range(trial.options.faults):
            undo = fault(cluster.servers[number % 3])
            since = trial.marks[-1].time
            trial.progress(dwell=0.05)
            failovers.append(trial.load.longest_stall(since))

            since = trial.load.latest.time + 1e-6
            undo()
            trial.healthy()
            trial.progress(dwell=0)
            returns.append(trial.load.longest_stall(since))
        trial.note(f"{len(failovers)} x {name}: {spread(failovers)}")
        trial.note(f"  and while the server came back: {spread(returns)}")
