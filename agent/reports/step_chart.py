"""A stacked bar for each step. Where steps share a bar, it keeps their maximum."""

from __future__ import annotations

import math
from typing import NamedTuple

from .. import units
from ..analysis.results import StepGroup, Steps
from .axis import Axis, Tick, time_label
from .wording import PART_NAMES, iteration_noun

_MAX_LABELS = 5


class Bar(NamedTuple):
    """`pieces` has (part, height) from the bottom up, and adds up to the mean."""

    pieces: list[tuple[str, float]]
    maximum: float
    description: str


class StepChart(NamedTuple):
    """`slowest` is the place of the bar that has the slowest step."""

    title: str
    caption: str
    is_grouped: bool
    bars: list[Bar]
    slowest: int
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def step_chart(steps: Steps) -> StepChart | None:
    groups, noun = steps.series, iteration_noun(steps)
    if not groups:
        return None
    slowest = max(groups, key=lambda group: group.max_ms)
    x, y = Axis(0, len(groups)), Axis(0, 1.05 * slowest.max_ms)
    caption = f"The slowest is {noun} {slowest.slowest:,}, at {units.duration(slowest.max_ms)}."
    caption += " Warm-up is left out." if steps.warmup else ""
    counts = [group.count for group in groups[:-1] or groups]
    if max(counts) > 1:
        size = f"{min(counts):,} to " * (min(counts) < max(counts)) + f"{max(counts):,}"
        caption += f" A bar has the mean of {size} {noun}s, and their maximum."
    labelled = range(0, len(groups), math.ceil(len(groups) / _MAX_LABELS))
    return StepChart(
        "Latency" if steps.serving else "Step time",
        caption,
        is_grouped=any(group.count > 1 for group in groups),
        bars=[_bar(group, steps, y) for group in groups],
        slowest=groups.index(slowest),
        x_ticks=[Tick(x.place(place + 0.5), f"{groups[place].first:,}") for place in labelled],
        y_ticks=y.ticks(time_label),
    )


def _bar(group: StepGroup, steps: Steps, y: Axis) -> Bar:
    # The wait for a request is no part of its latency.
    parts = {
        part: ms
        for part, ms in group.time.parts().items()
        if ms > 0 and not (steps.serving and part == "idle")
    }
    shares = {part: ms / sum(parts.values()) for part, ms in parts.items()}
    noun, mean = iteration_noun(steps), units.duration(group.mean_ms)
    if group.count == 1:
        times = f"{noun.capitalize()} {group.first:,}: {mean}."
    else:
        times = (
            f"{noun.capitalize()}s {group.first:,} to {group.last:,}: mean {mean}; "
            f"{noun} {group.slowest:,} took {units.duration(group.max_ms)}."
        )
    named = (f"{PART_NAMES[part]} {share:.0%}" for part, share in shares.items() if share > 0.005)
    return Bar(
        [(part, y.place(share * group.mean_ms)) for part, share in shares.items()],
        y.place(group.max_ms),
        f"{times} {', '.join(named)}",
    )
