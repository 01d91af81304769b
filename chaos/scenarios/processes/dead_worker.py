"""SIGKILL of one worker of three, and the others go on through their barriers."""

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, delay=2, load=False)
    for rank in range(3):
        trial.add_load(group="job", size=3, rank=rank, barrier_every=10)
    trial.warm_up()
    trial.mark("SIGKILL worker 2", of_worker=True)
    trial.load.kill()
    trial.wait(lambda: len(cluster.status()["workers"]) == 2, "the worker's removal")
    trial.progress()
