"""SIGKILL of the tail of a chain, which then returns."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.start(servers=3, arcs=1)
    trial.survive(trial.kill(trial.chain()[2]))
