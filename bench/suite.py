"""The command line of bench/measure."""

from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import signal
import sys
from pathlib import Path

import growth
import speed
import training
from cluster import BINARY, ClusterError
from contestants import BARE_TCP, CLICKS, PS_LITE
from report import Options, note

PARTS = {"memory": growth.memory, "stalls": growth.stalls, "train": training.measure}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        allow_abbrev=False,
        description="Measures Chainring beside its baselines, in interleaved rounds over loopback, "
        "and prints Markdown tables. Run it on a machine that does nothing else.",
        epilog=f"Rows of the speed table: {', '.join(speed.ROWS)}. Those without a durability "
        "have one server, and the others three replicas.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"speed (default), its rows, {', '.join(PARTS)}")
    add("--ps-lite", type=Path, metavar="DIR", help="a checkout of ps-lite that you have built")
    add("--vw", metavar="PROGRAM", help="Vowpal Wabbit, for train")
    add("--rounds", type=int, default=5, metavar="N", help="(5)")
    add("--seconds", type=float, default=2, metavar="N", help="of each turn in a round (2)")
    add("--keys", type=int, action="append", metavar="N", help="table size; memory takes several")
    add("--examples", type=int, default=2_000_000, metavar="N", help="for train (2000000)")
    add("--filters", default="none", metavar="LIST", help="of Chainring in the speed table (none)")
    add("--chart", type=Path, metavar="FILE.svg", help="draw the speed table")
    args = parser.parse_intermixed_args()

    for name in args.names:
        if name not in ["speed", *speed.ROWS, *PARTS]:
            parser.error(f"there is no benchmark '{name}'; --help lists them")
    if not args.names or "speed" in args.names:
        args.names += speed.ROWS
    if min(args.rounds, args.examples, *args.keys or []) < 1 or not 0 < args.seconds < 1e6:
        parser.error("--rounds, --keys and --examples must be positive, and --seconds 0 to 1000000")
    if args.chart and not set(args.names) & set(speed.ROWS):
        parser.error("--chart draws the speed table, so it needs one of its rows")
    if args.chart and not args.chart.parent.is_dir():
        parser.error(f"there is no folder {args.chart.parent} for the chart")
    if args.chart and not importlib.util.find_spec("matplotlib"):
        parser.error("--chart needs matplotlib; use ./dev bench, which installs it")
    if args.vw and not shutil.which(args.vw):
        parser.error(f"--vw: there is no program {args.vw}")
    for program in [Path(BINARY), BARE_TCP, CLICKS, *([PS_LITE] if args.ps_lite else [])]:
        if not program.is_file():
            parser.error(f"there is no {program}; ./dev bench builds it")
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
        ps_lite=args.ps_lite is not None,
        vw=Path(args.vw) if args.vw else None,
    )
    # Unwinding is what ends the processes.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    print(f"{machine()}. Medians of {args.rounds} rounds, with the least and the greatest.")
    try:
        if comparisons := speed.measure(args.names, options):
            if args.filters != "none":
                print(f"Chainring has `--filters {args.filters}`.")
            print(f"\n{speed.describe(comparisons)}", end="", flush=True)
            if args.chart:
                import chart  # It needs matplotlib, which a run without a chart must not.

                chart.draw(comparisons, args.chart)
        for name, part in PARTS.items():
            if name in args.names:
                print(f"\n{part(options)}", end="", flush=True)
    except (ClusterError, OSError) as error:
        note(f"bench: {error}")
        return 1
    except KeyboardInterrupt:
        return 1
    return 0
