"""Copies of a server's folder and of the manager's start beside the original, and in its place."""

from checker import expect
from copies import Copy
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    server, manager = cluster.servers[0], cluster.manager
    for original in (server, manager):
        Copy(trial, original).start_beside()

    old_manager, backup = Copy(trial, manager), Copy(trial, server)
    trial.survive(trial.kill(server))
    expect(not backup.start_in_place(), "a backup from before the last start is refused")

    snapshot = Copy(trial, server)
    trial.progress(dwell=0.5)
    expect(not snapshot.start_in_place(of_everything=True), "a snapshot revives nothing")

    snapshot = Copy(trial, server)
    trial.progress()
    expect(snapshot.start_in_place(), "a snapshot may join chains that are up")
    expect(not old_manager.start_in_place(), "an old copy of the manager halts")
    expect(cluster.status()["rollback"] is None, "there is no rollback")
