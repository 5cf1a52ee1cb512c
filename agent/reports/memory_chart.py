"""Memory over time."""

from __future__ import annotations

from typing import NamedTuple

from .. import units
from ..analysis.results import MemoryUse, ProcessMemory
from .axis import Axis, Tick, time_label


class MemoryChart(NamedTuple):
    """`highs` and `lows` are SVG points: the extremes within each moment. `reserved` is a pool's.

    `gaps` has the (left, width) of the times that are not shown.
    """

    highs: str
    lows: str
    reserved: str
    peak: tuple[float, float]
    gaps: list[tuple[float, float]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class ResidentChart(NamedTuple):
    """`lines` has the SVG points of each line, by its class and its label."""

    lines: dict[tuple[str, str], str]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


_LINES = (("resident", "Resident"), ("arrays", "Live arrays"), ("pool", "MXNet's pool"))


def _size_label(size: float) -> str:
    return units.size(size).replace(".0 ", " ")


def resident_chart(memory: ProcessMemory) -> ResidentChart | None:
    if len(memory.curve) < 2:
        return None
    times, *columns = zip(*memory.curve)
    x, y = Axis(times[0], times[-1]), Axis(0, 1.08 * max(1, *map(max, columns)))
    lines = {
        line: " ".join(f"{x.place(time)},{y.place(size)}" for time, size in zip(times, sizes))
        for line, sizes in zip(_LINES, columns)
        if any(sizes)
    }
    return ResidentChart(
        lines, x.ticks(time_label, least_gap=1e-3), y.ticks(_size_label, least_gap=1)
    )


def _steps(points: list[tuple[float, float]]) -> str:
    """Each level holds until the next, and the last to the chart's end."""
    rights = [x for x, _ in points[1:]] + [100.0]
    return " ".join(f"{x},{y} {right},{y}" for (x, y), right in zip(points, rights))


def memory_chart(use: MemoryUse, gaps_ms: list[tuple[float, float]]) -> MemoryChart:
    start, end = use.curve[0][0], use.curve[-1][0]
    x = Axis(start, end)
    y = Axis(
        0, 1.08 * max(use.peak_bytes, 1, *(point[2] for point in use.curve + use.reserved_curve))
    )

    def place(ms: float) -> float:
        return x.place(min(max(ms, start), end))

    def outline(levels: list[int]) -> str:
        points = [(x.place(point[0]), y.place(level)) for point, level in zip(use.curve, levels)]
        return f"{points[0][0]},0 {_steps(points)} {points[-1][0]},0"

    return MemoryChart(
        highs=outline([high for _, _, high in use.curve]),
        lows=outline([low for _, low, _ in use.curve]),
        reserved=_steps([(place(ms), y.place(high)) for ms, _, high in use.reserved_curve]),
        peak=(place(use.peak_at_ms), y.place(use.peak_bytes)),
        gaps=[(place(since), round(place(until) - place(since), 2)) for since, until in gaps_ms],
        x_ticks=x.ticks(time_label, least_gap=1e-3),
        y_ticks=y.ticks(_size_label, least_gap=1),
    )
