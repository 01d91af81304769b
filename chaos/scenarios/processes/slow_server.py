"""One server of four runs a fiftieth of the time; it is named, replaced, and later taken back."""

import signal
import time

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=4, arcs=16)
    victim = cluster.servers[0]
    number = trial.id_of(victim)

    def stutters_out_of_its_chains() -> bool:
        victim.send(signal.SIGSTOP)
        time.sleep(0.9)
        victim.send(signal.SIGCONT)
        return not cluster.status_of(victim)["arcs_held"]

    trial.mark(f"slow {victim.folder.name}")
    trial.wait(stutters_out_of_its_chains, "it to leave its chains")
    expect(cluster.status_of(victim)["slow"], "the status marks it")
    trial.problem(f"server {number}: slow")
    trial.wait(lambda: cluster.status_of(victim)["arcs_held"], "it to be taken back")
