"""An endless stream of clicks whose feature ids drift, written as files into a folder."""

from __future__ import annotations

import math
import random
import threading
import time
from collections import deque
from pathlib import Path

ROWS_A_FILE = 1000
FILES_A_SECOND = 3
FEATURES = 10
LIVE_IDS = 10_000
NEW_IDS_A_FILE = 50
FILES_KEPT = 300


def effect(feature: int) -> float:
    return 1.0 if feature * 0x9E3779B97F4A7C15 >> 40 & 1 else -1.0


class Drift:
    """Ids come and go all the time, and `jump` replaces them all at once.

    Every row also has an id that is never seen again.
    """

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder = folder
        self.files = 0
        self._random = random.Random(seed)
        self._first_id = 0
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._feed, daemon=True)
        folder.mkdir()
        self._thread.start()

    def jump(self) -> None:
        self._first_id += LIVE_IDS

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _row(self) -> str:
        first = self._first_id + self.files * NEW_IDS_A_FILE
        ids = self._random.sample(range(first, first + LIVE_IDS), FEATURES)
        clicked = self._random.random() * (1 + math.exp(-sum(map(effect, ids)))) < 1
        ids.append(1 << 62 | self._random.getrandbits(62))
        return f"{int(clicked)} {':1 '.join(map(str, ids))}:1\n"

    def _feed(self) -> None:
        written: deque[Path] = deque()
        start = time.monotonic()
        while not self._stop.wait(start + self.files / FILES_A_SECOND - time.monotonic()):
            partial = self.folder / ".partial"
            partial.write_text("".join(self._row() for _ in range(ROWS_A_FILE)))
            written.append(partial.rename(self.folder / f"{self.files:09}.libsvm"))
            self.files += 1
            if len(written) > FILES_KEPT:
                written.popleft().unlink()
