"""Each server in turn gets SIGTERM and is started again, and no request fails."""

import signal

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    for server in cluster.servers:
        handed_over = f"server {trial.id_of(server)} may stop"
        restart = trial.kill(server, how=signal.SIGTERM)
        expect(handed_over in cluster.manager.log.read_text(), "it hands its arcs over first")
        trial.survive(restart)
