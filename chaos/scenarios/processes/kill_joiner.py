"""SIGKILL of a joiner in the middle of its copy, and then of the server that feeds it."""

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    # At this rate the copy would take minutes.
    cluster = trial.start(servers=3, arcs=1, dim=64, copy_rate="1K")
    _, feeder, joiner = trial.chain()

    def start_copying() -> None:
        trial.restart(joiner)
        trial.wait(lambda: trial.chains()[0]["syncing"], "the copy to start")
        trial.progress()
        expect(trial.chains()[0]["syncing"] == [trial.id_of(joiner)], "the copy is under way")

    trial.kill(joiner)
    trial.progress()
    start_copying()
    trial.kill(joiner)
    trial.progress()
    start_copying()
    trial.kill(feeder)
    trial.removed(feeder)

    # One copy is too few to commit, so the load goes on only once the joiner is in sync.
    trial.configure(copy_rate="200M")
    trial.kill(cluster.manager)
    trial.restart(cluster.manager)
    trial.survive(lambda: trial.restart(feeder))
