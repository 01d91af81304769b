"""Every server dies under `async` and only one disk is left; the operator revives from it."""

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="async")
    trial.stop_cleanly_and_resume(*cluster.servers)

    trial.kill(*cluster.servers)
    trial.wipe(*cluster.servers[1:])
    trial.restart(*cluster.servers)
    trial.complaint(trial.load, r"arc \d+ is down.*chainring revive")
    trial.wait(
        lambda: sum(each["state"] == "up" for each in cluster.status()["servers"]) == 3,
        "the servers to register",
    )
    trial.problem("chainring revive")

    trial.mark("revive", fault=False)
    expect(len(cluster.json("revive")["revived"]) == 16, "every arc is revived")
    trial.rolled_back()
    expect(len(cluster.status()["rollback"]["arcs"]) == 16, "the status keeps the rollback")
    cluster.run("acknowledge")
    expect(cluster.status()["rollback"] is None, "acknowledging clears it")
