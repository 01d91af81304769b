"""The manager's folder is lost, and later replaced by an old backup; --recover mends both."""

import shutil

from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    manager, backup = cluster.manager, cluster.folder / "backup"

    def recover() -> None:
        trial.restart(manager, flags=["--recover"])

    trial.kill(manager)
    shutil.move(manager.folder, backup)
    trial.survive(recover)
    # This needs the recovered manager, and puts the backup out of date.
    trial.survive(trial.kill(cluster.servers[0]))

    trial.kill(manager)
    trial.wipe(manager)
    shutil.move(backup, manager.folder)
    trial.restart(manager)
    trial.expect_exit(manager, "--recover")
    trial.survive(recover)
    trial.survive(trial.kill(cluster.servers[1]))
