#!/usr/bin/env python3
"""Measures the bytes that each filter saves in `chainring train`, and the AUC that it costs.

One worker trains on an embedded server, so the AUC repeats and no quiet machine is needed. Timing
decides whether the end of an iteration needs slices of its own, which moves the bytes by a few
percent where slices are tiny, as on a9a. Flags that are not listed here go to `chainring train`.
The result is a Markdown table.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
DATA_SETS = ["criteo", "rcv1", "a9a", "sms"]
LOSSLESS = "keys,zeros,lz4"
FILTERS = [
    "keys",
    "zeros",
    "lz4",
    LOSSLESS,
    "push=fp16,pull=fp16",
    "push=bf16,pull=bf16",
    "push=int8,pull=int8",
    "push-threshold=0.1",
    "pull-threshold=0.01",
    f"{LOSSLESS},push=int8,pull=int8,push-threshold=0.1,pull-threshold=0.01",
]


@dataclass(frozen=True)
class Outcome:
    traffic: float  # In bytes, both ways.
    auc: float


def train(program: Path, data: Path, flags: list[str]) -> Outcome:
    files = [next(data.glob(f"train.{kind}"), None) for kind in ("tsv", "libsvm")]
    rows = next((file for file in files if file), None)
    if rows is None:
        sys.exit(f"{data} has neither train.tsv nor train.libsvm; set --data")
    with tempfile.TemporaryDirectory(prefix="chainring-") as folder:
        command = [str(program), "train", str(rows), "--test", str(rows.with_stem("test"))]
        # A given rate keeps the run with no filters from ending with an exact fit.
        command += ["--dir", folder, "--workers", "1", "--lr", "0.1", "--json", *flags]
        run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{run.stderr}")
    report = json.loads(run.stdout)
    return Outcome(report["bytes_sent"] + report["bytes_received"], report["test"]["auc"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--program", type=Path, default=ROOT / "build/release/chainring")
    parser.add_argument(
        "--data", type=Path, default=ROOT / os.environ.get("CHAINRING_TEST_DATA", "../shared/data")
    )
    parser.add_argument("--seeds", type=int, default=3, help="shuffles to take the mean of")
    parser.add_argument("--filters", action="append", help="a row, in place of the usual ones")
    options, train_flags = parser.parse_known_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    if not options.program.is_file():
        parser.error(f"there is no {options.program}; run ./dev build")

    def measure(name: str, filters: str) -> Outcome:
        flags = [*train_flags, "--filters", filters]
        runs = [
            train(options.program, options.data / name, [*flags, "--seed", str(seed)])
            for seed in range(options.seeds)
        ]
        return Outcome(
            statistics.mean(run.traffic for run in runs), statistics.mean(run.auc for run in runs)
        )

    def print_row(cells: list[str]) -> None:
        print(f"| {' | '.join(cells)} |", flush=True)

    plain = {name: measure(name, "none") for name in DATA_SETS}
    print_row(["Filters: bytes saved, change in AUC", *DATA_SETS])
    print_row(["---"] * (1 + len(DATA_SETS)))
    print_row(["none", *(f"{p.traffic / 1e6:.2f} MB, AUC {p.auc:.4f}" for p in plain.values())])
    for filters in options.filters or FILTERS:
        cells = [f"`{filters}`"]
        for name, base in plain.items():
            outcome = measure(name, filters)
            change = "0" if outcome.auc == base.auc else f"{outcome.auc - base.auc:+.5f}"
            cells.append(f"{1 - outcome.traffic / base.traffic:.1%}, {change}")
        print_row(cells)


if __name__ == "__main__":
    main()
