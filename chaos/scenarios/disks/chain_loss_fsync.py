"""Every server dies under `fsync` and returns as if rebooted: nothing is lost."""

from isolation import Unavailable, another_boot
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16, durability="fsync")
    restart = trial.kill(*cluster.servers)
    try:
        boot = another_boot(trial.cleanup, cluster.folder)
        for server in cluster.servers:
            server.host = boot.enter(server.host)
    except Unavailable as error:
        trial.note(f"skipped the reboot: {error}")
    restart()
