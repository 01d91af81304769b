"""A table larger than the servers' memory, with a load that knows the count of its every row."""

from __future__ import annotations

import json
import struct
from array import array
from collections.abc import Callable, Sequence
from pathlib import Path

from checker import expect
from trial import Trial
from usage import peak_resident_bytes

MIB = 1 << 20
NAME = "large"
DIM = 256

Bounds = tuple[Sequence[int], Sequence[int]]


class LargeTable:
    """Its load writes every row, then random ones, and reads every row back when it stops."""

    def __init__(self, trial: Trial, size: int, rate: int) -> None:
        self.trial = trial
        self.rows = size // (4 * DIM)
        trial.cluster.run("table", "create", NAME, "--dim", DIM)
        self.load = trial.add_load(self.rows, table=NAME, sweep=1, rate=rate, batch=128)

    def await_filled(self) -> None:
        for quarter in range(1, 5):
            goal = self.rows * quarter // 4
            self.trial.wait(lambda: self.load.latest.updates >= goal, "the large table")  # noqa: B023

    def bounds_during(self, action: Callable[[], object]) -> Bounds:
        """The least and the greatest count that each row had meanwhile."""
        least = self.load.counts()[1::2]
        action()
        return least, self.load.counts()[0::2]

    def check_file(self, export: Path, bounds: Bounds) -> None:
        """The export must have every row, whole and within its bounds."""
        with export.open("rb") as file:
            header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
            start = file.tell()
            begin, end = header["keys"]["data_offsets"]
            file.seek(start + begin)
            keys = array("Q", file.read(end - begin))
            expect(keys == array("Q", self.load.keys), f"{export.name} has each key once")
            file.seek(start + header["weights"]["data_offsets"][0])
            for key, least, most in zip(keys, *bounds, strict=True):
                row = file.read(4 * DIM)
                (count,) = struct.unpack_from("<f", row)
                if row != row[:4] * DIM or not least <= count <= most:
                    expect(False, f"key {key} is from {least} to {most} throughout, not {count}")
        export.unlink()

    def check_export(self) -> None:
        cluster = self.trial.cluster
        file = cluster.folder / "large.safetensors"
        bounds = self.bounds_during(lambda: cluster.run("export", NAME, file, "--no-token"))
        self.check_file(file, bounds)

    def finish(self) -> int:
        """Has every row checked, and returns the greatest peak of a server's memory."""
        self.load.stop()
        updates = self.load.latest.updates
        self.trial.note(
            f"all {self.rows:,} rows of {DIM} floats are right after {updates:,} updates"
        )
        peak = max(peak_resident_bytes(server.pid) for server in self.trial.cluster.servers)
        self.trial.note(f"a server's memory peaks at {peak / MIB:.0f} MiB")
        return peak
