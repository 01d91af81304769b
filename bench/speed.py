"""Throughput and latency, beside ps-lite and either the floor or bare TCP."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial

from contestants import (
    BARE_TCP,
    PS_LITE,
    SYNCED,
    UNREPLICATED,
    Figures,
    Floor,
    Load,
    Setup,
    baseline,
    chainring,
)
from report import Options, Target, interleave, note, ratios, spread, table

PS_LITE_NAME, BARE_TCP_NAME = "ps-lite", "bare TCP"
Name = Setup | Floor | str


@dataclass(frozen=True)
class Metric:
    field: str
    divisor: float
    unit: str
    less_is_better: bool = False


METRICS = {
    "sparse": Metric("keys_per_second", 1e6, "M keys/s"),
    "embed": Metric("keys_per_second", 1e6, "M rows/s"),
    "dense": Metric("bytes_per_second", 1e9, "GB/s"),
    "latency": Metric("p50_us", 1, "µs at p50", less_is_better=True),
    "sketch": Metric("keys_per_second", 1e6, "M inserts/s"),
}


@dataclass(frozen=True)
class Row:
    """`floor` and `ps_lite` are the targets for the ratios to those baselines."""

    workload: str
    setup: Setup
    floor: float | None = None
    ps_lite: float | None = None


UNWRITTEN = replace(UNREPLICATED, servers=3)
SHARED = replace(UNREPLICATED, transport="auto")
ONE_ARC = replace(SYNCED, one_arc=True)

# The rows of a run that names none. Each workload has the default durability first.
USUAL_ROWS = {
    "sparse-fsync": Row("sparse", SYNCED, floor=0.6),
    "sparse-unwritten": Row("sparse", UNWRITTEN, floor=0.7),
    "sparse": Row("sparse", UNREPLICATED, floor=0.75, ps_lite=1.6),
    "sparse-roles": Row("sparse", ONE_ARC),
    "embed-fsync": Row("embed", SYNCED, floor=0.6),
    "embed-unwritten": Row("embed", UNWRITTEN, floor=0.7),
    "embed-shared": Row("embed", SHARED, floor=0.75, ps_lite=1.0),
    "embed-roles": Row("embed", ONE_ARC),
    "dense-fsync": Row("dense", SYNCED),
    "dense-shared": Row("dense", SHARED, ps_lite=1.3),
    "latency-fsync": Row("latency", SYNCED),
    "latency": Row("latency", UNREPLICATED, ps_lite=1 / 3),
}
ROWS = (
    USUAL_ROWS
    | {
        f"{workload}-{durability}": Row(workload, Setup(3, durability))
        for workload in ("sparse", "embed", "dense")
        for durability in ("log", "async")
    }
    | {workload: Row(workload, UNREPLICATED) for workload in ("embed", "dense", "sketch")}
)


@dataclass(frozen=True)
class Comparison:
    """The rows of one workload, and the rounds of all who took part."""

    workload: str
    rows: Sequence[Row]
    rounds: dict[Name, list[Figures]]

    def series(self, name: Name | None) -> list[float]:
        """A figure for each round; none for a contestant that did not run."""
        metric = METRICS[self.workload]
        rounds = self.rounds.get(name, []) if name else []
        return [figures[metric.field] / metric.divisor for figures in rounds]

    def floor(self, setup: Setup) -> list[float]:
        return self.series(Floor.of(self.workload, setup))


def compare(workload: str, rows: Sequence[Row], options: Options) -> Comparison:
    note(f"{workload}: filling the tables")
    load = Load.of(workload, options)
    turns: dict[Name, Callable[[], Figures]] = {}
    with ExitStack() as stack:
        for row in rows:
            for setup in row.setup.versions(options):
                cluster = stack.enter_context(setup.cluster(options))
                contestant = chainring(setup, cluster, load, "--filters", options.filters)
                turns[setup] = stack.enter_context(contestant).round
            # Next to its row, since the machine's speed drifts.
            if options.floor and (floor := Floor.of(workload, row.setup)):
                turns[floor] = partial(floor.round, options.floor, options.seconds)
        if workload != "sketch":
            if options.ps_lite:
                turns[PS_LITE_NAME] = stack.enter_context(baseline(PS_LITE, load)).round
            if not options.floor:
                turns[BARE_TCP_NAME] = stack.enter_context(baseline(BARE_TCP, load)).round
        cold: list[Name] = [name for name in turns if not isinstance(name, Floor)]
        rounds = interleave(turns, options.rounds, warm_up=cold)
        note("  checking the values")
    return Comparison(workload, rows, rounds)


def measure(names: Sequence[str], options: Options) -> list[Comparison]:
    """Runs one workload at a time, so that only its processes are alive."""
    chosen = [row for name, row in ROWS.items() if name in names]
    return [
        compare(workload, rows, options)
        for workload in METRICS
        if (rows := [row for row in chosen if row.workload == workload])
    ]


def describe(comparisons: Sequence[Comparison]) -> str:
    lines = []
    for each in comparisons:
        ps_lite, bare_tcp = each.series(PS_LITE_NAME), each.series(BARE_TCP_NAME)
        for row in each.rows:
            ours = each.series(row.setup)
            cells = [ours]
            for theirs in (
                each.floor(row.setup),
                ps_lite,
                each.series(replace(row.setup, older=True)),
            ):
                cells += [theirs, ratios(ours, theirs)]
            workload = f"{each.workload}, {METRICS[each.workload].unit}"
            lines.append([workload, str(row.setup), *map(spread, [*cells, bare_tcp])])
    baselines = ["Floor", "Ratio to it", "ps-lite", "Ratio to it", "Older", "Ratio to it"]
    return table(["Workload", "Set-up", "Chainring", *baselines, "Bare TCP"], lines)


def targets(comparisons: Sequence[Comparison]) -> list[Target]:
    return [
        Target(
            f"{each.workload}, {row.setup}: ratio to {name}",
            ratios(each.series(row.setup), theirs),
            bound,
            at_most=METRICS[each.workload].less_is_better,
            needs=flag,
        )
        for each in comparisons
        for row in each.rows
        for name, flag, theirs, bound in (
            ("the floor", "--floor", each.floor(row.setup), row.floor),
            ("ps-lite", "--ps-lite", each.series(PS_LITE_NAME), row.ps_lite),
        )
        if bound is not None
    ]
