"""A server returns with an empty disk, and is filled again."""

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    victim = cluster.servers[0]
    restart = trial.kill(victim)
    trial.wipe(victim)
    trial.survive(restart)
    expect(cluster.status_of(victim)["arcs_held"] == 16, "it holds every arc again")
