"""The command line of chaos/run."""

from __future__ import annotations

import argparse
import importlib
import importlib.util
import os
import pkgutil
import signal
import subprocess
import time
from pathlib import Path

import scenarios
from checker import Violation
from cluster import BINARY, ClusterError
from isolation import Unavailable
from load import LOAD_BINARY
from trial import Options, Trial

MODULES = {
    module.name.rpartition(".")[2]: module.name
    for module in pkgutil.walk_packages(scenarios.__path__, "scenarios.")
    if not module.ispkg
}
ALL = sorted(MODULES)
KILLS = [name for name in ALL if name.startswith("kill_")]
QUICK = ["kill_head", "kill_two", "frozen_server", "manager_restart", "chain_loss_log"]
QUICK += ["copied_folders", "revive", "large_frames", "cold_rows"]
BOTH = ["tcp", "shared"]
# These are meant for a machine that does nothing else, and run only when named.
MEASUREMENTS = ["calm", "churn", "soak", "stalls"]


def summary_of(name: str) -> str:
    return (importlib.import_module(MODULES[name]).__doc__ or "").splitlines()[0]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="chaos/run",
        description="Injects faults into real processes under load, and checks every key.",
        epilog="The program is CHAINRING_BINARY, else build/release/chainring; chainring_load "
        "is beside it. Exit status: 0 passed or skipped, 1 failed, 2 bad usage.",
    )
    add = parser.add_argument
    add("names", nargs="*", metavar="SCENARIO", help=f"all but {', '.join(MEASUREMENTS)}")
    add("--quick", action="store_true", help="a few short ones, which take turns at the transports")
    add("--list", action="store_true", help="say what each scenario does")
    add(
        "--transport",
        choices=[*BOTH, "verbs"],
        help="shared is shared memory; verbs listens on RDMA_ADDR (tcp, and then shared)",
    )
    add("--picture", type=Path, metavar="FILE.svg", help="draw throughput, with the faults marked")
    add("--seed", type=int, default=0, metavar="N", help="of the load and of `random` (0)")
    add("--seconds", type=float, default=30, metavar="N", help="of `random`, `calm`, `soak` (30)")
    add("--faults", type=int, default=50, metavar="N", help="of each kind in `stalls` (50)")
    args = parser.parse_args()
    if args.list:
        return args
    for name in args.names:
        if name not in ALL:
            parser.error(f"there is no scenario '{name}'; --list shows them")
    if args.quick and args.names:
        parser.error("give --quick or the names of scenarios, not both")
    if not 0 <= args.seed < 2**63 or not 0 < args.seconds < float("inf") or args.faults < 1:
        parser.error("--seconds and --faults must be positive, and --seed from 0 to 2^63 - 1")
    if args.picture and not args.picture.parent.is_dir():
        parser.error(f"there is no folder {args.picture.parent} for the picture")
    if args.picture and not importlib.util.find_spec("matplotlib"):
        parser.error("--picture needs matplotlib; use ./dev chaos, which installs it")
    for binary in (Path(BINARY), LOAD_BINARY):
        if not binary.is_file():
            parser.error(f"{binary} is missing; build it, or set CHAINRING_BINARY")
    if not args.names:
        usual = [name for name in ALL if name not in MEASUREMENTS]
        args.names = [
            name
            for name in (KILLS if args.transport == "verbs" else usual)
            if name in QUICK or not args.quick
        ]
    return args


def transports_of(name: str, args: argparse.Namespace) -> list[str]:
    if args.transport:
        return [args.transport]
    if name in MEASUREMENTS or args.picture:
        return ["tcp"]
    if args.quick and name != "large_frames" and os.environ.get("CHAINRING_TEST_FULL") != "1":
        return [BOTH[QUICK.index(name) % len(BOTH)]]
    return BOTH


def figures(trial: Trial) -> list[str]:
    lines = []
    if verdict := trial.verdict:
        lines.append(
            f"{verdict.acknowledged:,} updates acknowledged, {verdict.lost:,} lost, "
            f"{verdict.doubled:,} doubled"
            + (f", {verdict.rolled_back:,} rolled back as allowed" if verdict.rolled_back else "")
        )
    if trial.loads:
        stall = max(load.longest_stall() for load in trial.loads)
        healing = f"{max(trial.heal_seconds):.2f} s" if trial.heal_seconds else "-"
        lines.append(f"longest stall {stall * 1000:,.0f} ms, time to full replication {healing}")
    return lines


def run_one(name: str, trial: Trial) -> str:
    """Returns "passed", "skipped" or "FAILED"."""
    print(f"{name} ({trial.options.transport}): {summary_of(name)}", flush=True)
    start = time.monotonic()
    outcome, cause = "passed", ""
    try:
        with trial:
            importlib.import_module(MODULES[name]).run(trial)
            trial.finish()
    except Unavailable as error:
        outcome, cause = "skipped", f": {error}"
    except (Violation, ClusterError, subprocess.TimeoutExpired) as error:
        outcome, cause = "FAILED", f": {error}"
    if outcome != "skipped":
        for line in trial.notes + figures(trial):
            print(f"  {line}")
    print(f"  {outcome} in {time.monotonic() - start:.1f} s{cause}", flush=True)
    return outcome


def draw(trials: list[tuple[str, Trial]], path: Path) -> None:
    # These need matplotlib, which a run without a picture must not.
    import picture
    import trend

    if trends := next((each.trends for _, each in trials if each.trends), None):
        trend.draw(trends, path)
    else:
        titled = [(f"{name}: {summary_of(name)}", figures(each), each) for name, each in trials]
        picture.draw(titled, path)


def main() -> int:
    args = parse()
    if args.list:
        for name in ALL:
            print(f"{name:20}{summary_of(name)}")
        return 0
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    # A picture needs some calm between the faults to be legible.
    dwell = 2.0 if args.picture else Options.dwell
    trials = [
        (name, Trial(Options(transport, args.seed, args.seconds, args.faults, dwell)))
        for name in args.names
        for transport in transports_of(name, args)
    ]
    try:
        outcomes = [run_one(name, trial) for name, trial in trials]
    except KeyboardInterrupt:
        print("interrupted")
        return 130
    if args.picture:
        draw(trials, args.picture)
    failed = [
        f"{name} ({trial.options.transport})"
        for (name, trial), outcome in zip(trials, outcomes, strict=True)
        if outcome == "FAILED"
    ]
    print(
        f"{outcomes.count('passed')} passed, {outcomes.count('skipped')} skipped, "
        f"{len(failed)} failed {' '.join(failed)}".strip()
    )
    return 1 if failed else 0
