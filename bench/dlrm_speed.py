"""A step of TorchRec's DLRM on Chainring's tables, beside one on TorchRec's fused local tables."""

from __future__ import annotations

import os
from pathlib import Path

from cluster import Arg
from contestants import DEFAULT, PYTHON_PACKAGES, client_of, on_cue
from report import Findings, Options, Target, interleave, note, ratios, spread, table

PYTHON = os.environ.get("CHAINRING_TORCHREC_PYTHON")
TIMES_LOCAL_MAX = 1.5


def measure(options: Options) -> Findings:
    assert PYTHON
    command: list[Arg] = [PYTHON, "-B", Path(__file__).with_name("dlrm_client.py")]
    command += ["--seconds", str(options.seconds)]
    command += ["--keys", options.keys[0]] if options.keys else []
    env = {"PYTHONPATH": str(PYTHON_PACKAGES)}
    note("dlrm: filling the tables")
    with (
        DEFAULT.cluster(options) as cluster,
        client_of(DEFAULT, cluster, [*command, "--manager", cluster.address], env) as ours,
        on_cue(command, env) as fused,
    ):
        turns = {"Chainring": ours.round, "fused": fused.round}
        rounds = interleave(turns, options.rounds, warm_up=turns)

    def milliseconds(contestant: str, network: str, loop: str) -> list[float]:
        return [1000 * each[network][loop] for each in rounds[contestant]]

    rows, targets = [], []
    for network in rounds["fused"][0]:
        local = milliseconds("fused", network, "plain")
        for loop in rounds["Chainring"][0][network]:
            times = milliseconds("Chainring", network, loop)
            what = f"{network} networks" + (", `look_ahead`" if loop == "look_ahead" else "")
            rows.append([what, *map(spread, (times, local, ratios(times, local)))])
            what = f"dlrm, {what}: times the fused local tables' step"
            targets.append(Target(what, ratios(times, local), TIMES_LOCAL_MAX, at_most=True))
    header = [f"dlrm, {DEFAULT}", "Chainring, ms a step", "Fused local tables", "Times as long"]
    return Findings(table(header, rows), targets)
