"""Every server dies under `log` and returns as if rebooted: a rollback is reported."""

from isolation import another_boot
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="log")
    boot = another_boot(trial.cleanup, cluster.folder)
    restart = trial.kill(*cluster.servers)
    for server in cluster.servers:
        server.host = boot.enter(server.host)
    # The servers cannot know that the page cache outlived this reboot, but the check does, and so
    # still asks for every acknowledged update.
    restart()
    trial.rolled_back()
