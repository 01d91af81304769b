"""A head freezes, is removed, and wakes still believing that it leads."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.start(servers=3, arcs=16, suspicious=True)
    head = trial.chain()[0]
    wake = trial.freeze(head)
    trial.removed(head)
    trial.survive(wake)
