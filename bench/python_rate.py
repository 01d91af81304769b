"""Measures the Python package beside the C++ SDK, in interleaved rounds on one cluster.

Python runs the steps of `chainring bench`, with the same sizes and distributions, on a table of its
own, and then checks what the table holds. The shares are of rates in the same round.
"""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import chainring

sys.path.append(str(Path(__file__).resolve().parent.parent / "chaos"))

import contestants
from contestants import UNREPLICATED, Figures, Load
from report import interleave, note, ratios, spread, table

BATCHES = 1024
# A power of two and small whole gradients keep every sum exact.
RATE = 0.5
WINDOW_STRIDE = 16


@dataclass(frozen=True)
class Shape:
    rows: int
    dim: int
    batch: int
    zipf: float | None


SHAPES = {"sparse": Shape(10_000_000, 1, 10_000, 1.05), "embed": Shape(1_000_000, 64, 4096, None)}


def draw(shape: Shape, rows: int) -> list[NDArray[np.int64]]:
    """Batches of distinct rows."""
    random = np.random.default_rng(1)
    size = min(max(rows // 10, 1), shape.batch)
    odds = np.cumsum(np.arange(1.0, rows + 1) ** -(shape.zipf or 0))
    scattered = random.permutation(rows)
    batches = []
    for _ in range(BATCHES):
        drawn = first = np.empty(0, np.int64)
        while len(first) < size:
            drawn = np.append(drawn, np.searchsorted(odds, random.random(size) * odds[-1]))
            first = np.unique(drawn, return_index=True)[1]
        batches.append(random.permutation(scattered[drawn[np.sort(first)[:size]]]))
    return batches


class PythonRun:
    def __init__(self, client: chainring.Client, load: Load) -> None:
        shape = SHAPES[load.workload]
        rows = load.keys or shape.rows
        self.load = load
        self.table = client.table("python", dim=shape.dim, updater=chainring.Sgd(lr=RATE))
        self.keys = np.arange(1, rows + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        self.rows = draw(shape, rows)
        floats = len(self.rows[0]) * shape.dim
        choices = np.array([-4, -3, -2, -1, 1, 2, 3, 4], np.float32)
        values = np.random.default_rng(2).choice(choices, floats + BATCHES * WINDOW_STRIDE)
        self.batches = [
            (self.keys[each], values[number * WINDOW_STRIDE :][:floats].reshape(-1, shape.dim))
            for number, each in enumerate(self.rows)
        ]
        self.steps = 0
        self.parts = np.array_split(self.keys, math.ceil(rows / shape.batch))
        for part in self.parts:
            self.table.push(part, np.ones((len(part), shape.dim), np.float32))
        client.flush()

    def round(self) -> Figures:
        """Each slot pulls a batch and then pushes it, and the slots take turns."""
        began, steps_before = time.perf_counter(), self.steps
        pushes: list[chainring.Pending | None] = [None] * self.load.in_flight
        while time.perf_counter() - began < self.load.seconds:
            pulls = []
            for push in pushes:
                if push:
                    push.wait()
                batch = self.batches[self.steps % BATCHES]
                self.steps += 1
                pulls.append((self.table.pull_async(batch[0]), batch))
            for slot in range(len(pushes)):
                pull, batch = pulls.pop(0)
                pull.wait()
                del pull  # Gives its memory back, as the C++ loop does.
                pushes[slot] = self.table.push(*batch)
        for push in filter(None, pushes):
            push.wait()
        keys = (self.steps - steps_before) * len(self.rows[0])
        return {"keys_per_second": keys / (time.perf_counter() - began)}

    def check(self) -> None:
        sums = np.ones((len(self.keys), self.table.dim), np.float32)
        for number, (rows, (_, values)) in enumerate(zip(self.rows, self.batches, strict=True)):
            sums[rows] += values * len(range(number, self.steps, BATCHES))
        held = np.concatenate([self.table.pull(part) for part in self.parts])
        if not np.array_equal(held, sums * np.float32(-RATE)):
            raise SystemExit("the table does not hold what Python pushed")


def compare(load: Load, rounds: int) -> list[str]:
    note(f"{load.workload}: filling the tables")
    with (
        UNREPLICATED.cluster() as cluster,
        contestants.chainring(UNREPLICATED, cluster, load) as native,
        chainring.connect(cluster.address, transport="tcp") as client,
    ):
        run = PythonRun(client, load)
        UNREPLICATED.settle(cluster)

        def python_round() -> Figures:
            figures = run.round()
            UNREPLICATED.settle(cluster)
            return figures

        results = interleave({"C++": native.round, "Python": python_round}, rounds)
        run.check()
    cpp, python = ([each["keys_per_second"] / 1e6 for each in results[name]] for name in results)
    share = statistics.median(ratios(python, cpp))
    return [f"{load.workload}, M keys/s", spread(cpp), spread(python), f"{share:.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench python", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=1, help="of each round")
    parser.add_argument("--keys", type=int, help="rows in each table, in place of the usual")
    args = parser.parse_args()
    rows = [compare(Load(name, args.seconds, args.keys), args.rounds) for name in SHAPES]
    print(table(["Workload", "C++", "Python", "Python's share"], rows), end="")


if __name__ == "__main__":
    main()
