"""A table of twice the servers' memory limit goes through a SIGKILL and a join."""

from large_table import MIB, LargeTable
from trial import Trial

LIMIT = 128 * MIB


def run(trial: Trial) -> None:
    cluster = trial.start(servers=2, arcs=8, memory_limit=LIMIT)
    large = LargeTable(trial, 2 * LIMIT, rate=20)
    large.await_filled()

    trial.survive(trial.kill(cluster.servers[0]))
    joiner = trial.join()
    trial.wait(lambda: trial.healthy() and cluster.status_of(joiner)["arcs_held"], "its arcs")
    trial.progress()
    large.check_export()
    large.finish()
