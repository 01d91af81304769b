"""A server hears but is not heard; then it is heard but does not hear."""

from trial import Trial


def run(trial: Trial) -> None:
    trial.use_network()
    cluster = trial.start(servers=3, arcs=16, suspicious=True)
    victim = cluster.servers[0]
    everyone = [cluster.client_host, *(process.host for process in cluster.processes)]
    for label, sources, targets in (
        ("mute", [victim.host], everyone),
        ("deafen", everyone, [victim.host]),
    ):
        mend = trial.cut(f"{label} {victim.folder.name}", sources, targets, both_ways=False)
        trial.removed(victim)
        trial.survive(mend)
