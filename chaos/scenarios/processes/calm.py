"""Full load for --seconds with no fault, and no server is removed."""

import time

from checker import expect
from trial import Trial


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, suspicious=True, load=False)
    before = trial.chains()
    for _ in range(2):
        trial.add_load(in_flight=16, batch=2048)
    end = time.monotonic() + trial.options.seconds
    while (left := end - time.monotonic()) > 0:
        trial.progress(dwell=min(left, 10))
        # Any change to a chain's members is a new epoch.
        expect(trial.chains() == before, "no chain changes")
    expect("is down" not in cluster.manager.log.read_text(), "no server is suspected")
