"""A server returns with its logs cut short, its files garbled, and its store unreadable."""

import signal
from pathlib import Path

from checker import expect
from trial import Trial


def written_bytes(data: bytes) -> int:
    """A log's file is preallocated, and so may end in zeros."""
    return len(data.rstrip(b"\0"))


def cut_short(file: Path) -> None:
    data = file.read_bytes()
    file.write_bytes(data[: written_bytes(data) // 2])


def garble(file: Path) -> None:
    data = bytearray(file.read_bytes())
    for offset in range(written_bytes(bytes(data)) // 2, len(data), 61):
        data[offset] ^= 0xFF
    file.write_bytes(data)


DAMAGE = (
    ("deltas/*/[0-9]*", cut_short),
    ("deltas/*/[0-9]*", garble),
    ("rocksdb/*.log", cut_short),
    ("rocksdb/*.blob", garble),
    ("rocksdb/MANIFEST-*", garble),
)


def run(trial: Trial) -> None:
    cluster = trial.start(servers=3, arcs=16)
    victim = cluster.servers[0]
    for pattern, damage in DAMAGE:
        # Damage has made the server checkpoint, and opening RocksDB moves pages into blob files.
        if pattern.endswith(".blob"):
            trial.kill(victim, how=signal.SIGINT)
            trial.restart(victim)
        restart = trial.kill(victim)
        files = list(victim.folder.glob(pattern))
        expect(files, f"the store has files named {pattern}")
        for file in files:
            damage(file)
        logged = len(victim.log.read_text())
        trial.survive(restart)
        expect("damaged" in victim.log.read_text()[logged:], f"it reports the damage to {pattern}")
        trial.verify()
