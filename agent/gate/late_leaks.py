"""Leaks to the end of a full file. One may begin after the timeline, or turn out to be none."""

from __future__ import annotations

import bisect
import collections
from typing import Iterator, NamedTuple, Sequence, Tuple

from ..trace.events import Interval
from .late_times import LatePart
from .profile import Origin, Rate
from .rates import ABSENT

_PARTS = 3
# Of the whole growth, this much may come before it begins, or be given back.
_NOISE = 0.1
# What lines hold is known over half a second late, and catches up only at the run's end.
_LAGGING_INTERVALS = 4

Levels = Sequence[Tuple[int, float]]  # a step, and the bytes at it


class _Steps(NamedTuple):
    first: int
    last: int
    interval: Interval


def kept_to_the_end(early: dict[Origin, Rate], part: LatePart) -> dict[Origin, Rate]:
    """`early` is of the timeline."""
    counts: collections.Counter[float] = collections.Counter()
    for piece in part.late.pieces:
        counts[piece.interval.start] += piece.sums.count if piece.sums else 0
    ranges, step = [], part.sums.iterations
    for interval in part.process.process.intervals:
        ranges.append(_Steps(step, step := step + counts[interval.start], interval))
    if step == part.sums.iterations:
        return early
    kept: dict[Origin, Rate] = {}
    for device in sorted({device for own in ranges for device in own.interval.held}):
        for site, levels, leak in _of_device(ranges, device):
            rate = Rate(leak, leak) if leak else _without_proof(early.get(site, ABSENT), levels)
            kept[site] = max(rate, kept.get(site, ABSENT), key=lambda own: own.mean)
    flat = [(part.sums.iterations, 0.0), (step, 0.0)]
    kept = {**{site: _without_proof(rate, flat) for site, rate in early.items()}, **kept}
    return {site: rate for site, rate in kept.items() if rate.mean > 0}


def _of_device(ranges: list[_Steps], device: str) -> Iterator[tuple[Origin, Levels, float]]:
    """Each line that grew, with its leak or 0. Live memory shows best when it did, where nothing
    else moves that."""
    held = [(own.last, own.interval.held[device]) for own in ranges if device in own.interval.held]
    growths = [(step, {o.src or "": o.growth for o in own.lines}) for step, own in held]
    growths.insert(0, (ranges[0].first, {}))
    final, before = growths[-1][1], growths[max(len(growths) - _LAGGING_INTERVALS - 1, 0)][1]
    recent = {src: max(growth - before.get(src, 0), 0) for src, growth in final.items()}
    counter = f"Memory: {device}"
    lows = [
        (own.first, own.interval.counters[counter].low)
        for own in ranges
        if counter in own.interval.counters and own.last > own.first
    ][:-1]  # By the end of the last, the program may have let go of everything.
    in_all = final_leak([*lows, (ranges[-1].last, lows[0][1] + sum(final.values()))]) if lows else 0
    # Each interval may end a little later in an epoch, whose list is cleared. The peak stays then.
    peak_rise = held[-1][1].peak_bytes - min(own.peak_bytes for _, own in held)
    for src in sorted({src for _, growth in growths for src in growth}):
        levels = [(step, growth.get(src, 0)) for step, growth in growths]
        leak = 0.0
        if recent.get(src) and 2 * peak_rise >= levels[-1][1] - levels[1][1]:
            leak = in_all * recent[src] / sum(recent.values()) or final_leak(levels[:-1])
        yield Origin(src=src), levels, leak


def _without_proof(early: Rate, levels: Levels) -> Rate:
    (start, _), (end, growth) = levels[0], levels[-1]
    # So few steps or intervals can only tell whether the timeline's leak went on.
    is_brief = len(levels) <= _LAGGING_INTERVALS + _PARTS or end - start < start / 2
    if early.mean and not early.erratic and is_brief and 2 * growth >= early.mean * (end - start):
        return early
    return Rate(max(early.mean, *_gains_by_part(levels)), erratic=True)


def final_leak(levels: Levels) -> float:
    """The gain of a step, if the level has risen without relenting since it first did, or 0."""
    gains = [after - before for (_, before), (_, after) in zip(levels, levels[1:])]
    noise = _NOISE * sum(gains)
    if noise <= 0 or -sum(gain for gain in gains if gain < 0) > noise:
        return 0.0
    onset = max(place for place, (_, level) in enumerate(levels) if level <= levels[0][1] + noise)
    first, *later = _gains_by_part(levels[onset:])
    # New shapes come ever more seldom, and so do their buffers.
    is_even = first > 0 and 2 * min(later) >= max(first, *later)
    return (
        sum(later) / len(later) if is_even and sum(g > 0 for g in gains[onset:]) >= _PARTS else 0.0
    )


def _gains_by_part(levels: Levels) -> list[float]:
    """For one step, in each third."""
    steps = [step for step, _ in levels]

    def level(step: float) -> float:
        place = min(bisect.bisect_right(steps, step), len(steps) - 1)
        (start, low), (end, high) = levels[place - 1], levels[place]
        return low + (high - low) * (step - start) / max(end - start, 1)

    size = (steps[-1] - steps[0]) / _PARTS
    cuts = [level(steps[0] + part * size) for part in range(_PARTS + 1)]
    return [(after - before) / (size or 1) for before, after in zip(cuts, cuts[1:])]
