"""What the parts of the benchmark share: their options, their order of rounds, and Markdown."""

from __future__ import annotations

import math
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Name = TypeVar("Name")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Options:
    rounds: int
    seconds: float
    keys: Sequence[int]
    examples: int
    filters: str
    threads: int | None
    memory_limit: int
    ps_lite: bool
    floor: Path | None
    older: Path | None
    vw: Path | None


@dataclass(frozen=True)
class Target:
    """A figure for each round, whose median must reach a bound. With none, `needs` is the flag."""

    what: str
    rounds: Sequence[float]
    bound: float
    at_most: bool = False
    needs: str = ""

    def verdict(self) -> str:
        if not self.rounds:
            return f"not measured: give {self.needs}"
        median = statistics.median(self.rounds)
        return (
            "met" if (median <= self.bound if self.at_most else median >= self.bound) else "MISSED"
        )


@dataclass(frozen=True)
class Findings:
    markdown: str
    targets: Sequence[Target] = ()


def note(words: str) -> None:
    print(words, file=sys.stderr, flush=True)


def interleave(
    turns: Mapping[Name, Callable[[], Result]], rounds: int, warm_up: Iterable[Name] = ()
) -> dict[Name, list[Result]]:
    """Gives each a turn in every round. Who goes first moves on by one each time.

    Those in `warm_up` first get a turn that does not count.
    """
    for name in warm_up:
        turns[name]()
    names = list(turns)
    results: dict[Name, list[Result]] = {name: [] for name in names}
    for number in range(rounds):
        note(f"  round {number + 1} of {rounds}")
        for turn in range(len(names)):
            name = names[(number + turn) % len(names)]
            results[name].append(turns[name]())
    return results


def figure(value: float) -> str:
    """Three significant digits, or all before the point."""
    return f"{value:,.{max(0, 2 - math.floor(math.log10(value))) if value > 0 else 0}f}"


def spread(values: Sequence[float]) -> str:
    """The median, and the least and the greatest."""
    if not values:
        return ""
    middle = figure(statistics.median(values))
    return f"{middle} ({figure(min(values))} to {figure(max(values))})" if values[1:] else middle


def ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """Round by round, since the machine's speed drifts. Empty if they did not run."""
    return [a / b for a, b in zip(ours, theirs, strict=True)] if theirs else []


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Leaves out columns that are empty."""
    kept = [i for i in range(len(header)) if any(row[i] for row in rows)]
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line[i] for i in kept)} |\n" for line in lines)


def describe_targets(targets: Sequence[Target]) -> str:
    rows = [
        [
            each.what,
            spread(each.rounds),
            f"at {'most' if each.at_most else 'least'} {each.bound:.3g}",
            each.verdict(),
        ]
        for each in targets
    ]
    return table(["Figure", "Measured", "Target", "Verdict"], rows)
