"""A server is lost for good, and its replicas are rebuilt on others at a limited rate."""

import time

from checker import expect
from trial import Trial

DIM = 64
RATE = 256 * 1024


def run(trial: Trial) -> None:
    cluster = trial.start(servers=4, arcs=8, dim=DIM, copy_rate=RATE, rebuild_after=0)
    victim = cluster.servers[0]
    share = cluster.status_of(victim)["arcs_held"] / 8
    to_copy = share * cluster.status()["tables"][0]["rows"] * DIM * 4
    start = time.monotonic()
    trial.kill(victim)
    trial.progress()
    trial.healthy()

    # Three servers feed the copies. Each may go a page over, and a slow machine only adds time.
    least = (to_copy - 3 * 2 * 256 * 1024) / (3 * RATE)
    took = time.monotonic() - start
    trial.note(f"copied {to_copy / 1e6:.1f} MB in {took:.1f} s; the limit allows {least:.1f} s")
    expect(took >= least, "the copies keep to --copy-rate")
