"""A server is cut off from everyone; then so is a head together with the load."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.use_network()
    cluster = trial.start(servers=3, arcs=16, suspicious=True)
    head = trial.chain()[0]
    mend = trial.isolate(head)
    trial.removed(head)
    trial.survive(mend)

    # The load goes on sending to a deposed head, which must acknowledge nothing.
    head = trial.chain()[0]
    majority = [process.host for process in cluster.processes if process is not head]
    logged = len(cluster.manager.log.read_text())
    removal = f"server {trial.id_of(head)} is removed"
    mend = trial.cut("split in two", [head.host, cluster.client_host], majority)
    # `status` runs beside the load, and so cannot reach the manager.
    trial.wait(lambda: removal in cluster.manager.log.read_text()[logged:], "its removal")
    trial.complaint(trial.load, "timed out")
    mend()
