"""The manager dies and the load goes on; a server dies too, and failover waits for it."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    trial.survive(trial.kill(cluster.manager))

    restart_manager = trial.kill(cluster.manager)
    restart_server = trial.kill(cluster.servers[0])
    trial.complaint(trial.load, "timed out")
    restart_manager()
    trial.survive(restart_server)
