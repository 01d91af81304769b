"""The style of all pictures. It needs matplotlib, so import it only when a picture is asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

GREY, LIGHT_GREY, BLUE, RED, GREEN = "#59636e", "#e4e7eb", "#0b63c5", "#c9252d", "#1a7f37"
WIDTH_INCHES = 9.4

matplotlib.rcParams.update(
    {
        "font.size": 9,
        "axes.titlelocation": "left",
        "axes.titleweight": "bold",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "grid.color": LIGHT_GREY,
        "text.parse_math": False,
        # Text stays text in an SVG, which keeps the file small and searchable.
        "svg.fonttype": "none",
    }
)


def stacked_panels(heights: Sequence[float]) -> tuple[Figure, list[Axes]]:
    """Returns a figure with one panel below the other, of these heights in inches."""
    figure = Figure(figsize=(WIDTH_INCHES, sum(heights) or 1), layout="constrained")
    if heights:
        figure.subplots(len(heights), height_ratios=heights)
    return figure, figure.axes


def save(figure: Figure, path: Path) -> None:
    """Writes PNG if the name ends in .png, and otherwise SVG."""
    figure.savefig(path, format="png" if path.suffix.lower() == ".png" else "svg")
