"""The Python package beside the C++ SDK, each in a process of its own, on one cluster."""

from __future__ import annotations

from contestants import DEFAULT, UNREPLICATED, Figures, Load, Setup, chainring, python
from report import Findings, Options, Target, interleave, note, ratios, spread, table

TIMES_ONE_TABLE_MAX = 1.5


def compare(workload: str, setup: Setup, options: Options) -> dict[str, list[Figures]]:
    note(f"{workload}, from Python and C++: filling the tables")
    load = Load.of(workload, options)
    with (
        setup.cluster(options) as cluster,
        chainring(setup, cluster, load) as native,
        python(setup, cluster, load) as package,
    ):
        turns = {"Python": package.round, "C++": native.round}
        rounds = interleave(turns, options.rounds, warm_up=turns)
        note("  checking the values")
    return rounds


def millions(rounds: list[Figures]) -> list[float]:
    return [each["keys_per_second"] / 1e6 for each in rounds]


def shares(options: Options) -> Findings:
    rows = []
    for workload in "sparse", "embed":
        rounds = compare(workload, UNREPLICATED, options)
        cpp, package = millions(rounds["C++"]), millions(rounds["Python"])
        rows.append([f"{workload}, M keys/s", *map(spread, (cpp, package, ratios(package, cpp)))])
    return Findings(table(["Workload", "C++", "Python", "Python's share"], rows))


def tables(options: Options) -> Findings:
    rounds = compare("tables", DEFAULT, options)
    times = {name: [each["times_one_table"] for each in rounds[name]] for name in rounds}
    rows = [
        [
            name,
            spread(millions(figures)),
            spread(millions([each["one_table"] for each in figures])),
            spread(times[name]),
        ]
        for name, figures in rounds.items()
    ]
    header = [f"tables, {DEFAULT}", "26 tables, M keys/s", "One table", "Times one table's step"]
    what = f"tables from Python, {DEFAULT}: times one table's step"
    target = Target(what, times["Python"], TIMES_ONE_TABLE_MAX, at_most=True)
    return Findings(table(header, rows), [target])
