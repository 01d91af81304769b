"""Draws throughput over time, a panel for each trial, with the faults marked."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from plotting import BLUE, GREEN, GREY, RED, save, stacked_panels
from trial import Mark, Trial

STEPS_MAX = 400
LABELLED_MARKS_MAX = 24


def throughput(trial: Trial, start: float, step: float, steps: int) -> list[float]:
    """Returns the acknowledged updates a second in each step of time."""
    rates = [0.0] * steps
    for load in trial.loads:
        before = 0
        for sample in load.samples:
            index = int((sample.time - start) / step)
            if index < steps:
                rates[index] += (sample.updates - before) / step
            before = sample.updates
    return rates


def draw_marks(axes: Axes, marks: Sequence[Mark], start: float, span: float) -> None:
    """Labels each fault and repair. If there are too many to read, it only ticks the faults."""
    label_at = -span
    for mark in marks:
        seconds = min(max(0, mark.time - start), span)
        color = RED if mark.fault else GREEN
        if len(marks) <= LABELLED_MARKS_MAX:
            axes.axvline(seconds, color=color, linewidth=1, linestyle="-" if mark.fault else ":")
            # Marks that nearly coincide get their labels side by side, so that none hides another.
            label_at = max(seconds + span / 250, label_at + span / 60)
            top = axes.get_xaxis_transform()
            axes.text(label_at, 1, mark.label, color=color, rotation=90, va="top", transform=top)
        elif mark.fault:
            axes.axvline(seconds, ymin=0.95, color=color, linewidth=1)


def draw_panel(axes: Axes, title: str, figures: Sequence[str], trial: Trial) -> None:
    times = [sample.time for load in trial.loads for sample in load.samples]
    start = min(times)
    step = max(0.1, (max(times) - start) / STEPS_MAX)
    steps = max(1, int((max(times) - start) / step))
    seconds = (np.arange(steps) + 0.5) * step
    rates = throughput(trial, start, step, steps)

    axes.plot(seconds, rates, color=BLUE)
    axes.fill_between(seconds, rates, color=BLUE, alpha=0.12)
    # The labels of the marks go above the curve.
    headroom = 1.7 if 0 < len(trial.marks) <= LABELLED_MARKS_MAX else 1.1
    axes.set(xlim=(0, steps * step), ylim=(0, headroom * max(*rates, 1)))
    axes.set(xlabel="seconds", ylabel="updates a second")
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")
    axes.set_title(textwrap.fill(title, 90), pad=22)
    axes.text(0, 1.03, "; ".join(figures), color=GREY, transform=axes.transAxes)
    draw_marks(axes, trial.marks, start, steps * step)


def draw(panels: Sequence[tuple[str, Sequence[str], Trial]], path: Path) -> None:
    """Takes a title, some figures and a trial for each panel. Leaves out trials with no load."""
    panels = [each for each in panels if any(load.samples for load in each[2].loads)]
    figure, all_axes = stacked_panels([3.8] * len(panels))
    for axes, each in zip(all_axes, panels, strict=True):
        draw_panel(axes, *each)
    save(figure, path)
