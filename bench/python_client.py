"""Runs the steps of `chainring bench` from Python, and talks as its `--json --on-cue` does.

The sizes and distributions are the same. At the end of its input it checks what its tables hold.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

import chainring

BATCHES = 1024
# A power of two and small whole gradients keep every sum exact.
RATE = 0.5
WINDOW_STRIDE = 16
FILL_KEYS = 10_000

Pull = Callable[[], "chainring.PendingRows | chainring.PendingManyRows"]
Push = Callable[[], chainring.Pending]


@dataclass(frozen=True)
class Shape:
    """`rows` and `batch` are those of each table."""

    rows: int
    dim: int
    batch: int
    zipf: float | None = None
    tables: int = 1
    delay: int | None = None


SHAPES = {
    "sparse": Shape(10_000_000, 1, 10_000, zipf=1.05),
    "embed": Shape(1_000_000, 64, 4096),
    "tables": Shape(100_000, 16, 128, tables=26, delay=2),
}


def draw(shape: Shape, rows: int) -> list[NDArray[np.int64]]:
    """Batches of distinct rows, as many of each table. Rows are numbered table after table."""
    random = np.random.default_rng(1)
    size = min(max(rows // 10, 1), shape.batch)
    if shape.zipf is None:
        firsts = range(0, rows * shape.tables, rows)
        return [
            np.concatenate([first + random.choice(rows, size, replace=False) for first in firsts])
            for _ in range(BATCHES)
        ]
    odds = np.cumsum(np.arange(1.0, rows + 1) ** -shape.zipf)
    scattered = random.permutation(rows)
    batches = []
    for _ in range(BATCHES):
        drawn = first = np.empty(0, np.int64)
        while len(first) < size:
            drawn = np.append(drawn, np.searchsorted(odds, random.random(size) * odds[-1]))
            first = np.unique(drawn, return_index=True)[1]
        batches.append(random.permutation(scattered[drawn[np.sort(first)[:size]]]))
    return batches


class Workload:
    def __init__(self, shape: Shape, rows: int) -> None:
        self.shape = shape
        numbers = np.arange(1, rows * shape.tables + 1, dtype=np.uint64)
        self.keys = numbers * np.uint64(0x9E3779B97F4A7C15)
        self.rows = draw(shape, rows)
        floats = len(self.rows[0]) * shape.dim
        choices = np.array([-4, -3, -2, -1, 1, 2, 3, 4], np.float32)
        values = np.random.default_rng(2).choice(choices, floats + BATCHES * WINDOW_STRIDE)
        self.batches = [
            (self.keys[each], values[number * WINDOW_STRIDE :][:floats].reshape(-1, shape.dim))
            for number, each in enumerate(self.rows)
        ]

    def expected(self, steps: int) -> NDArray[np.float32]:
        sums = np.ones((len(self.keys), self.shape.dim), np.float32)
        for number, (rows, (_, values)) in enumerate(zip(self.rows, self.batches, strict=True)):
            sums[rows] += values * len(range(number, steps, BATCHES))
        return sums * np.float32(-RATE)


class Run:
    """A workload on its own number of tables, or on one table that gets the keys of all."""

    def __init__(self, client: chainring.Client, workload: Workload, tables: int) -> None:
        shape, name = workload.shape, f"python-{tables}"
        self.workload = workload
        self.steps = 0
        self.tables = [
            client.table(
                f"{name}-{i}", dim=shape.dim, updater=chainring.Sgd(lr=RATE), delay=shape.delay
            )
            for i in range(tables)
        ]
        self.pieces = [
            (table, piece)
            for table, keys in zip(self.tables, np.split(workload.keys, tables), strict=True)
            for piece in np.array_split(keys, math.ceil(len(keys) / FILL_KEYS))
        ]
        for table, piece in self.pieces:
            table.push(piece, np.ones((len(piece), shape.dim), np.float32))
        client.flush()
        self.worker = None if shape.delay is None else client.join(name)
        self.calls = [self.calls_for(*batch) for batch in workload.batches]

    def calls_for(self, keys: NDArray[np.uint64], values: NDArray[np.float32]) -> tuple[Pull, Push]:
        worker, table, count = self.worker, self.tables[0], len(self.tables)
        if worker is None:
            return partial(table.pull_async, keys), partial(table.push, keys, values)
        if count == 1:
            pull = partial(worker.pull_async, table, keys)
            return pull, partial(worker.push, table, keys, values)
        pushes = list(zip(self.tables, np.split(keys, count), np.split(values, count), strict=True))
        pulls = [part[:2] for part in pushes]
        return partial(worker.pull_many_async, pulls), partial(worker.push_many, pushes)

    def round(self, seconds: float, in_flight: int) -> float:
        """Each slot pulls a batch and then pushes it, in turns. Returns the keys a second."""
        began, steps_before = time.perf_counter(), self.steps
        pushes: list[chainring.Pending | None] = [None] * in_flight
        while time.perf_counter() - began < seconds:
            pulls = []
            for push in pushes:
                if push:
                    push.wait()
                start_pull, start_push = self.calls[self.steps % BATCHES]
                self.steps += 1
                pulls.append((start_pull(), start_push))
            for slot in range(in_flight):
                pull, start_push = pulls.pop(0)
                pull.wait()
                del pull  # Gives its memory back, as the C++ loop does.
                pushes[slot] = start_push()
                if self.worker:
                    self.worker.next_iteration()
        for push in filter(None, pushes):
            push.wait()
        keys = (self.steps - steps_before) * len(self.workload.rows[0])
        return keys / (time.perf_counter() - began)

    def check(self) -> None:
        held = np.concatenate([table.pull(piece) for table, piece in self.pieces])
        if not np.array_equal(held, self.workload.expected(self.steps)):
            raise SystemExit("the table does not hold what Python pushed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=SHAPES)
    parser.add_argument("--manager", required=True)
    parser.add_argument("--transport", required=True)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--in-flight", type=int, required=True)
    parser.add_argument("--keys", type=int, help="rows in each table, in place of the usual")
    args = parser.parse_args()
    shape = SHAPES[args.workload]
    workload = Workload(shape, args.keys or shape.rows)
    with chainring.connect(args.manager, transport=args.transport) as client:
        runs = [Run(client, workload, shape.tables)]
        if shape.tables > 1:
            runs.append(Run(client, workload, 1))
        print(json.dumps({"rows": len(workload.keys)}), flush=True)
        for _ in sys.stdin:
            rate, *one_table = (run.round(args.seconds, args.in_flight) for run in runs)
            figures: dict[str, Any] = {"keys_per_second": rate}
            if one_table:
                figures["one_table"] = {"keys_per_second": one_table[0]}
                figures["times_one_table"] = one_table[0] / rate
            print(json.dumps(figures), flush=True)
        for run in runs:
            run.check()


if __name__ == "__main__":
    main()
