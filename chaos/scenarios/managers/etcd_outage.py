"""etcd dies, and later freezes; the load goes on, and no chain changes because of it."""

import signal
import time

from checker import expect
from standby import leader
from trial import Trial, Undo


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, managers=2, arcs=16)

    def outage(label: str, begin: Undo, end: Undo, meanwhile: Undo) -> None:
        old = leader(trial)
        known = len(old.log.read_text())
        trial.mark(label)
        begin()
        trial.wait(lambda: "no longer leads" in old.log.read_text()[known:], "the lease to end")
        trial.progress(1)
        problem = cluster.status()["problems"][0]
        expect(trial.etcd.urls in problem, f"the status names etcd: {problem}")
        meanwhile()
        trial.mark("etcd returns", fault=False)
        end()
        start = time.monotonic()
        leader(trial)
        trial.note(
            f"{label}: a manager took over {time.monotonic() - start:.1f} s after its return"
        )

    def freeze() -> None:
        trial.etcd.send(signal.SIGSTOP)

    def wake() -> None:
        trial.etcd.send(signal.SIGCONT)

    chains = trial.chains()
    outage("kill etcd", trial.etcd.kill, trial.etcd.start, trial.progress)
    trial.healthy()
    outage("freeze etcd", freeze, wake, trial.progress)
    trial.healthy()
    expect(trial.chains() == chains, "no chain has changed")

    def lose_a_server() -> None:
        trial.kill(cluster.servers[0])

    outage("kill etcd and then a server", trial.etcd.kill, trial.etcd.start, lose_a_server)
    trial.survive(lambda: trial.restart(cluster.servers[0]))
