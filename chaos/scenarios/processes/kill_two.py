"""SIGKILL of two servers at once, which leaves some arcs with one copy."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.start(servers=4, arcs=16)
    trial.survive(trial.kill(*trial.chain()[:2]))
