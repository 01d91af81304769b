"""One link breaks: between two servers, to the manager, and to the load."""

import re

from trial import Trial


def run(trial: Trial) -> None:
    trial.use_network()
    cluster = trial.start(servers=3, arcs=16, suspicious=True)
    one, another, _ = cluster.servers

    # The manager still hears both, and has only their word for it.
    trial.survive(trial.cut("cut two servers apart", [one.host], [another.host]))

    mend = trial.cut("cut from the manager", [one.host], [cluster.manager.host])
    trial.removed(one)
    trial.survive(mend)

    # The cluster is whole, so nobody is removed. The load waits, and says for whom.
    trial.load.complaints.clear()
    mend = trial.cut("cut from the load", [one.host], [cluster.client_host])
    trial.complaint(trial.load, re.escape(one.address))
    mend()
