"""Keeps the runs of a KVStore's job apart: who belongs to this one, and how the last one ended."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import suppress

import numpy as np

from ._errors import Error, InvalidArgument
from ._settings import TableSettings
from ._worker import Worker

DEFAULT_JOB = "kvstore"

# Attributes of a key's table. The shape is set last, and so says that the whole value is in.
JOB = "kvstore.job"
RUN = "kvstore.run"
SHAPE = "kvstore.shape"

# A launcher gives these the same value in all workers of a run.
_LAUNCHER_VARIABLES = ("DMLC_PS_ROOT_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")

# In the table JOB?run, the row RANK is that rank's answer to the latest roll call. The row
# _UNFINISHED + RANK exists from the rank's first push until it closes the store in order.
_UNFINISHED = 1 << 32


def run_of(table: TableSettings) -> int:
    """The number of the run that gave a key's table its first value."""
    return int(table.attributes.get(RUN, 0))


def belongs_to(job: str, table: TableSettings) -> bool:
    if JOB in table.attributes:
        return table.attributes[JOB] == job
    return SHAPE in table.attributes and table.name.startswith((f"{job}:", f"{job}#"))


def _failures() -> list[BaseException]:
    """The exception being handled, and the one that ends the program, where there are such."""
    unhandled = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
    return [
        failure
        for failure in (sys.exception(), unhandled)
        if failure is not None and not (isinstance(failure, SystemExit) and not failure.code)
    ]


class Run:
    """One worker's part in a run. All workers make theirs together, just after joining.

    Attributes:
        number: Marks the tables whose values are this run's. A resumed run keeps the old number.
        found: The job's tables as the run began, by name.
    """

    def __init__(self, worker: Worker, job: str, kind: str, resume: bool | None) -> None:
        # A group lets workers join late, at the iteration of its slowest. A run's own workers leave
        # iteration 0 at once, so any other is told apart here or, at worst, by the roll call.
        if worker.rank >= worker.size or worker.iteration > 0:
            raise Error(
                f"the store {job!r} is in use by a run that has started, and nobody can join that; "
                "give another run its own job=, or restart all workers with resume=True"
            )
        worker.next_iteration()
        self._worker = worker
        self._client = worker._client
        self._job = job
        self._earlier_failures = _failures()
        self._pushed = False

        self.found = {each.name: each for each in self._client.tables() if belongs_to(job, each)}
        self._table = self._client.table(f"{job}?run", dim=2, updater="assign")
        rows = {
            int(key): int(row[0])
            for keys, values in self._table.scan()
            for key, row in zip(keys, values, strict=True)
        }
        self._unfinished = [key - _UNFINISHED for key in rows if key >= _UNFINISHED]
        if self._unfinished and self.found and resume is None:
            raise InvalidArgument(
                f"rank {self._unfinished[0]} of the last run of the store {job!r} did not finish; "
                "give resume=True to go on from that run's values, or resume=False to replace them"
            )
        last = max(map(run_of, self.found.values()), default=0)
        attempt = max([last, *rows.values()]) + 1
        self.number = last if resume and self.found else attempt

        launcher = list(map(os.environ.get, _LAUNCHER_VARIABLES)) if job == DEFAULT_JOB else None
        self._call_roll(attempt, zlib.crc32(repr((kind, resume, launcher)).encode()) >> 8)
        self._client._before_close.add(self.end)

    def _call_roll(self, attempt: int, signature: int) -> None:
        """Fails unless every rank is starting this same run. A barrier skips those that left."""
        self._worker.barrier()  # Nobody writes until all have read.
        self._table.set([self._worker.rank], [attempt, signature]).wait()
        self._worker.barrier()
        for rank, row in enumerate(self._table.pull(np.arange(self._worker.size))):
            if row[0] != attempt:
                raise Error(
                    f"rank {rank} of the store {self._job!r} is of an earlier run, or left before "
                    "this one began; start all workers again"
                )
            if row[1] != signature:
                raise InvalidArgument(
                    f"rank {rank} of the store {self._job!r} has another type, resume or launcher "
                    "than this worker; if it is of another run, give each run its own job="
                )

    def before_push(self) -> None:
        if not self._pushed:
            self._table.set([_UNFINISHED + self._worker.rank], [0, 0]).wait()
            self._pushed = True

    def end(self, timeout: float | None = None) -> None:
        """Records that this rank has finished, unless an exception is what ends it."""
        if self.end not in self._client._before_close or self._client._native.inherited():
            return
        self._client._before_close.discard(self.end)
        if any(failure not in self._earlier_failures for failure in _failures()):
            return
        ranks = [self._worker.rank]
        if self._worker.rank == 0:  # An earlier run may have had more workers.
            ranks += [rank for rank in self._unfinished if rank >= self._worker.size]
        # Without the record, the next run only has to say whether it resumes.
        with suppress(Error):
            self._table.erase([_UNFINISHED + rank for rank in ranks]).wait(timeout)
