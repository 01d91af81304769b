"""The driver of the ps-lite baseline, linked with ps-lite and with our library in its place."""

from __future__ import annotations

from contextlib import ExitStack

from contestants import PS_LITE, RELINKED, Load, baseline
from report import Findings, Options, Target, interleave, note, ratios, spread, table
from speed import METRICS

WORKLOADS = ("sparse", "embed", "dense", "latency")
RATIO_MIN = 0.9
# ps-lite has only TCP here, while a relinked program on one machine gets shared memory by default.
TRANSPORTS = {"default": "auto", "TCP": "tcp"}


def measure(options: Options) -> Findings:
    lines, targets = [], []
    for workload in WORKLOADS:
        note(f"relinked {workload}: filling the tables")
        load, metric = Load.of(workload, options), METRICS[workload]
        with ExitStack() as stack:
            turns = {
                name: stack.enter_context(baseline(RELINKED, load, transport=transport)).round
                for name, transport in TRANSPORTS.items()
            }
            if options.ps_lite:
                turns["ps-lite"] = stack.enter_context(baseline(PS_LITE, load)).round
            rounds = interleave(turns, options.rounds, warm_up=list(turns))
        figures = {
            name: [each[metric.field] / metric.divisor for each in rounds[name]] for name in rounds
        }
        theirs = figures.get("ps-lite", [])
        for name in rounds:
            ours = figures[name]
            against = [] if name == "ps-lite" else theirs
            # The rate of a request that is made one at a time is the inverse of its time.
            rates = [1 / x if metric.less_is_better else x for x in ratios(ours, against)]
            cpu = [each["client_ns_a_key"] + each["servers_ns_a_key"] for each in rounds[name]]
            who = name if name == "ps-lite" else f"relinked, {name}"
            lines.append([f"{workload}, {metric.unit}", who, *map(spread, (ours, rates, cpu))])
            if name != "ps-lite":
                what = f"{workload}, {who}: rate beside ps-lite's"
                targets.append(Target(what, rates, RATIO_MIN, needs="--ps-lite"))
    header = ["Workload", "Driver", "Figure", "Rate beside ps-lite's", "CPU ns a key"]
    return Findings(table(header, lines), targets)
