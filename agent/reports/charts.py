"""The geometry of the HTML report's charts. The template draws them."""

from __future__ import annotations

import math
from typing import Callable, Iterator, NamedTuple

from .. import units
from ..analysis.results import LayerRow, MemoryUse, StepGroup
from .layer_names import without_repeats
from .sections import PART_NAMES

WIDTH, HEIGHT = 520, 220
LEFT, RIGHT, TOP, BOTTOM = 62, WIDTH - 16, 10, HEIGHT - 24

_SMALLEST_LAYER_SHARE = 0.0002


class Tick(NamedTuple):
    position: float
    label: str


class Axis(NamedTuple):
    """Maps values from `low` to `high` on to pixels from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def place(self, value: float) -> float:
        fraction = (value - self.low) / ((self.high - self.low) or 1.0)
        return round(self.start + fraction * (self.end - self.start), 2)

    def ticks(self, label: Callable[[float], str], least_gap: float = 1e-6) -> list[Tick]:
        rough = max((self.high - self.low) / 5, least_gap)
        power = 10 ** math.floor(math.log10(rough))
        gap = next((m * power for m in (1, 2, 5) if m * power >= rough), 10 * power)
        numbers = range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
        return [Tick(self.place(number * gap), label(number * gap)) for number in numbers]


def _round_time(ms: float) -> str:
    return f"{ms / 1000:g} s" if ms >= 1000 else f"{ms:g} ms"


class Bar(NamedTuple):
    """`pieces` has (part, top, height)."""

    x: float
    width: float
    pieces: list[tuple[str, float, float]]
    tip: str


class StepChart(NamedTuple):
    bars: list[Bar]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def step_chart(groups: list[StepGroup]) -> StepChart:
    """A stacked bar for each step, or for the mean of each group of steps."""
    x = Axis(0, len(groups), LEFT, RIGHT)
    y = Axis(0, 1.05 * max(group.time.wall_ms / group.count for group in groups), BOTTOM, TOP)
    slot = (RIGHT - LEFT) / len(groups)
    width = min(slot * 0.8, 48) if slot > 4 else slot
    bars = []
    for number, group in enumerate(groups):
        last = group.first + group.count - 1
        name = f"Step {group.first}" if group.count == 1 else f"Steps {group.first}-{last}, mean"
        tip = [f"{name}: {units.duration(group.time.wall_ms / group.count)}"]
        pieces, level = [], 0.0
        for part, total_ms in group.time.parts().items():
            if total_ms > 0:
                below, level = level, level + total_ms / group.count
                pieces.append((part, y.place(level), round(y.place(below) - y.place(level), 2)))
                tip.append(f"{PART_NAMES[part]}: {units.duration(total_ms / group.count)}")
        left = round(x.place(number + 0.5) - width / 2, 2)
        bars.append(Bar(left, round(width, 2), pieces, "\n".join(tip)))
    labelled = range(0, len(groups), math.ceil(len(groups) / 8))
    x_ticks = [Tick(x.place(number + 0.5), f"{groups[number].first:,}") for number in labelled]
    return StepChart(bars, x_ticks, y.ticks(_round_time))


class MemoryChart(NamedTuple):
    """`highs` and `lows` are SVG points: the extremes within each moment."""

    highs: str
    lows: str
    peak: tuple[float, float]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def memory_chart(use: MemoryUse) -> MemoryChart:
    start, end = use.curve[0][0], use.curve[-1][0]
    x = Axis(start, end, LEFT, RIGHT)
    y = Axis(0, 1.08 * max(use.peak_bytes, 1, *(point[2] for point in use.curve)), BOTTOM, TOP)

    def outline(levels: list[int]) -> str:
        times = [x.place(point[0]) for point in use.curve]
        corners = (
            f"{left},{y.place(level)} {right},{y.place(level)}"
            for left, right, level in zip(times, [*times[1:], times[-1]], levels)
        )
        return f"{times[0]},{BOTTOM} {' '.join(corners)} {times[-1]},{BOTTOM}"

    return MemoryChart(
        highs=outline([high for _, _, high in use.curve]),
        lows=outline([low for _, low, _ in use.curve]),
        peak=(x.place(min(max(use.peak_at_ms, start), end)), y.place(use.peak_bytes)),
        x_ticks=x.ticks(_round_time, least_gap=1e-3),
        y_ticks=y.ticks(lambda size: units.size(size).replace(".0 ", " "), least_gap=1),
    )


class Tile(NamedTuple):
    """A block of the icicle. `left` and `width` are shares of the whole."""

    name: str
    depth: int
    left: float
    width: float
    forward_share: float
    tip: str


class _Block:
    def __init__(self) -> None:
        self.forward_ms = self.total_ms = 0.0
        self.children: dict[str, _Block] = {}


def icicle(layers: list[LayerRow]) -> list[Tile]:
    """Each block as wide as the operator time inside it, with its children beneath it."""
    root = _Block()
    for layer in layers:
        blocks = [root]
        for name in without_repeats(layer.name):
            blocks.append(blocks[-1].children.setdefault(name, _Block()))
        for block in blocks:
            block.forward_ms += layer.forward_ms
            block.total_ms += layer.total_ms
    return list(_tiles(root, [], 0.0, root.total_ms)) if root.total_ms > 0 else []


def _tiles(block: _Block, path: list[str], left: float, whole_ms: float) -> Iterator[Tile]:
    width = block.total_ms / whole_ms
    if width < _SMALLEST_LAYER_SHARE:
        return
    tip = (
        f"{'/'.join(path) or 'All layers'}: {units.duration(block.total_ms)} ({width:.1%}); "
        f"forward {units.duration(block.forward_ms)}, "
        f"backward {units.duration(max(block.total_ms - block.forward_ms, 0.0))}"
    )
    name = path[-1] if path else "All layers"
    yield Tile(name, len(path), left, width, block.forward_ms / block.total_ms, tip)
    for child_name, child in sorted(block.children.items(), key=lambda item: -item[1].total_ms):
        yield from _tiles(child, [*path, child_name], left, whole_ms)
        left += child.total_ms / whole_ms
