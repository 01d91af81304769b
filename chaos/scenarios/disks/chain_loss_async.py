"""Under `async` a clean stop of every server loses nothing; SIGKILL is a reported rollback."""

import signal

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="async")
    trial.kill(*cluster.servers, how=signal.SIGINT)
    trial.load.allow_rollback()
    trial.restart(*cluster.servers)
    trial.healthy()
    trial.progress()

    trial.kill(*cluster.servers)
    trial.restart(*cluster.servers)
    trial.rolled_back()
