"""A worker freezes: the others name it and go on, and it is fenced when it wakes."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, delay=2, load=False)
    # The first group is held up by the delay; the second reaches a barrier before that can happen.
    for group, barrier_every in (("pulls", 0), ("barriers", 1)):
        waiter = trial.add_load(group=group, size=2, rank=0, barrier_every=barrier_every)
        victim = trial.add_load(
            group=group, size=2, rank=1, barrier_every=barrier_every, session_timeout=4
        )
        trial.warm_up()

        trial.mark("freeze worker 1", of_worker=True)
        waiter.complaints.clear()
        victim.freeze()
        trial.complaint(waiter, rf"(worker|rank) 1 \(.*:{victim.child.pid}\)")
        trial.wait(lambda: len(cluster.status()["workers"]) == 1, "the worker's removal")
        trial.progress()

        trial.mark("wake worker 1", fault=False)
        victim.wake()
        victim.expect_session_end("session timed out")
        trial.progress()
        waiter.stop()
