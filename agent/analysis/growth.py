"""Whether the lowest level of some memory keeps rising through a loop, and since when."""

from __future__ import annotations

import bisect
import itertools
import statistics
from typing import Iterable, NamedTuple

from .changes import is_lasting
from .curve import Curve
from .loops import Loop
from .step_ranges import StepRange

_MAX_GROUPS = 240
_PIECES, _LEAST_PIECES = 6, 3
# A level that has stood this many times as long as ever before, and for this share of the loop,
# has stopped rising.
_STOOD_LONGER, _STOOD_SHARE = 3, 0.08
_LEAST_LATE_STEPS = 20
# Growth begins where the level has risen by this share of all that is to come.
_FIRST_SHARE = 0.01
# The start of late growth is looked for in the loop's last part, and then in ever shorter ones.
_SHORTER = 0.7


class Mark(NamedTuple):
    """The moment at which `steps` iterations were over. The next has the `number`."""

    time: float
    steps: int
    number: int
    is_interval: bool = False


class Growth(NamedTuple):
    """Of the lowest level, from `first` at the mark `since` to `last` at the mark `until`."""

    first: float
    last: float
    is_steady: bool
    since: Mark
    until: Mark

    @property
    def bytes(self) -> float:
        return self.last - self.first

    @property
    def steps(self) -> int:
        return max(self.until.steps - self.since.steps, 1)


def marks_of(loop: Loop | None, later: Iterable[StepRange]) -> list[Mark]:
    """`later` are the ranges past the end of the timeline."""
    marks = []
    if loop and (rows := loop.measured):
        size = max(len(rows) // _MAX_GROUPS, 1)
        lasts = rows[size - 1 :: size]
        ends = sorted(map(loop.finishes.__getitem__, lasts))
        marks.append(Mark(loop.starts[rows.start], 0, loop.numbers[rows.start]))
        marks += (Mark(e, n + 1 - rows.start, loop.numbers[n] + 1) for e, n in zip(ends, lasts))
    for own in later:
        marks = marks or [Mark(own.start, 0, own.first)]
        marks.append(Mark(own.end, marks[-1].steps + own.steps, own.last + 1, is_interval=True))
    return marks


def growth_of(curve: Curve, marks: list[Mark], may_begin_late: bool = False) -> Growth | None:
    """By iterations and not by time, since the later ones may be slower."""
    if not curve or len(marks) <= 2 * _LEAST_PIECES:
        return None
    # A forked child's loop may begin before the first sample.
    cuts = [max(mark.time, curve.times[0]) for mark in marks]
    # The level of the next interval begins just before it.
    ends = (cut - mark.is_interval for cut, mark in zip(cuts[1:-1], marks[1:]))
    groups = (curve.between(start, max(start, end)) for start, end in zip(cuts, ends))
    lows, highs = zip(*((min(levels), max(levels)) for levels in groups))
    # What is freed later on was not kept. The last group may hold the program's cleaning up.
    kept: list[float] = list(itertools.accumulate(reversed(lows), min))[::-1]
    last = len(kept) - 1

    def since(first: int) -> Growth:
        levels = _by_steps(kept[first:], [mark.steps for mark in marks[first : last + 1]])
        is_steady = _rises_throughout(levels) and not _has_stopped(levels)
        return Growth(kept[first], kept[last], is_steady, marks[first], marks[last])

    def rate(place: int) -> float:
        return (kept[place + 1] - kept[place]) / max(marks[place + 1].steps - marks[place].steps, 1)

    def is_new(first: int) -> bool:
        """A list that is emptied in each epoch has been as long before, perhaps in an interval."""
        within_step = statistics.median(h - low for h, low in zip(highs[-5:], lows[-5:]))
        recent = marks[first].steps - 3 * (marks[last].steps - marks[first].steps)
        reached = (
            high - within_step if mark.is_interval and mark.steps > recent else low
            for low, high, mark in zip(lows, highs, marks[1 : first + 1])
        )
        return bool(2 * max(reached, default=0.0) < kept[first] + kept[last])

    whole, length = since(0), float(last)
    while may_begin_late and not whole.is_steady and length >= 2 * _LEAST_PIECES:
        flat = kept[last - int(length)]
        first = bisect.bisect_right(kept, flat + _FIRST_SHARE * (kept[last] - flat)) - 1
        times = (marks[last].time - marks[place].time for place in (first, 0))
        if last - first >= 2 * _LEAST_PIECES and is_lasting(*times):
            late = since(first)
            if late.is_steady and late.steps >= _LEAST_LATE_STEPS and is_new(first):
                while first and rate(first - 1) > late.bytes / late.steps / 2:
                    first -= 1
                return since(first)
        length *= _SHORTER
    return whole


def _by_steps(levels: list[float], steps: list[int]) -> list[float]:
    """As many levels, at equal numbers of steps. A full file's intervals differ in length."""
    even = []
    for place in range(len(levels)):
        wanted = steps[0] + (steps[-1] - steps[0]) * place / (len(levels) - 1)
        row = min(bisect.bisect_right(steps, wanted), len(steps) - 1)
        share = (wanted - steps[row - 1]) / (steps[row] - steps[row - 1])
        even.append(levels[row - 1] + share * (levels[row] - levels[row - 1]))
    return even


def _rises_throughout(levels: list[float]) -> bool:
    pieces = min((len(levels) + 1) // 2, _PIECES)
    marks = [levels[(len(levels) - 1) * piece // pieces] for piece in range(pieces + 1)]
    least = (levels[-1] - levels[0]) / pieces / 5
    return all(later - earlier > least for earlier, later in zip(marks, marks[1:]))


def _has_stopped(levels: list[float]) -> bool:
    """As a buffer does that has filled."""
    step, reached, rises = (levels[-1] - levels[0]) / len(levels) / 2, levels[0], [0]
    for place, level in enumerate(levels):
        if level > reached + step:
            reached = level
            rises.append(place)
    longest = max((later - earlier for earlier, later in zip(rises, rises[1:])), default=0)
    return len(levels) - 1 - rises[-1] > max(_STOOD_LONGER * longest, _STOOD_SHARE * len(levels))
