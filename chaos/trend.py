"""Draws quantities over time, a panel for each, with a line for each process."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from plotting import RED, save, stacked_panels
from trial import Trend

POINTS_MAX = 400


def draw(trends: Sequence[Trend], path: Path) -> None:
    figure, all_axes = stacked_panels([2.1] * len(trends))
    for axes, trend in zip(all_axes, trends, strict=True):
        for name, series in trend.lines.items():
            shown = series[:: len(series) // POINTS_MAX + 1]
            minutes = [seconds / 60 for seconds, _ in shown]
            axes.plot(minutes, [value for _, value in shown], label=name, linewidth=1.2)
        for seconds in trend.events:
            axes.axvline(seconds / 60, ymin=0.95, color=RED, linewidth=1)
        axes.set(title=trend.title, xlim=(0, None), ylim=(0, 1.1 * axes.get_ylim()[1]))
        axes.xaxis.set_major_formatter("{x:g} min")
        axes.grid(axis="y")
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, labelspacing=0.2)
    save(figure, path)
