"""SIGKILL of every server, then of the manager too, under `log`: nothing is lost."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="log")
    trial.kill(*cluster.servers)
    # Members that are whole need not wait for the last.
    trial.restart(*cluster.servers[1:])
    trial.survive(lambda: trial.restart(cluster.servers[0]))

    trial.kill(*cluster.processes)
    trial.restart(*cluster.servers)
    trial.restart(cluster.manager)
