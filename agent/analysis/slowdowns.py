"""A loop's slowdowns: the changes in its time that its epochs, data or load do not account for."""

from __future__ import annotations

from typing import Iterator, TypeVar

from msgspec.structs import replace

from ..trace import kinds
from ..trace.events import ASLEEP, GIL
from .changes import (
    LEAST_RATIO,
    ChangePoint,
    Ranges,
    begin_together,
    find_changes,
    is_long_enough,
    level,
    mean,
    parts_of,
    rises_gradually,
    steps_in,
)
from .details import Details
from .differences import NAMED_RATIO, SURE_RATIO, BeforeAndAfter, CostKind
from .run import Run
from .stacks import short_path
from .step_ranges import ALONE, CostKey, LoopRanges, PerStep, StepRange

_LOAD_RATIO = 1.25
# A server that is busy for less of the time has too few requests for them to hold each other up.
_CROWDED_SHARE = 0.3
_LEAST_IDLE_SHARE = 0.05

_Compared = TypeVar("_Compared", bound=BeforeAndAfter)


class AroundCalls(BeforeAndAfter):
    """Of a server whose Python grew outside its latency. The times are of the two together."""

    def __init__(self, run: Run, loop: LoopRanges, change: ChangePoint, idle: set[CostKey]) -> None:
        super().__init__(run, loop, change, idle)
        if not change.has_ended:  # the last moments are kept, and may lie in a range left out
            to_end = [own for own in loop.ranges if own.start >= change.after[0].start]
            self.later = Details(run, loop.process.pid, to_end)
        latencies = {own.periods: own for own in loop.ranges}
        sides = ([latencies[own.periods] for own in side] for side in (change.before, change.after))
        cause, (before_us, after_us) = self.cause, map(level, sides)
        self._is_outside = bool(cause and 2 * (after_us - before_us) < cause.extra_us)
        if cause:
            self.before_us, self.after_us = before_us + cause.before.us, after_us + cause.after.us

    @property
    def is_in_handler(self) -> bool:
        """Whether a line has grown that is no wait for requests."""
        cause = self.cause
        if not (cause and cause.kind is CostKind.PYTHON and cause.is_sure and self._is_outside):
            return False
        # Without samples of that time, nothing tells a handler from a socket.
        stacks = self.later.stacks(cause.key)
        if not stacks or self.after_us < LEAST_RATIO * self.before_us:
            return False
        if cause.key.cat == ASLEEP:
            return not max(stacks, key=stacks.__getitem__).function.is_standard
        # A thread that polls for requests spends as much of the time there when they are fewer.
        return cause.after.us / self.paces[1] >= NAMED_RATIO * cause.before.us / self.paces[0]


def find_slowdowns(run: Run, loop: LoopRanges) -> list[BeforeAndAfter]:
    """Several may be views of one slowdown."""
    if not is_long_enough(loop.ranges):
        return []
    idle = _waits_for_requests(loop) if loop.is_serving else set()

    def compare(ranges: Ranges, kind: type[_Compared]) -> Iterator[_Compared]:
        for change in find_changes(ranges):
            comparison = kind(run, loop, change, idle)
            if (moved := _while_cause_lasts(comparison)) is not change:
                comparison = kind(run, loop, moved, idle)
            if not any(is_so(comparison) for is_so in _REASONS_TO_LEAVE_OUT):
                yield comparison

    found = list(compare(loop.ranges, BeforeAndAfter))
    explained = [own.change for own in found if own.cause and own.cause.is_sure]
    # A latency runs from the first call to the last, and a handler has Python on both sides.
    # Where an interval has other work, its Python may be anyone's.
    serving = (own for own in loop.ranges if loop.is_serving and own.serving_share >= ALONE)
    ranges = [_with_python(loop, own, idle) for own in serving]
    for own in compare(ranges, AroundCalls):
        if own.is_in_handler and not any(begin_together(own.change, c) for c in explained):
            found.append(own)
    return found


def _while_cause_lasts(comparison: BeforeAndAfter) -> ChangePoint:
    cause, change = comparison.cause, comparison.change
    if not cause or change.is_gradual or cause.after.us < SURE_RATIO * cause.before.us:
        return change
    least = cause.before.us + (cause.after.us - cause.before.us) / 3
    moved = change.bounded_by(lambda own: _cost_of_cause(comparison, [own]) > least)
    return moved if moved.ratio > 1 else change


def _cost_of_cause(comparison: BeforeAndAfter, ranges: Ranges) -> float:
    assert comparison.cause
    return comparison.loop.costs(ranges).get(comparison.cause.key, PerStep()).us


def _comes_from_load(comparison: BeforeAndAfter) -> bool:
    """More requests wait for each other, and fewer find the caches cold."""
    cause, (pace_before, pace_after) = comparison.cause, comparison.paces
    if not comparison.loop.is_serving or (cause and cause.is_sure and cause.runs_more_often):
        return False
    has_more = _LOAD_RATIO * pace_after < pace_before
    if cause and cause.is_sure:
        return has_more and comparison.after_us - cause.after.us >= _CROWDED_SHARE * pace_after
    in_flight = comparison.before_us / pace_before, comparison.after_us / pace_after
    return has_more or _LOAD_RATIO * in_flight[1] < in_flight[0]


def _has_sorted_data(comparison: BeforeAndAfter) -> bool:
    cause = comparison.cause
    if not (cause and cause.has_larger_inputs) or comparison.loop.is_serving:
        return False
    site = comparison.later.inputs[cause.key].site
    is_of_model = bool(site.args.layer) or kinds.is_of_model(site.name)
    return is_of_model and comparison.change.is_one_of_several


def _is_gradual_by_chance(comparison: BeforeAndAfter) -> bool:
    """Noise before a sudden change can make it look so, but its cause does not."""
    cause, change = comparison.cause, comparison.change
    if not (cause and change.is_gradual):
        return False
    costs = [_cost_of_cause(comparison, part) for part in parts_of(change.slow)]
    return not rises_gradually(cause.before.us, costs)


def _recurs(comparison: BeforeAndAfter) -> bool:
    """Whether it was as slow at another time, and for the same cause, as in each epoch."""
    cause = comparison.cause
    return any(
        not cause or 2 * _cost_of_cause(comparison, ranges) >= cause.before.us + cause.after.us
        for ranges in comparison.change.like_times()
    )


_REASONS_TO_LEAVE_OUT = (_comes_from_load, _has_sorted_data, _is_gradual_by_chance, _recurs)


def _waits_for_requests(loop: LoopRanges) -> set[CostKey]:
    """Where a server's threads slept most when it began, and where they sleep in no user's code."""
    first = parts_of(loop.ranges)[0]
    turn, costs = sum(own.turns_us for own in first) / steps_in(first), loop.costs(first, False)
    longest = max((k for k in costs if k.cat == ASLEEP), key=lambda k: costs[k].us, default=None)
    sleeps = (key for key in loop.costs(loop.ranges, False) if key.cat == ASLEEP)
    found = {key for key in sleeps if not key.src or short_path(key.src) != key.src}
    if longest and _LEAST_IDLE_SHARE * turn <= costs[longest].us <= 2 * (turn - mean(first)):
        found.add(longest)
    return found


def _with_python(loop: LoopRanges, own: StepRange, idle: set[CostKey]) -> StepRange:
    costs, others = loop.costs([own], of_spans=False), idle | loop.of_other_threads
    us = sum(cost.us for key, cost in costs.items() if key.cat != GIL and key not in others)
    return replace(own, us=own.us + us * own.steps, median_us=own.median_us + us)
