"""The processor time that a key costs each process, which carries over to separate machines."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from contestants import Figures
from report import figure, table
from speed import Comparison


def median(rounds: Sequence[Figures], field: str) -> str:
    values = [each[field] for each in rounds if field in each]
    return figure(statistics.median(values)) if values else ""


def describe(comparisons: Sequence[Comparison]) -> str:
    """Empty if no workload with lists of keys was run."""
    fields = [f"{role}_ns_a_key" for role in ("client", "servers", "head", "middle", "tail")]
    rows = []
    for each in comparisons:
        if each.workload not in ("sparse", "embed"):
            continue
        for name, rounds in each.rounds.items():
            rows.append([each.workload, str(name), *(median(rounds, field) for field in fields)])
    header = ["CPU ns a key", "Contestant", "Client", "All servers", "Head", "Middle", "Tail"]
    return table(header, rows) if rows else ""
