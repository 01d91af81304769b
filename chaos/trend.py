"""Draws quantities over time as SVG, a panel for each, with a line for each process."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

from picture import FAULT, GRID, INK, LEFT, WIDTH, line, round_step, text

Series = Sequence[tuple[float, float]]  # Of seconds and a value.

HEIGHT, TOP, BOTTOM, RIGHT = 190, 40, 160, 770
COLORS = ("#0b63c5", "#1a7f37", "#bf6a02", "#8250df", "#1b9aaa", "#59636e", "#c9252d", "#d4519b")
POINTS_MAX = 400


def panel(title: str, lines: Mapping[str, Series], ticks: Sequence[float]) -> Iterator[str]:
    span = max(seconds for series in lines.values() for seconds, _ in series)
    most = max(value for series in lines.values() for _, value in series)
    step = round_step(most, 4)
    steps = math.ceil(most / step)

    def x_of(seconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * seconds / span

    def y_of(value: float) -> float:
        return BOTTOM - (BOTTOM - TOP) * value / (steps * step)

    yield text(LEFT, 22, title, INK, 'font-size="14" font-weight="bold"')
    for value in (number * step for number in range(steps + 1)):
        yield line(LEFT, y_of(value), RIGHT, y_of(value), GRID)
        yield text(LEFT - 8, y_of(value) + 4, f"{value:g}", more='text-anchor="end"')
    minutes = round_step(span / 60, 8)
    for minute in (number * minutes for number in range(int(span / 60 / minutes) + 1)):
        yield text(x_of(60 * minute), BOTTOM + 17, f"{minute:g} min", more='text-anchor="middle"')
    for seconds in ticks:
        yield line(x_of(seconds), TOP - 10, x_of(seconds), TOP - 2, FAULT)
    for number, (name, series) in enumerate(lines.items()):
        color = COLORS[number % len(COLORS)]
        shown = series[:: len(series) // POINTS_MAX + 1]
        points = " ".join(f"{x_of(seconds):.0f},{y_of(value):.1f}" for seconds, value in shown)
        yield f'<polyline points="{points}" fill="none" stroke="{color}" stroke-width="1.2"/>'
        yield text(RIGHT + 12, TOP + 8 + 15 * number, name, color)


def draw(panels: Sequence[tuple[str, Mapping[str, Series], Sequence[float]]]) -> str:
    """Takes a title, the lines, and the times of events for each panel."""
    height = HEIGHT * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
    ]
    for number, each in enumerate(panels):
        parts += [f'<g transform="translate(0 {number * HEIGHT})">', *panel(*each), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
