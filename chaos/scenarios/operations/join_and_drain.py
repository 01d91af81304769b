"""Two servers join and two are drained, and the arcs stay evenly spread."""

import signal
from typing import Any

from checker import expect
from trial import Trial


def expect_balance(status: dict[str, Any]) -> None:
    for count in ("arcs_led", "arcs_held"):
        counts = [server[count] for server in status["servers"] if server["state"] == "up"]
        mean = sum(counts) / len(counts)
        expect(max(counts) <= 1.15 * mean, f"{count} is within 1.15 times the mean: {counts}")


def replicas(status: dict[str, Any]) -> set[tuple[int, int]]:
    return {(arc, at) for arc, chain in enumerate(status["chains"]) for at in chain["in_sync"]}


def run(trial: Trial) -> None:
    cluster = trial.start(servers=4, arcs=64)
    for _ in range(2):
        before = replicas(cluster.status())
        trial.join()
        status = trial.healthy()
        expect_balance(status)
        moved, share = len(replicas(status) - before), len(before) / len(cluster.servers)
        trial.note(f"a join moved {moved} replicas, for a share of {share:.1f}")
        expect(share - 1 <= moved <= 1.15 * share, "a join moves about the joiner's share")
        trial.progress()

    for server in cluster.servers[:2]:
        trial.drain(server)
        expect(cluster.status_of(server)["arcs_held"] == 0, "a drained server holds nothing")
        trial.kill(server, how=signal.SIGTERM)
        expect_balance(trial.healthy())
        trial.progress()
