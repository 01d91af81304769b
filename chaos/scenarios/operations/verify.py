"""`chainring verify` finds the replicas equal under load, before, during and after a failure."""

from checker import expect
from trial import Trial


def compare(trial: Trial, copies: int) -> None:
    for _ in range(3):
        result = trial.cluster.json("verify")
        expect(result["identical"], f"the replicas agree: {result}")
        expect(result["copies"] == copies, f"it compares {copies} replicas: {result}")
        trial.progress()


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    compare(trial, 3 * 16)
    restart = trial.kill(cluster.servers[0])
    trial.removed(cluster.servers[0])
    compare(trial, 2 * 16)
    trial.survive(restart)
    compare(trial, 3 * 16)
