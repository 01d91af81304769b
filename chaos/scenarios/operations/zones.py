"""The replicas of each arc are in three zones, and a whole zone is lost."""

from checker import expect
from trial import Trial


def expect_spread(trial: Trial) -> None:
    status = trial.healthy()
    zone_of = {server["id"]: server["zone"] for server in status["servers"]}
    for arc, chain in enumerate(status["chains"]):
        zones = sorted(zone_of[member] for member in chain["in_sync"])
        expect(zones == ["a", "b", "c"], f"arc {arc} is in every zone, and not in {zones}")


def run(trial: Trial) -> None:
    cluster = trial.start(servers=6, arcs=32, zones="aabbcc")
    expect_spread(trial)
    trial.survive(trial.kill(*cluster.servers[:2]))
    expect_spread(trial)
