"""The memory and the disk that processes take, and whether those have levelled off."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from checker import expect

MB = 1e6


def resident_bytes(pid: int) -> int:
    """Zero for a process that has ended."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    except (FileNotFoundError, ProcessLookupError):
        return 0


def peak_resident_bytes(pid: int) -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:"))


def disk_bytes(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def check_level(name: str, samples: Sequence[float]) -> str:
    """Logs and buffers fill and empty, so it is the last two quarters' peaks that must agree."""
    half = samples[len(samples) // 2 :]
    before, after = max(half[: len(half) // 2]), max(half[len(half) // 2 :])
    words = f"{name} peaks at {before / MB:.1f} MB and then at {after / MB:.1f} MB"
    expect(before > 0, f"{name} was measured")
    expect(after <= 1.1 * before + 2 * MB, f"the second half is level, but {words}")
    return words
