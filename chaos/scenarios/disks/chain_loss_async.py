"""Under `async` a clean stop of every server loses nothing; SIGKILL is a reported rollback."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="async")
    trial.stop_cleanly_and_resume(*cluster.servers)

    trial.kill(*cluster.servers)
    trial.restart(*cluster.servers)
    trial.rolled_back()
