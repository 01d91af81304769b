"""What the scenarios with etcd share."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable
from functools import partial

from cluster import Process, run
from trial import Trial, Undo


def leader(trial: Trial, but: Process | None = None) -> Process:
    """Waits for a manager, other than `but`, to lead and to answer."""
    found: list[Process] = []

    def leads() -> bool:
        address = trial.etcd.leader()
        found[:] = [m for m in trial.cluster.managers if m.address == address and m is not but]
        if not found:
            return False
        status = run("--manager", address, "--timeout", 1, "status", check=False).stdout
        return bool(status) and "no manager leads" not in status

    trial.wait(leads, "a manager to lead")
    return found[0]


def replace_leader(trial: Trial, old: Process, fault: Callable[[Process], Undo], when: str) -> Undo:
    """Does the fault, and notes how long it takes until a standby leads and the load goes on."""
    start = time.monotonic()
    undo = fault(old)
    leader(trial, but=old)
    leads = time.monotonic() - start
    trial.progress(0)
    goes_on = time.monotonic() - start
    trial.note(f"{when}: a standby took over in {leads:.1f} s; the load ran by {goes_on:.1f} s")
    return undo


def lose_leaders_in_failovers(trial: Trial, fault: Callable[[Process], Undo]) -> None:
    cluster = trial.start(servers=4, managers=2, arcs=16, dim=16, suspicious=True)

    # With etcd held still, the leader cannot finish what it begins about the dead server.
    first = leader(trial)
    known = len(first.log.read_text())
    trial.etcd.send(signal.SIGSTOP)
    restart = trial.kill(cluster.servers[0])
    trial.wait(
        lambda: any(words in first.log.read_text()[known:] for words in ("is down", "its lease")),
        "the leader to notice",
    )

    def fault_while_writing(victim: Process) -> Undo:
        undo = fault(victim)
        trial.etcd.send(signal.SIGCONT)
        return undo

    undo = replace_leader(trial, first, fault_while_writing, "while storing a server's death")
    undo()
    trial.survive(restart)

    # The next leader copies so slowly that it is sure to be interrupted, and its standby does not.
    second = leader(trial)
    (standby,) = set(cluster.managers) - {second}
    trial.configure(copy_rate="1K")
    trial.kill(standby)()
    restart = replace_leader(trial, second, partial(trial.kill, how=signal.SIGTERM), "on SIGTERM")
    trial.configure(copy_rate="200M")
    restart()
    restart = trial.kill(cluster.servers[1])
    trial.wait(lambda: any(chain["syncing"] for chain in trial.chains()), "the copies to begin")
    undo = replace_leader(trial, standby, fault, "while its arcs were rebuilt")
    undo()
    trial.survive(restart)
