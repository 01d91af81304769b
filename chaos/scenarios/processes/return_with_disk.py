"""A server stays away until it is replaced, returns with its disk, and is used again."""

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=4, arcs=32, rebuild_after=0)
    victim = cluster.servers[0]
    before = cluster.status_of(victim)
    restart = trial.kill(victim)
    trial.healthy()
    trial.survive(restart)
    after = cluster.status_of(victim)
    expect(after["id"] == before["id"], "it is known again")
    expect(after["arcs_held"] == before["arcs_held"], "it holds its share again")
