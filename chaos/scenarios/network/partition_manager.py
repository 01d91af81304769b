"""The manager is cut off from everyone, and the load goes on without it."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.use_network()
    cluster = trial.start(servers=3, arcs=16, suspicious=True)
    mend = trial.isolate(cluster.manager)
    trial.wait(lambda: "is down" in cluster.manager.log.read_text(), "it to miss its servers")
    trial.survive(mend)
