"""Runs the program built from load.cc, and reads its timeline and its ledger."""

from __future__ import annotations

import math
import re
import signal
import subprocess
import threading
import time
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from checker import Counts, expect
from cluster import BINARY, PATIENCE_SECONDS, Arg, Host

LOAD_BINARY = Path(BINARY).with_name("chainring_load")
SESSION_ENDED = 3  # An exit status.


class Sample(NamedTuple):
    time: float
    through: float
    updates: int
    longest: float


class Load:
    """One process, which has `keys` to itself."""

    def __init__(self, path: Path, host: Host, keys: range, flags: Sequence[Arg]) -> None:
        self.name = path.name
        self.keys = keys
        self.log = path.with_suffix(".log")
        self.samples: list[Sample] = []
        self.complaints: list[str] = []
        self.active = True  # It is meant to be running, and to get its requests through.
        self._ledger = path.with_suffix(".ledger")
        self._frozen_at = math.inf
        self._durable: Sequence[int] | None = None
        flags = ["--ledger", self._ledger, "--first-key", keys.start, "--keys", len(keys), *flags]
        with self.log.open("w") as log:
            self.child = subprocess.Popen(
                [*host.prefix, LOAD_BINARY, *map(str, flags)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                encoding="utf-8",
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        assert self.child.stdout is not None
        with self.child.stdout as lines:
            for line in lines:
                kind, _, rest = line.strip().partition(" ")
                if kind == "sample":
                    now, through, updates, longest = rest.split()
                    self.samples.append(
                        Sample(float(now), float(through), int(updates), float(longest))
                    )
                else:
                    self.complaints.append(rest)

    @property
    def latest(self) -> Sample:
        return self.samples[-1] if self.samples else Sample(0, 0, 0, 0)

    @property
    def last_words(self) -> str:
        return self.log.read_text().strip().rpartition("\n")[2]

    def complaint(self, pattern: str) -> str | None:
        """The first error of a wait at its deadline that matches."""
        return next((each for each in self.complaints if re.search(pattern, each)), None)

    def longest_stall(self, since: float = 0) -> float:
        """The longest that any one request took, among those that have ended since."""
        counted = (each for each in self.samples if since <= each.time < self._frozen_at)
        return max((each.longest for each in counted), default=0)

    def freeze(self) -> None:
        """Its waits from now on are not the cluster's doing, and are not counted as stalls."""
        self.active = False
        self._frozen_at = time.monotonic()
        self.child.send_signal(signal.SIGSTOP)

    def wake(self) -> None:
        self.child.send_signal(signal.SIGCONT)

    def _reap(self) -> int:
        self.active = False
        status = self.child.wait(PATIENCE_SECONDS)
        self._reader.join()
        assert self.child.stdin is not None
        self.child.stdin.close()
        return status

    def stop(self) -> None:
        """Returns once all that it issued is acknowledged."""
        assert self.child.stdin is not None
        self.child.stdin.close()
        expect(self._reap() == 0, f"{self.name} stops cleanly: {self.last_words}")

    def kill(self) -> None:
        self.child.kill()
        self._reap()

    def expect_session_end(self, cause: str) -> None:
        expect(
            self._reap() == SESSION_ENDED and cause in self.last_words,
            f"the session of {self.name} ends with '{cause}': {self.last_words}",
        )

    def expect_failure(self, cause: str) -> None:
        expect(
            self._reap() == 1 and cause in self.last_words,
            f"{self.name} fails with '{cause}': {self.last_words}",
        )

    def counts(self) -> Sequence[int]:
        """For each key in turn, the updates issued and those acknowledged."""
        return array("I", self._ledger.read_bytes())

    def allow_rollback(self) -> None:
        """What is acknowledged from now on may be lost."""
        self._durable = self.counts()[1::2]

    def ledger(self) -> Iterator[Counts]:
        counts = self.counts()
        issued, acknowledged = counts[0::2], counts[1::2]
        return map(Counts, self.keys, issued, acknowledged, self._durable or acknowledged)
