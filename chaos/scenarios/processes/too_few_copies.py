"""Two of three servers die: calls fail at their deadline, naming the arc and the servers."""

import re

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    _, one, another = cluster.servers
    trial.kill(one, another)
    error = trial.complaint(trial.load, r"arc \d+ has 1 of the 2 copies")
    for server in (one, another):
        expect(re.search(rf"server \d+ at {server.address}", error), "it names both servers")
    trial.problem("fewer copies than --min-copies")

    # A deadline fails the wait, not the push, and either server is enough.
    trial.restart(one)
    trial.survive(lambda: trial.restart(another))
