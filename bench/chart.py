"""Draws the speed table: a panel of bars for each workload, with the range of the rounds."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from contestants import SYNCED
from plotting import BLUE, GREEN, GREY, LIGHT_GREY, save, stacked_panels
from report import figure, ratios
from speed import BARE_TCP_NAME, METRICS, PS_LITE_NAME, Comparison


class Bar(NamedTuple):
    name: str
    rounds: Sequence[float]
    color: str
    remark: str = ""


def bars_of(comparison: Comparison) -> list[Bar]:
    """Each set-up is followed by its floor, and the first of them also by ps-lite."""
    ps_lite = comparison.series(PS_LITE_NAME)
    bars = []
    for row in comparison.rows:
        if row.setup.one_arc:
            continue
        ours, floor = comparison.series(row.setup), comparison.floor(row.setup)
        name = str(row.setup).replace("`--transport auto`", "shared memory").replace("`", "")
        shares = [
            f"{statistics.median(ratios(ours, theirs)):.2f} of {baseline}"
            for baseline, theirs in (("the floor", floor), ("ps-lite", ps_lite))
            if theirs
        ]
        label = "Chainring's default" if row.setup == SYNCED else "Chainring"
        bars.append(
            Bar(f"{label}: {name}", ours, BLUE, f" ({', '.join(shares)})" if shares else "")
        )
        bars.append(Bar("the floor of that set-up", floor, GREEN))
    bars.insert(2, Bar("ps-lite: 1 server, nothing stored", ps_lite, GREY))
    bars.append(Bar("bare TCP", comparison.series(BARE_TCP_NAME), LIGHT_GREY))
    return [bar for bar in bars if bar.rounds]


def draw_panel(axes: Axes, workload: str, bars: Sequence[Bar]) -> None:
    for row, bar in enumerate(bars):
        median = statistics.median(bar.rounds)
        spread = [[median - min(bar.rounds)], [max(bar.rounds) - median]]
        drawn = axes.barh(row, median, xerr=spread, color=bar.color)
        axes.bar_label(drawn, [figure(median) + bar.remark], padding=5)
    metric = METRICS[workload]
    better = "less" if metric.less_is_better else "more"
    axes.set_title(f"{workload}: {metric.unit}, {better} is better")
    axes.set_yticks(range(len(bars)), [bar.name for bar in bars])
    axes.invert_yaxis()
    # The right-hand margin holds the label of the longest bar.
    axes.margins(x=0.75)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)


def draw(comparisons: Sequence[Comparison], path: Path) -> None:
    all_bars = [bars_of(comparison) for comparison in comparisons]
    chart, all_axes = stacked_panels([0.4 + 0.25 * len(bars) for bars in all_bars])
    for axes, comparison, bars in zip(all_axes, comparisons, all_bars, strict=True):
        draw_panel(axes, comparison.workload, bars)
    all_axes[-1].set_xlabel("Bars are medians; lines span the rounds.", color=GREY, loc="left")
    save(chart, path)
