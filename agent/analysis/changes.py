"""Where a loop's iterations became slower for long, judged by their times alone."""

from __future__ import annotations

import itertools
import math
import statistics
from typing import Callable, Iterable, Iterator, NamedTuple, Sequence, Tuple

from .step_ranges import StepRange

LEAST_RATIO = 1.25
_LEAST_US = 1e6
# A change that lasts for this share of the loop, or for this long, is no blip.
_LASTING_SHARE, _LASTING_US = 0.02, 30e6
_LEAST_STEPS_BEFORE, _LEAST_STEPS_AFTER = 20, 10
# What ends within this share of the steps, and within this time, was the loop's warm-up.
_WARM_UP_SHARE, _WARM_UP_US = 0.1, 10e6
_PARTS = 5
# Of a sudden rise, this much happens at once.
_JUMP = 0.6
_THRESHOLD_RATIO = 1.2
_SMOOTHED_OVER = 5
_MOST_OF_A_KIND = 4

Ranges = Sequence[StepRange]
_Split = Tuple[Ranges, Ranges, Ranges]


class ChangePoint(NamedTuple):
    """The loop was slower during `slow`, which began at the time `at` with the step `step`.

    `before` and `after` are the ranges to compare, and `elsewhere` those around `slow`.
    """

    before: Ranges
    slow: Ranges
    after: Ranges
    elsewhere: tuple[Ranges, Ranges]
    is_gradual: bool
    at: float
    step: int

    @property
    def ratio(self) -> float:
        return level(self.after) / level(self.before)

    @property
    def has_ended(self) -> bool:
        return bool(self.elsewhere[1])

    @property
    def lost_us(self) -> float:
        return max(sum(own.us for own in self.slow) - steps_in(self.slow) * level(self.before), 0)

    @property
    def is_one_of_several(self) -> bool:
        """Whether the time also rose before it or after it, as up a staircase."""
        sides = map(parts_of, (self.elsewhere[0], self.slow))
        rises = (mean(parts[-1]) / mean(parts[0]) for parts in sides)
        return self.is_gradual or max(rises) ** 3 > self.ratio

    def bounded_by(self, has_cause: Callable[[StepRange], bool]) -> ChangePoint:
        """Noise around a sudden change may have moved its start, or made it seem to end."""
        earlier, later = self.elsewhere
        ranges, first = [*earlier, *self.slow, *later], len(earlier)
        last = first + len(self.slow)
        while first > 1 and has_cause(ranges[first - 1]):
            first -= 1
        while first + 3 < last and not any(map(has_cause, ranges[first : first + 3])):
            first += 1
        while any(map(has_cause, ranges[last : last + 2])):
            last += 1
        if steps_in(ranges[last:]) < _LEAST_STEPS_AFTER:
            last = len(ranges)
        if (first, len(ranges) - last) == (len(earlier), len(later)):
            return self
        return _as_sudden((ranges[:first], ranges[first:last], ranges[last:]))

    def like_times(self) -> Iterator[Ranges]:
        """Other times, at least half as long, in which the loop was nearly as slow."""
        size = steps_in(self.slow) / 2
        least = (level(self.before) + 2 * level(self.after)) / 3
        for side in self.elsewhere:
            for piece in _pieces(side, size):
                if 2 * steps_in(piece) >= size and level(piece) >= least:
                    yield piece


def steps_in(ranges: Ranges) -> int:
    return sum(own.steps for own in ranges)


def mean(ranges: Ranges) -> float:
    return sum(own.us for own in ranges) / steps_in(ranges)


def parts_of(ranges: Ranges) -> list[Ranges]:
    return list(_pieces(ranges, steps_in(ranges) / _PARTS))


def level(ranges: Ranges) -> float:
    """An iteration's time. A slow step that recurs counts, and one that comes once does not."""
    return statistics.median_low(map(mean, parts_of(ranges)))


def _pieces(ranges: Ranges, size: float) -> Iterator[Ranges]:
    """Of about `size` steps each."""
    ends = itertools.accumulate(own.steps for own in ranges)
    places = ((int((end - own.steps / 2) / size), own) for end, own in zip(ends, ranges))
    for _, piece in itertools.groupby(places, key=lambda place: place[0]):
        yield [own for _, own in piece]


def _first(ranges: Ranges, steps: float) -> Ranges:
    """The fewest that have so many steps."""
    ends = itertools.accumulate(own.steps for own in ranges)
    return ranges[: 1 + sum(1 for _ in itertools.takewhile(lambda end: end < steps, ends))]


def _last(ranges: Ranges, steps: float) -> Ranges:
    return _first(ranges[::-1], steps)[::-1]


def is_long_enough(ranges: Ranges) -> bool:
    return len(ranges) > 1 and ranges[-1].end - ranges[0].start >= _LEAST_US


def find_changes(ranges: Ranges) -> list[ChangePoint]:
    """The gradual ones, the earliest first, and then the sudden ones, the clearest first."""
    if not is_long_enough(ranges):
        return []
    logs = [math.log(own.us / own.steps) for own in ranges]
    sums = [0.0, *itertools.accumulate(logs)]

    def contrast(bounds: tuple[int, int]) -> float:
        first, last = bounds
        rise = (sums[last] - sums[first]) / (last - first) - sums[first] / first
        return rise * math.sqrt(first * (last - first) / last)

    ordered = sorted(_proposals(ranges), key=lambda own: (-contrast(own), own))
    splits = list(filter(None, (_split(ranges, *bounds) for bounds in ordered)))
    gradual = sorted(filter(None, map(_gradual, splits)), key=lambda change: change.at)
    return _distinct(gradual) + _distinct(filter(None, map(_sudden, splits)))


def _distinct(changes: Iterable[ChangePoint]) -> list[ChangePoint]:
    kept: list[ChangePoint] = []
    for change in changes:
        kept += [] if any(begin_together(change, other) for other in kept) else [change]
    return kept[:_MOST_OF_A_KIND]


def begin_together(one: ChangePoint, other: ChangePoint) -> bool:
    return 4 * abs(one.at - other.at) < min(own.slow[-1].end - own.at for own in (one, other))


def _proposals(ranges: Ranges) -> set[tuple[int, int]]:
    """For each of many thresholds, the run of ranges that lies above it most, and the final one.

    Batches that come in bursts show only in the smoothed times.
    """
    found, half = set(), _SMOOTHED_OVER // 2
    for reach in (0, half):
        times = [mean(ranges[max(n - reach, 0) : n + reach + 1]) for n in range(len(ranges))]
        rungs = [math.floor(math.log(time, _THRESHOLD_RATIO)) for time in times]
        for threshold in set(rungs):
            first, score, best, bounds = 0, 0, 0, (0, 0)
            for place, rung in enumerate(rungs):
                score += 1 if rung >= threshold else -1
                if score <= 0:
                    first, score = place + 1, 0
                elif score > best:
                    best, bounds = score, (first, place + 1)
            found |= {bounds, (first, len(rungs))}
    return {(first, last) for first, last in found if 0 < first < last}


def _split(ranges: Ranges, first: int, last: int) -> _Split | None:
    """None unless the middle part lasts. It reaches the end, unless the loop recovers."""
    earlier, slow, later = ranges[:first], ranges[first:last], ranges[last:]
    if steps_in(earlier) < _LEAST_STEPS_BEFORE or steps_in(slow) < _LEAST_STEPS_AFTER:
        return None
    if steps_in(later) < _LEAST_STEPS_AFTER or 2 * level(later) > level(earlier) + level(slow):
        slow, later = ranges[first:], []
    us, whole = (own[-1].end - own[0].start for own in (slow, ranges))
    return (earlier, slow, later) if us >= _LEAST_US and is_lasting(us, whole) else None


def is_lasting(us: float, of_loop_us: float) -> bool:
    return us >= min(_LASTING_SHARE * of_loop_us, _LASTING_US)


def _gradual(split: _Split) -> ChangePoint | None:
    earlier, slow, later = split
    parts, low = parts_of(slow), level(earlier)
    after = _last(slow, max(steps_in(slow) / 10, _LEAST_STEPS_AFTER))
    if level(after) < LEAST_RATIO * low or not rises_gradually(low, list(map(mean, parts))):
        return None
    return ChangePoint(earlier, slow, after, (earlier, later), True, slow[0].start, slow[0].first)


def rises_gradually(low: float, levels: list[float]) -> bool:
    """From `low`, through the `levels` of the parts that follow. Noise may undo one rise."""
    rise = levels[-1] - low
    rises = sum(4 * _PARTS * (later - earlier) > rise for earlier, later in zip(levels, levels[1:]))
    return rises >= _PARTS - 2 and min(levels) > low and levels[0] - low < (1 - _JUMP) * rise


def _sudden(split: _Split) -> ChangePoint | None:
    earlier, slow, _ = split
    steps = steps_in(slow)
    is_early = steps_in(earlier) < _WARM_UP_SHARE * sum(map(steps_in, split))
    if is_early and slow[0].start - earlier[0].start < _WARM_UP_US:
        return None
    change, parts = _as_sudden(split), parts_of(slow)
    low, high = level(change.before), level(slow)
    jump = level(_first(slow, steps / 4)) - level(_last(earlier, steps / 4))
    usual = max(low, level(earlier))
    if len(parts) >= _PARTS:
        is_steady = min(map(mean, parts)) >= math.sqrt(LEAST_RATIO) * usual
    else:  # as in long intervals, a few slow steps would raise every mean
        is_steady = min(own.median_us for own in slow) >= math.sqrt(high * usual)
    if high < LEAST_RATIO * usual or not is_steady:
        return None
    return change if jump >= _JUMP * (high - low) else None


def _as_sudden(split: _Split) -> ChangePoint:
    earlier, slow, later = split
    # The last range before it may have its first steps.
    before = _last(earlier[:-1] or earlier, max(4 * steps_in(slow), _LEAST_STEPS_BEFORE))
    low = level(_last(before, steps_in(slow) / 4))
    high = max(level(_first(slow, steps_in(slow) / 4)), LEAST_RATIO * low)
    onset = _onset([*earlier[-2:], *slow[:3]], low, high)
    return ChangePoint(before, slow, slow, (earlier, later), False, *onset)


def _onset(ranges: Ranges, low: float, high: float) -> tuple[float, int]:
    """The time and the step at which the level changed, from how much the ranges have of each."""
    shares = [min(max((own.us / own.steps - low) / (high - low), 0.0), 1.0) for own in ranges]
    # The cut that leaves the fewest steps on the wrong side, so that a blip before it has no say.
    wrong = (own.steps * (2 * share - 1) for own, share in zip(ranges[:-1], shares))
    misplaced = [0.0, *itertools.accumulate(wrong)]
    place = misplaced.index(min(misplaced))
    # That range may begin with quick steps, or the one before end with slow ones.
    if place and shares[place - 1] > 1 - shares[place]:
        place -= 1
    own, share = ranges[place], shares[place]
    slow_time = share * high / (share * high + (1 - share) * low)
    step = own.last + 1 - round(share * (own.last + 1 - own.first))
    return own.end - slow_time * (own.end - own.start), step
