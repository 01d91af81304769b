"""Draws the speed table: a panel of bars for each workload, with the range of the rounds."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from plotting import BLUE, GREY, LIGHT_GREY, save, stacked_panels
from report import figure, ratios
from speed import METRICS, Comparison


class Bar(NamedTuple):
    name: str
    rounds: Sequence[float]
    color: str
    remark: str = ""


def bars_of(comparison: Comparison) -> list[Bar]:
    bars = []
    for setup, rounds in comparison.ours.items():
        name = f"Chainring, {setup}".replace("`", "").partition(", --")[0]
        shares = ratios(rounds, comparison.ps_lite)
        remark = f" ({statistics.median(shares):.2f} of ps-lite)" if shares else ""
        bars.append(Bar(name, rounds, BLUE, remark))
    bars.append(Bar("ps-lite, 1 server", comparison.ps_lite, GREY))
    bars.append(Bar("bare TCP", comparison.bare_tcp, LIGHT_GREY))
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
    axes.margins(x=0.3)
    axes.set_xticks([])
    axes.spines["bottom"].set_visible(False)


def draw(comparisons: Sequence[Comparison], path: Path) -> None:
    all_bars = [bars_of(comparison) for comparison in comparisons]
    chart, all_axes = stacked_panels([0.4 + 0.25 * len(bars) for bars in all_bars])
    for axes, comparison, bars in zip(all_axes, comparisons, all_bars, strict=True):
        draw_panel(axes, comparison.workload, bars)
    all_axes[-1].set_xlabel("Bars are medians; lines span the rounds.", color=GREY, loc="left")
    save(chart, path)
