"""The command line of bench/measure."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import signal
import sys
from functools import partial
from pathlib import Path

import cold_rows
import cpu
import dlrm_speed
import growth
import python_speed
import relinked
import serving
import speed
import training
from cluster import BINARY, ClusterError
from contestants import BARE_TCP, CLICKS, COLD, PS_LITE, PYTHON_PACKAGES, RELINKED
from report import Options, describe_targets, note

PARTS = {
    "tables": python_speed.tables,
    "train": training.measure,
    "growth": growth.growth,
    "python": python_speed.shares,
    "relinked": relinked.measure,
    "dlrm": dlrm_speed.measure,
    "memory": growth.memory,
    "stalls": growth.stalls,
    "serve": serving.measure,
}
GROUPS = {
    "targets": [*speed.USUAL_ROWS, "tables", "train", "growth"],
    "speed": list(speed.ROWS),
    "cold": list(cold_rows.PARTS),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        allow_abbrev=False,
        description="Measures Chainring beside its baselines, in interleaved rounds over loopback, "
        "and prints Markdown tables. Run it on a machine that does nothing else.",
        epilog=f"Rows of the speed table: {', '.join(speed.ROWS)}. A bare workload has one "
        "unwritten server over TCP, and -shared the same over shared memory. The others have three "
        "replicas over TCP; -roles has one arc, to tell the CPU time of a head from a follower's. "
        f"targets is {', '.join(GROUPS['targets'])}. cold is {', '.join(GROUPS['cold'])}; "
        "it needs about 40 times --memory-limit of disk, and cold-fits needs --older.",
    )
    add = parser.add_argument
    names = f"targets (default), speed or cold, a part of those, {', '.join(PARTS)}"
    add("names", nargs="*", metavar="NAME", help=names)
    add("--ps-lite", type=Path, metavar="DIR", help="a checkout of ps-lite that you have built")
    add("--floor", metavar="PROGRAM", help="a floor that you have built; see docs/performance.md")
    add("--vw", metavar="PROGRAM", help="Vowpal Wabbit, for train")
    add("--older", metavar="PROGRAM", help="another chainring program, as one more contestant")
    add("--rounds", type=int, default=3, metavar="N", help="(3)")
    add("--seconds", type=float, default=1, metavar="N", help="of each turn in a round (1)")
    add("--threads", type=int, metavar="N", help="of each server (its share of the cores)")
    add("--memory-limit", type=int, default=128, metavar="MIB", help="for cold (128)")
    add("--keys", type=int, action="append", metavar="N", help="table size; memory takes several")
    add("--examples", type=int, default=2_000_000, metavar="N", help="for train (2000000)")
    add("--filters", default="none", metavar="LIST", help="of Chainring in the speed table (none)")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed table")
    args = parser.parse_intermixed_args()

    for name in args.names:
        if name not in [*GROUPS, *speed.ROWS, *PARTS, *cold_rows.PARTS]:
            parser.error(f"there is no benchmark '{name}'; --help lists them")
    args.names = [each for name in args.names or ["targets"] for each in GROUPS.get(name, [name])]
    counts = [args.rounds, args.examples, args.threads, *(args.keys or [])]
    if any(count is not None and count < 1 for count in counts) or not 0 < args.seconds < 1e6:
        parser.error(
            "--rounds, --keys, --examples and --threads must be positive, "
            "and --seconds 0 to 1000000"
        )
    if args.memory_limit < 48:
        parser.error("--memory-limit must be at least 48, in MiB")
    if args.floor and args.keys:
        parser.error("the floor's tables have the usual sizes, so --floor rules out --keys")
    if args.chart and not set(args.names) & set(speed.ROWS):
        parser.error("--chart draws the speed table, so it needs one of its rows")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    if args.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib; use ./dev bench, which installs it")
    if "dlrm" in args.names and not dlrm_speed.PYTHON:
        parser.error("dlrm needs TorchRec; use ./dev bench, which installs it")
    for flag in "floor", "vw", "older":
        if given := getattr(args, flag):
            if not (found := shutil.which(given)):
                parser.error(f"--{flag}: there is no program {given}")
            setattr(args, flag, Path(found).absolute())
    needed = [Path(BINARY), *([PS_LITE] if args.ps_lite else [])]
    needed += [BARE_TCP] if set(args.names) & set(speed.ROWS) else []
    needed += [RELINKED] if "relinked" in args.names else []
    needed += [COLD] if set(args.names) & set(cold_rows.PARTS) else []
    needed += [serving.REDIS_CLIENT] if "serve" in args.names else []
    needed += [CLICKS] if "train" in args.names else []
    if {"tables", "python", "dlrm"} & set(args.names):
        needed.append(PYTHON_PACKAGES / "chainring")
    for path in needed:
        if not path.exists():
            parser.error(f"there is no {path}; ./dev bench builds it")
    return args


def machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    system = os.uname()
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else system.machine}, "
        f"{memory / 2**30:.0f} GiB, {system.sysname} {system.release}"
    )


def main() -> int:
    args = parse()
    options = Options(
        rounds=args.rounds,
        seconds=args.seconds,
        keys=args.keys or [],
        examples=args.examples,
        filters=args.filters,
        threads=args.threads,
        memory_limit=args.memory_limit << 20,
        ps_lite=args.ps_lite is not None,
        floor=args.floor or None,
        older=args.older or None,
        vw=args.vw or None,
    )
    # Unwinding is what ends the processes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    print(f"{machine()}. Medians of {args.rounds} rounds, with the least and the greatest.")
    try:
        comparisons = speed.measure(args.names, options)
        targets = speed.targets(comparisons)
        if comparisons:
            if args.filters != "none":
                print(f"Chainring has `--filters {args.filters}`.")
            print(f"\n{speed.describe(comparisons)}", end="", flush=True)
            if costs := cpu.describe(comparisons):
                print(f"\n{costs}", end="", flush=True)
            if args.chart:
                import chart  # It needs matplotlib, which a run without a chart must not.

                chart.draw(comparisons, args.chart)
        parts = [part for name, part in PARTS.items() if name in args.names]
        if set(args.names) & set(cold_rows.PARTS):
            parts.append(partial(cold_rows.measure, args.names))
        for part in parts:
            findings = part(options)
            targets += findings.targets
            print(f"\n{findings.markdown}", end="", flush=True)
        if targets:
            print(f"\n{describe_targets(targets)}", end="")
    except (ClusterError, OSError) as error:
        note(f"bench: {error}")
        return 1
    except KeyboardInterrupt:
        return 1
    return 0
