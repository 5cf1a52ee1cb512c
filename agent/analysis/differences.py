"""What differs, for each iteration, between the times before and after a loop slowed down."""

from __future__ import annotations

import collections
import enum
import functools
import math
import statistics
from typing import NamedTuple

from ..trace import kinds
from ..trace.events import ASLEEP, GIL, RUNNING, STATES
from ..trace.kinds import Category
from .changes import ChangePoint, Ranges, level, parts_of, steps_in
from .details import Details
from .run import Run
from .samples import interval_us
from .step_ranges import ALONE, CostKey, LoopRanges, PerStep

# How many times as much as everything else a cost must grow to be named, and to be sure of it.
# A busy machine can double an operator's time without any sign in the counters.
NAMED_RATIO, SURE_RATIO = 1.5, 3.0
_MORE_OFTEN, _LARGER = 1.3, 1.3
# Of the added time, what the costs that stand out must explain together, and the first alone.
_EXPLAINED, _EXPLAINED_BY_NEW, _EXPLAINED_BY_FIRST = 0.4, 0.25, 0.15
_MISSED_SAMPLES = 3
# Another thread that runs for less of the time does not hold a loop up.
_BUSY_SHARE = 0.3
_FEWER_CORES = 1.25
# What fills between these shares of the time may be a server's one bottleneck.
_SERIAL_SHARES = (0.5, 1.1)


class CostKind(enum.IntEnum):
    """Of two that show the same time, the earlier is the cause."""

    COLLECTION = enum.auto()
    PYTHON = enum.auto()
    OPERATOR = enum.auto()
    OTHER_THREAD = enum.auto()
    FETCH = enum.auto()
    CALL = enum.auto()


_COST_KINDS = {
    Category.PROCESS: CostKind.COLLECTION,
    **dict.fromkeys((RUNNING, ASLEEP), CostKind.PYTHON),
    **dict.fromkeys(
        (Category.OPERATOR, Category.SUB_OPERATOR, Category.PREPARATION), CostKind.OPERATOR
    ),
    Category.FETCH: CostKind.FETCH,
}


class Difference(NamedTuple):
    """`extra_us` is what it grew by beyond what slowed everything."""

    key: CostKey
    kind: CostKind
    before: PerStep
    after: PerStep
    extra_us: float
    is_sure: bool
    has_larger_inputs: bool
    runs_more_often: bool


class BeforeAndAfter:
    """`before_us` and `after_us` are an iteration's time, or a request's latency.

    `idle` are the sleeps in which a server waits for requests.
    """

    def __init__(self, run: Run, loop: LoopRanges, change: ChangePoint, idle: set[CostKey]) -> None:
        self.loop, self.change, self.idle = loop, change, idle
        self.before_us, self.after_us = level(change.before), level(change.after)
        self.later = Details(run, loop.process.pid, change.after)
        self.earlier = Details(run, loop.process.pid, change.before)
        if not self.earlier.periods:
            self.earlier = Details(run, loop.process.pid, change.elsewhere[0])
        self.before, self.after = (
            _usual_costs(loop, change.before),
            _usual_costs(loop, change.after),
        )
        # A short time has too few samples for a median.
        self.before.update(loop.costs(change.before, of_spans=False))
        self.before = self.before or dict(loop.at_start)
        self._unlisted_us = loop.unlisted_us(change.before)
        for key, usual in loop.at_start.items() if self._unlisted_us else ():
            listed = self.before.get(key, PerStep())
            if listed.runs < usual.runs:  # it was too small to be listed throughout
                each = listed.us / listed.runs if listed.runs else usual.us / usual.runs
                us = listed.us + min((usual.runs - listed.runs) * each, self._unlisted_us)
                self.before[key] = PerStep(usual.runs, us)

    @property
    def added_us(self) -> float:
        return self.after_us - self.before_us

    def counters(self, name: str) -> tuple[float, float] | None:
        before, after = (
            self.loop.counter(name, r) for r in (self.change.before, self.change.after)
        )
        return None if after is None else (before or 0.0, after)

    @functools.cached_property
    def waiting_shares(self) -> tuple[float, float]:
        """Of the time in which its threads could run, the part in which they had no core."""
        waiting, used = (self.counters(name) or (0.0, 0.0) for name in (kinds.WAITING, kinds.CPU))
        before, after = (w / (w + u) if min(w, u) > 0 else 0.0 for w, u in zip(waiting, used))
        return before, after

    @property
    def ratio_from_cores(self) -> float:
        before, after = self.waiting_shares
        return (1 - before) / max(1 - after, 0.01)

    def run_ratios(self, *cats: str) -> list[float]:
        """How many times as long each run of each of those spans has become."""
        pairs = ((self.before.get(k), after) for k, after in self.after.items() if k.cat in cats)
        return [
            (after.us / after.runs) / (before.us / before.runs)
            for before, after in pairs
            if before and min(*before, *after) > 0
        ]

    @functools.cached_property
    def paces(self) -> tuple[float, float]:
        """The time on the clock for each iteration. A server's includes its wait for requests."""
        return _pace(self.change.before), _pace(self.change.after)

    @functools.cached_property
    def differences(self) -> list[Difference]:
        """The costs that stand out from the others, by what they add."""
        alike = statistics.median_low(
            self.run_ratios(Category.OPERATOR, Category.DISPATCH) or [1.0]
        )
        found = filter(None, (self._difference(key, alike) for key in self.after if self.before))
        # What grew by far more than this loop did is another's, whose intervals it shares.
        is_mixed = all(own.share < ALONE for own in self.change.after)
        fitting = [own for own in found if not is_mixed or own.extra_us < 2 * self.added_us]
        return sorted(self._without_queueing(fitting), key=lambda own: -own.extra_us)

    def _without_queueing(self, found: list[Difference]) -> list[Difference]:
        """A server's threads sleep in a lock while one after the other passes its bottleneck."""
        least, most = (share * self.paces[1] for share in _SERIAL_SHARES)
        serial = [own for own in found if own.is_sure and least <= own.after.us <= most]
        if not (self.loop.is_serving and serial):
            return found
        first = min(serial, key=lambda own: own.key.cat == ASLEEP)
        return [own for own in found if own is first or own.key.cat != ASLEEP]

    def _difference(self, key: CostKey, alike: float) -> Difference | None:
        before, after = self.before.get(key, PerStep()), self.after[key]
        kind, most_before = _COST_KINDS.get(key.cat, CostKind.CALL), self._most_before(key)
        is_more = after.runs > _MORE_OFTEN * most_before.runs
        is_wait = key.cat == Category.WAIT and not (is_more or kinds.writes_file(key.name))
        if after.us <= before.us or key.cat == GIL or is_wait or key in self.idle:
            return None
        noise, is_larger = max(alike, self.ratio_from_cores, 1.0), self._has_larger_inputs(key)
        if key in self.loop.of_other_threads:
            if after.us < _BUSY_SHARE * self.paces[1]:
                return None
            # What ran all along has more time in a longer step.
            kind, noise = CostKind.OTHER_THREAD, max(self.paces[1] / self.paces[0], 1.0)
        elif is_larger or is_more:
            noise = 1.0
        elif key.cat == ASLEEP:
            noise = max(self.ratio_from_cores, 1.0)
        if after.us < NAMED_RATIO * noise * before.us and not (is_larger or is_more):
            return None
        # A call of MXNet also lasts longer where it waits for the GIL, or for other ranks.
        may_wait = key.cat in (Category.DISPATCH, Category.KVSTORE) or kinds.is_communication(
            key.name
        )
        is_far_slower = after.us >= SURE_RATIO * noise * most_before.us and not may_wait
        is_own = kind is CostKind.OTHER_THREAD or not self._may_lack_core(after.us - before.us)
        is_sure = is_more or is_larger or (is_far_slower and is_own)
        if key.cat == ASLEEP and not self.later.waits_for_others(key):
            is_sure = after.us >= NAMED_RATIO * noise * most_before.us
        return Difference(
            key, kind, before, after, after.us - noise * before.us, is_sure, is_larger, is_more
        )

    def _may_lack_core(self, added_us: float) -> bool:
        """Waits for a core fall on few lines. Unlike real work, they take no more CPU time."""
        percents = self.counters(kinds.CPU)
        if not percents or self.ratio_from_cores < _FEWER_CORES:
            return False
        before, after = (percent / 100 * pace for percent, pace in zip(percents, self.paces))
        return 2 * (after - before) < added_us * (1 - self.waiting_shares[1])

    def _most_before(self, key: CostKey) -> PerStep:
        """With what the samples, or the intervals' lists, may have missed."""
        before, unlisted = self.before.get(key, PerStep()), self._unlisted_us
        if key.cat in STATES:
            missed = _MISSED_SAMPLES * interval_us(self.loop.process) / steps_in(self.change.before)
            return PerStep(0.0, before.us + max(missed, unlisted))
        if not unlisted or key in self.loop.at_start:
            return before
        if before.us > 0:
            return PerStep(before.runs * (1 + unlisted / before.us), before.us + unlisted)
        return PerStep(0.0 if self.loop.at_start else math.inf, unlisted)

    def _has_larger_inputs(self, key: CostKey) -> bool:
        if key.cat != Category.OPERATOR:
            return False
        before, after = self.earlier.inputs.get(key), self.later.inputs.get(key)
        if not before or not after:
            return False
        return after.mean > _LARGER * before.mean and after.large > _LARGER * before.large

    @functools.cached_property
    def _to_explain_us(self) -> float:
        """Requests in flight queue behind each other, so each bears a cost several times."""
        in_flight = self.after_us / self.paces[1] if self.loop.is_serving else 1.0
        return self.added_us / max(in_flight, 1.0)

    @functools.cached_property
    def cause(self) -> Difference | None:
        """It is sure only if such costs make up the slowdown, and did not just grow beside it."""
        first = self._first_difference()
        sure_us = sum(own.extra_us for own in self.differences if own.is_sure)
        # A span that is new just then is no chance, and it also delays the calls around it.
        share = _EXPLAINED_BY_NEW if first and first.runs_more_often else _EXPLAINED
        is_enough = sure_us >= share * self._to_explain_us
        if first and first.is_sure and is_enough:
            return first
        is_likely = (
            sum(own.extra_us for own in self.differences) >= _EXPLAINED * self._to_explain_us
        )
        return first._replace(is_sure=False) if first and is_likely else None

    def _first_difference(self) -> Difference | None:
        added = self._to_explain_us
        lines: dict[tuple[CostKind, str | None], float] = collections.defaultdict(float)
        for own in self.differences:
            lines[own.kind, own.key.src] += own.extra_us
        most = min(max(lines.values(), default=0.0), self.added_us)
        if most < _EXPLAINED_BY_FIRST * added:
            return None
        likely = [line for line, us in lines.items() if 2 * us >= most]
        kind, src = min(likely, key=lambda line: (line[0], abs(lines[line] - self.added_us)))
        on_line = [own for own in self.differences if own.key.src == src]
        first = next(own for own in on_line if own.kind is kind)
        if first.has_larger_inputs:  # they come in through the forward pass
            larger = (own for own in self.differences if own.has_larger_inputs)
            return next((own for own in larger if "backward" not in own.key.name), first)
        # On one line, a span says more than the samples beside it.
        spans = (own for own in on_line if own.key.cat not in STATES and kind is CostKind.PYTHON)
        return next((own for own in spans if 2 * own.extra_us >= first.extra_us), first)


def _pace(ranges: Ranges) -> float:
    times = (sum(own.periods.total() for own in part) / steps_in(part) for part in parts_of(ranges))
    return max(statistics.median_low(times), 1e-3)


def _usual_costs(loop: LoopRanges, ranges: Ranges) -> dict[CostKey, PerStep]:
    """As for the iterations' time, what comes only once does not count."""
    parts = list(filter(None, map(loop.costs, parts_of(ranges))))
    keys = dict.fromkeys(key for part in parts for key in part)
    by_key = {key: [part.get(key, PerStep()) for part in parts] for key in keys}
    return {key: PerStep(*map(statistics.median_low, zip(*own))) for key, own in by_key.items()}
