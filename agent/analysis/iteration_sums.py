"""A process's operators, calls and allocations, summed by phase, by site and by iteration."""

from __future__ import annotations

import bisect
import collections
import heapq
import itertools
import math
import operator
from array import array
from typing import Iterable, Iterator, Tuple

from ..trace.kinds import Kind
from .entries import find_entries
from .loops import Loop, clock_periods, queueing_periods
from .pace import Queued, engine_pace
from .periods import Periods, union
from .phases import Phases, loop_periods
from .run import LEAST_PAUSE_US, ROUNDING_US, ProcessRun, Site
from .span_table import SpanTable
from .thread_steps import INFERENCE, TRAIN, LoopKey
from .timing import MAX_STEP_GROUPS, Timer, Timing
from .window import OTHER, STARTUP, Selection, Window

# What lies between two entries of the main loop, as at the end of an epoch.
BETWEEN = "between"
WHOLE = "whole"

_WARM_UP = "warm-up"
_CALLS = (Kind.WAIT, Kind.CUSTOM_BODY, Kind.DISPATCH, Kind.FETCH)
# A span that starts on a boundary belongs to what follows, however its time was rounded.
_EARLY_US = ROUNDING_US / 2

# A step's row, its thread, and whether it follows a pause.
_Mark = Tuple[float, float, int, int, int, bool]


class Series:
    """One site's spans. An amount is microseconds, or the bytes of an allocation."""

    __slots__ = ("amounts", "counts", "first_amount", "first_time", "iterations")

    def __init__(self, first_time: float, first_amount: float) -> None:
        self.iterations, self.counts, self.amounts = array("i"), array("d"), array("d")
        self.first_time, self.first_amount = first_time, first_amount

    def add(self, iteration: int, amount: float) -> None:
        if self.iterations and self.iterations[-1] == iteration:
            self.counts[-1] += 1
            self.amounts[-1] += amount
        else:
            self.iterations.append(iteration)
            self.counts.append(1)
            self.amounts.append(amount)


class PhaseSums:
    """Those of all phases of one kind. Work that has no iterations is the one iteration 0.

    `spans` is in order of each site's first span. `recurs` says that the phase came between
    entries of the main loop more than once. `periods` are when Python ran it, by process, and
    `ends` when it had queued each iteration of a loop.
    """

    def __init__(self, iterations: int = 1) -> None:
        self.iterations = iterations
        self.timings: list[Timing] = []
        self.periods: dict[int, Periods] = {}
        self.ends: list[float] = []
        self.recurs = False
        self.spans: dict[Site, Series] = {}
        self.allocations: dict[Site, Series] = {}

    def add_time(self, timer: Timer, periods: Periods) -> PhaseSums:
        """Of work that is no loop."""
        self.timings.append(timer.of_work(periods, sleep_is_idle=False))
        self.periods[timer.process.pid] = periods
        return self

    def counts(self, series: Iterable[Series]) -> dict[int, float]:
        """By iteration, of those that have any."""
        return self._added(zip(own.iterations, own.counts) for own in series)

    def amounts(self, series: Iterable[Series]) -> dict[int, float]:
        return self._added(zip(own.iterations, own.amounts) for own in series)

    def _added(self, columns: Iterable[Iterable[tuple[int, float]]]) -> dict[int, float]:
        sums: dict[int, float] = collections.defaultdict(float)
        for iteration, value in itertools.chain.from_iterable(columns):
            if iteration < self.iterations:  # a caller may have cut off the last ones
                sums[iteration] += value
        return sums


class Schedule:
    """Which iteration of which phase each moment belongs to."""

    def __init__(self, phase: str) -> None:
        self.starts = array("d", [-math.inf])
        self.phases, self.iterations = [phase], array("i", [0])

    def begin(self, time: float, phase: str, iteration: int = 0) -> None:
        """It replaces whatever was to follow."""
        place = max(bisect.bisect_left(self.starts, time - _EARLY_US), 1)
        del self.starts[place:], self.phases[place:], self.iterations[place:]
        self.starts.append(time - _EARLY_US)
        self.phases.append(phase)
        self.iterations.append(iteration)

    def at(self, time: float) -> tuple[str, int]:
        place = bisect.bisect_right(self.starts, time) - 1
        return self.phases[place], self.iterations[place]


def sums_of_whole(phases: Phases, selection: Selection, window: Window) -> dict[str, PhaseSums]:
    """All that a window holds, warm-up included, as one iteration."""
    if window.phase or window.steps:
        periods = union(*(phase.periods for phase in phases.within(window)))
    else:
        periods = phases.working & (selection.started or phases.working)
    sums = {WHOLE: PhaseSums().add_time(phases.timer, periods)}
    fill(sums, selection, Schedule(WHOLE))
    return sums


def sums_by_phase(phases: Phases, window: Window, as_first_release: bool) -> dict[str, PhaseSums]:
    """The main kind of loop comes first. No phase has the warm-up of a loop."""
    process, loops, sums = phases.process, phases.loops_in(window), {}
    timed = list(zip(loops, loop_periods(loops, process)))
    for kind in (TRAIN, INFERENCE):
        own = [(loop, periods) for loop, periods in timed if loop.kind == kind]
        turns = [
            turn
            for loop, _ in own
            for turn in itertools.islice(zip(loop.since, loop.until), loop.has_warm_up, None)
        ]
        if turns:
            found = sums[kind] = PhaseSums(len(turns))
            found.timings = [phases.timer.of_loop(*pair, MAX_STEP_GROUPS, False) for pair in own]
            found.periods[process.pid] = union(turns)
            found.ends = sorted(end for _, end in turns)
    if not sums:
        return sums
    with_one_off = window.is_whole and not as_first_release
    one_off = _add_one_off(sums, phases, loops) if with_one_off else Schedule(OTHER)
    fill(sums, Selection(process), _schedule_of(loops, one_off), as_first_release)
    return sums


def _add_one_off(sums: dict[str, PhaseSums], phases: Phases, loops: list[Loop]) -> Schedule:
    """Adds the phases outside loops, and returns their schedule as if there were no loops."""
    main = [loop for loop in loops if loop.kind == next(iter(sums))]
    entries = queueing_periods(main)
    # How often a server's threads are all idle is chance.
    gaps = array("d") if any(loop.is_serving for loop in main) else entries.ends[:-1]
    schedule = Schedule(STARTUP)
    began = min(loop.since[0] for loop in loops)
    schedule.begin(began, OTHER)
    rest, timer = phases.process.recorded - clock_periods(loops), phases.timer
    if gaps:
        for number, start in enumerate(gaps):
            schedule.begin(start, BETWEEN, number)
        schedule.begin(entries.ends[-1], OTHER)
        first = min(loop.starts[0] for loop in main)
        last = max(loop.finishes[-1] for loop in main)
        sums[BETWEEN] = PhaseSums(len(gaps)).add_time(timer, rest.between(first, last))
        rest -= Periods([(first, last)])
        sums[BETWEEN].recurs = len(gaps) > 1
    if TRAIN in sums and INFERENCE in sums:
        places = {schedule.at(t) for loop in loops if loop.kind == INFERENCE for t in loop.since}
        sums[INFERENCE].recurs = sum(phase == BETWEEN for phase, _ in places) > 1
    sums[STARTUP] = PhaseSums().add_time(timer, rest.between(-math.inf, began))
    sums[OTHER] = PhaseSums().add_time(timer, rest.between(began, math.inf))
    return schedule


def _schedule_of(loops: list[Loop], one_off: Schedule) -> Schedule:
    """An operator does not say which thread queued it, so the latest iteration to begin has it."""
    schedule = Schedule(one_off.phases[0])
    numbers: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)
    last_end, last_to_end = -math.inf, (OTHER, 0)
    for start, end, phase in heapq.merge(*map(_queued_iterations, loops)):
        owner = phase, next(numbers[phase])
        schedule.begin(start, *owner)
        if end < last_end:
            schedule.begin(end, *last_to_end)
        else:
            last_end, last_to_end = end, owner
        schedule.begin(last_end, *one_off.at(last_end))
    return schedule


def _queued_iterations(loop: Loop) -> Iterator[tuple[float, float, str]]:
    starts: Iterable[float] = loop.since
    if len(set(loop.threads)) > 1 and loop.is_serving:  # without the wait for each request
        starts = map(operator.sub, loop.until, loop.durations)
    phases = itertools.chain([_WARM_UP] * loop.has_warm_up, itertools.repeat(loop.kind))
    return zip(starts, loop.until, phases)


def fill(
    sums: dict[str, PhaseSums],
    selection: Selection,
    schedule: Schedule,
    as_first_release: bool = False,
) -> None:
    process = selection.process
    # That release charged a CustomOp's inner work to the step in which it ran.
    inner = (Kind.SUB_OPERATOR, Kind.CUSTOM_BODY) if as_first_release else ()
    by_start = {site.number for site in process.sites if site.kind in inner}
    spans = {phase: own.spans for phase, own in sums.items()}
    allocations = {phase: own.allocations for phase, own in sums.items()}
    for tables, data in ((spans, process.operators), (allocations, process.allocations)):
        table = selection.queued_rows(data)
        times = process.queue_times(table)
        if by_start:
            both = zip(times, table.starts, table.sites)
            times = (start if site in by_start else queued for queued, start, site in both)
        rows = zip(times, table.durations, table.sites)
        _add_rows(tables, rows, process.sites, schedule)
    wanted = {site.number for site in process.sites if site.kind in _CALLS}
    for table in map(selection.called_rows, (*process.threads.values(), process.others)):
        rows = zip(table.starts, table.durations, table.sites)
        _add_rows(spans, table.at_sites(wanted, rows), process.sites, schedule)


def _add_rows(
    tables: dict[str, dict[Site, Series]],
    rows: Iterable[tuple[float, float, int]],
    sites: list[Site],
    schedule: Schedule,
) -> None:
    starts, since, until = schedule.starts, math.inf, -math.inf
    for time, amount, number in rows:
        if not since <= time < until:
            place = bisect.bisect_right(starts, time)
            since, until = starts[place - 1], starts[place] if place < len(starts) else math.inf
            table = tables.get(schedule.phases[place - 1])
            iteration = schedule.iterations[place - 1]
        if table is not None:
            series = table.get(sites[number])
            if series is None:
                series = table[sites[number]] = Series(time, amount)
            series.add(iteration, amount)


def is_of_first_release(process: ProcessRun) -> bool:
    """Its steps do not name their thread, and its operators do not say when they were queued."""
    if process.steps or process.process.info.engine != "tap":
        return 0 in process.steps
    return max(SpanTable(process.operators).extras, default=0) < 0


def redivide_at_marks(phases: Phases) -> None:
    """Replaces the loops by the one that the first release saw. Each of its iterations has all
    that happened from one step's mark to the next, be it validation or one-off work."""
    process = phases.process
    is_old = is_of_first_release(process)
    kind, marks = _old_marks(process) if is_old else (phases.main_kind, _marks(phases))
    phases.main_kind = kind
    if not kind:
        phases.loops = []
        return
    loop = Loop(LoopKey(kind, None, None))
    first = next((own for own in phases.loops if own.kind == kind), None)
    loop.has_warm_up = first.has_warm_up if first and not is_old else marks[0][2] == 0
    unpaused: list[Queued] = []
    for end, length, index, site, thread, follows_pause in marks:
        if follows_pause or not unpaused:
            unpaused.append(Queued(end - length, array("d"), follows_pause))
        start, ends, _ = unpaused[-1]
        loop.since.append(ends[-1] if ends else start)
        ends.append(end)
        loop.until.append(end)
        loop.numbers.append(index)
        loop.steps.append(site)
        loop.threads.append(thread)
    clocks, loop.finished_before = engine_pace(process, unpaused)
    for clock in clocks:
        loop.starts += clock[:-1]
        loop.finishes += clock[1:]
    loop.durations = array("d", map(operator.sub, loop.finishes, loop.starts))
    loop.entry_count = len(unpaused)
    phases.loops = [loop]


def _marks(phases: Phases) -> list[_Mark]:
    return sorted(
        (*row, thread, entry.follows_pause and not place)
        for thread, (steps, entries) in find_entries(phases.process).items()
        for entry in entries
        if entry.key.kind == phases.main_kind
        for place, row in enumerate(steps.rows(entry.first, entry.last))
    )


def _old_marks(process: ProcessRun) -> tuple[str | None, list[_Mark]]:
    """Its operators are placed by these alone, whatever other loops the model can infer."""
    rows = list(SpanTable(process.steps.get(0, b"")).rows())
    training = [row for row in rows if process.sites[row[3]].args.kind == TRAIN]
    thread = next(iter(process.busiest_threads), 0)
    marks, before = [], math.inf
    for end, length, index, site in training or rows:
        marks.append((end, length, index, site, thread, end - length > before + LEAST_PAUSE_US))
        before = end
    return TRAIN if training else INFERENCE if rows else None, marks
