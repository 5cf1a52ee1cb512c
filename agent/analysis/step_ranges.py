"""A loop as a series of ranges of steps: those of the timeline, and then a full file's intervals.

Both kinds have the same figures, so that any two times of a run can be compared.
"""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
import statistics
from typing import Dict, Iterable, Iterator, NamedTuple, Sequence

from msgspec import Struct

from ..trace.events import RUNNING, STATES, Interval
from ..trace.kinds import Kind
from .distribution import quantiles_of_bins
from .late_time import Piece
from .loops import Loop
from .periods import Periods, union
from .processes import ProcessAnalysis
from .reported import ReportedPhase
from .run import Site
from .samples import all_sampled_in, sampled_in
from .span_table import SpanTable
from .stacks import MXNET, USER, Stack
from .tally import Tally

_RANGES, _LEAST_STEPS = 200, 4
# Near the end, a range takes no more than this share of the time that is left.
_SHARE_OF_REST = 1 / 8
_WITHOUT_COST = (Kind.MODEL_CALL, Kind.BULK, Kind.PRIMITIVE, Kind.TEST, Kind.OTHER)
# An interval's costs are those of all that ran in it. They count where this loop has the first
# share of its time, or else the second.
ALONE, _LEAST_SHARE = 0.9, 0.4


class CostKey(NamedTuple):
    """`cat` is a span's category, or the state of samples."""

    cat: str
    name: str
    src: str | None

    @classmethod
    def of(cls, site: Site) -> CostKey:
        return cls(site.cat, site.name, site.args.src)


class PerStep(NamedTuple):
    runs: float = 0.0
    us: float = 0.0


Costs = Dict[CostKey, Tally]


class StepRange(Struct):
    """`steps` iterations, from number `first` to `last`, which took `us`, or had that latency.

    `turns_us` also has a server's time between its requests.
    """

    start: float
    end: float
    steps: int
    first: int
    last: int
    us: float
    median_us: float
    turns_us: float
    periods: Periods
    interval: Interval | None = None
    share: float = 1.0  # of the time in its interval
    serving_share: float = 1.0  # that of all loops that serve requests
    bins: Sequence[tuple[float, int]] = ()  # an interval's times, and how many steps had each


class LoopRanges:
    """Of what the window has of a loop."""

    def __init__(self, analysis: ProcessAnalysis, phase: ReportedPhase) -> None:
        loop = phase.detail.loop if phase.detail else None
        self.process, self.is_serving = analysis.process, bool(phase.steps and phase.steps.serving)
        self._phase, self._threads = phase, set(loop.threads) if loop else set()
        self._loops = analysis.whole.loops
        self._excerpts = analysis.excerpts
        self._on_timeline = [own for own in _of_timeline(loop) if own.us > 0] if loop else []
        self.ranges = [*self._on_timeline, *later_ranges(analysis, phase)]

    def costs(self, ranges: Sequence[StepRange], of_spans: bool = True) -> dict[CostKey, PerStep]:
        alone = [own for own in ranges if own.share >= ALONE]
        ranges = alone or [own for own in ranges if own.share >= _LEAST_SHARE]
        sums, steps = _no_costs(), sum(own.steps for own in ranges)
        for own in ranges:
            for key, count, us in self._costs(own, of_spans):
                sums[key].add(0 if key.cat in STATES else count, us)
        return {key: PerStep(own.count / steps, own.us / steps) for key, own in sums.items()}

    def _costs(self, own: StepRange, of_spans: bool) -> Iterator[tuple[CostKey, int, float]]:
        for cost in own.interval.costs if own.interval else ():
            key = CostKey(cost.cat, cost.name, cost.src)
            if own.share < ALONE and key in self._of_other_loops:
                continue
            if (
                (key.cat == RUNNING or key not in self.of_other_threads)
                if key.cat in STATES
                else of_spans
            ):
                yield key, cost.count, cost.us
        if not own.interval:
            for costs in (self._samples, self._spans) if of_spans else (self._samples,):
                yield from (
                    (key, tally.count, tally.us) for key, tally in costs[own.periods].items()
                )

    def unlisted_us(self, ranges: Sequence[StepRange]) -> float:
        """What a cost may have taken in each step, and yet be missing from the intervals' lists."""
        lists = (own.interval.costs for own in ranges if own.interval)
        us = sum(min(cost.us for cost in costs) for costs in lists if costs)
        return us / sum(own.steps for own in ranges)

    @functools.cached_property
    def at_start(self) -> dict[CostKey, PerStep]:
        """The timeline's costs, of which none is left out."""
        return self.costs(self._on_timeline)

    @functools.cached_property
    def of_other_threads(self) -> set[CostKey]:
        """The samples that the timeline and the excerpts show mostly on other threads."""
        processes, threads = [self.process], set(self._threads)
        if self._excerpts:
            processes.append(self._excerpts.process)
            loops = (
                own for own in self._excerpts.loops_with_cut_turns if own.key == self._phase.key
            )
            threads.update(thread for loop in loops for thread in loop.threads)
        balance: dict[CostKey | None, float] = collections.defaultdict(float)
        for process in processes if threads else ():
            for own in all_sampled_in(process, [self._phase.periods.extent()]):
                key = key_of_sample(own.stack, own.state)
                balance[key] += -own.us if own.thread in threads else own.us
        return {key for key, us in balance.items() if key and us > 0}

    @functools.cached_property
    def _of_other_loops(self) -> set[CostKey | None]:
        """The costs that the timeline shows more often in other loops than in this one."""
        balance: dict[CostKey | None, int] = collections.defaultdict(int)
        process = self.process
        for loop in self._loops:
            sign = -1 if loop.key == self._phase.key else 1
            periods = union(zip(loop.starts, loop.finishes))
            for table, (start, end) in itertools.product(process.span_tables(), periods):
                for number in table.sites[table.starting_in(start, end)]:
                    balance[self._keys[number]] += sign
            for thread in set(loop.threads):
                for own in sampled_in(process, thread, periods):
                    balance[key_of_sample(own.stack, own.state)] += sign
        return {key for key, count in balance.items() if count > 0}

    @functools.cached_property
    def _keys(self) -> list[CostKey]:
        return list(map(CostKey.of, self.process.sites))

    def counter(self, name: str, ranges: Sequence[StepRange]) -> float | None:
        """Its mean over time, where it is known."""
        curve, total, time = self.process.counters.get(name), 0.0, 0.0
        for own in ranges:
            if own.interval and name in own.interval.counters:
                total += own.interval.counters[name].mean * (own.end - own.start)
                time += own.end - own.start
            elif curve and not own.interval and own.end > curve.times[0]:
                start = max(own.start, curve.times[0])
                total, time = total + curve.integral([(start, own.end)]), time + own.end - start
        return total / time if time > 0 else None

    @functools.cached_property
    def _cuts(self) -> list[tuple[float, float, Periods]]:
        return [(*period, own.periods) for own in self._on_timeline for period in own.periods]

    @functools.cached_property
    def _spans(self) -> dict[Periods, Costs]:
        process, cuts = self.process, self._cuts
        ends = [end for _, end, _ in cuts]
        found: dict[Periods, Costs] = collections.defaultdict(_no_costs)
        for table in process.span_tables():
            first = bisect.bisect_left(ends, table.starts[0]) if table else len(cuts)
            for start, end, own in cuts[first:]:
                if start > table.starts[-1]:
                    break
                times = table.durations_by_site(table.starting_in(start, end))
                for number, durations in times.items():
                    if process.sites[number].kind not in _WITHOUT_COST:
                        found[own][self._keys[number]].add(len(durations), sum(durations))
        return found

    @functools.cached_property
    def _samples(self) -> dict[Periods, Costs]:
        process, cuts = self.process, self._cuts
        ends = [end for _, end, _ in cuts]
        found: dict[Periods, Costs] = collections.defaultdict(_no_costs)
        for thread, data in process.samples.items():
            for taken, us, state, _, stack in SpanTable(data).rows_with_stacks():
                key = key_of_sample(process.stacks[stack], STATES[state])
                if key and (key.cat == RUNNING or thread in self._threads):
                    place = bisect.bisect_right(ends, taken)
                    while place < len(cuts) and cuts[place][0] < taken + us:
                        start, end, own = cuts[place]
                        found[own][key].add(0, min(end, taken + us) - max(start, taken))
                        place += 1
        return found


def _no_costs() -> Costs:
    return collections.defaultdict(Tally)


def key_of_sample(stack: Stack | None, state: str) -> CostKey | None:
    """As capture has it in an interval. Spans have the time under MXNet's own frames."""
    frames = stack.outwards() if stack else ()
    frame = next((own for own in frames if own.function.owner in (USER, MXNET)), stack)
    if not frame or frame.function.owner == MXNET:
        return None
    return CostKey(state, frame.function.name, frame.src)


def _of_timeline(loop: Loop) -> Iterator[StepRange]:
    until = -float("inf")
    for rows in _groups(loop):
        durations, ends = loop.durations[rows], loop.finishes[rows]
        start, until = max(until, min(loop.starts[rows])), max(until, *ends)
        # A server's samples count between its requests too, as they do in an interval.
        turns = [(start, until)] if loop.is_serving else zip(loop.starts[rows], ends)
        numbers, periods = loop.numbers[rows], union(turns).between(start, until)
        yield StepRange(
            *(start, until, len(durations), min(numbers), max(numbers)),
            *(sum(durations), statistics.median(durations), sum(ends) - sum(loop.starts[rows])),
            periods,
        )


def _groups(loop: Loop) -> Iterable[slice]:
    """Each is short both in steps and in time, so that a quick start and a slow end both show."""
    rows = loop.measured
    if len(rows) < _LEAST_STEPS:
        return []
    most_steps, end = max(len(rows) // _RANGES, _LEAST_STEPS), loop.finishes[rows[-1]]
    most_us, firsts = (end - loop.starts[rows.start]) / _RANGES, [rows.start]
    while True:
        first = firsts[-1]
        until = loop.starts[first] + min(most_us, _SHARE_OF_REST * (end - loop.starts[first]))
        last = min(first + most_steps, rows.stop)
        last = bisect.bisect_left(loop.finishes, until, first + _LEAST_STEPS, last)
        if last + _LEAST_STEPS > rows.stop:
            return map(slice, firsts, [*firsts[1:], rows.stop])
        firsts.append(last)


def later_ranges(analysis: ProcessAnalysis, phase: ReportedPhase) -> Iterator[StepRange]:
    """Those past the end of the timeline."""
    pieces = analysis.late.pieces if analysis.late is not None else []
    pending: list[Piece] = []
    for _, group in itertools.groupby(pieces, key=lambda piece: piece.interval.start):
        together = list(group)
        for piece in (own for own in together if own.loop and own.loop.key == phase.key):
            pending.append(piece)
            if own := _of_pieces(pending, together):
                pending = []
                yield own


def _share_of(part: Iterable[Piece], whole: list[Piece]) -> float:
    wall = sum(piece.wall for piece in whole)
    return sum(piece.wall for piece in part) / wall if wall > 0 else 1.0


def _of_pieces(pieces: list[Piece], together: list[Piece]) -> StepRange | None:
    """`together` are all those in the interval of the last."""
    interval, loop, sums, *_ = pieces[-1]
    if not (loop and sums):
        return None
    bins = [own for own in sums.reported_times(loop.is_serving).bins if own[1]]
    turns_us = sums.us
    if not loop.has_times:  # an iteration has several steps, so only their mean is known
        counted = [piece.sums for piece in pieces if piece.sums]
        count = int(sum(own.count for own in counted) / loop.steps_in_iteration + 0.5)
        turns_us = 1000 * sum(piece.time.wall_ms for piece in pieces)
        us = turns_us - 1000 * sum(piece.time.idle_ms for piece in pieces)
        bins = [(us / count, count)] if count else []
    if not any(us > 0 for us, _ in bins):
        return None
    return StepRange(
        *(interval.start, interval.until, sum(count for _, count in bins), sums.first, sums.last),
        *(sum(us * count for us, count in bins), quantiles_of_bins(bins, 0.5)[0], turns_us),
        Periods([(interval.start, interval.until)]),
        interval,
        share=_share_of(pieces[-1:], together),
        serving_share=_share_of((p for p in together if p.loop and p.loop.is_serving), together),
        bins=bins,
    )
