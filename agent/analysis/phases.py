"""A process as a sequence of phases: start-up, loops, and one-off work between them.

They add up to the time that was recorded. A loop's first iteration is warm-up, so its time counts
for the one-off work before it.
"""

from __future__ import annotations

import collections
import functools
import heapq
import math
from typing import Iterable, Iterator

from msgspec import Struct

from .breakdown import add_up
from .cut_turns import steps_in_iteration, whole_turns, without_cut_turns
from .history import history_by_loop
from .loops import Loop, find_loops, queueing_periods
from .periods import Period, Periods, union
from .results import Steps
from .run import ProcessRun
from .thread_steps import INFERENCE, TRAIN
from .timing import MAX_STEP_GROUPS, Evidence, Timer, Timing, working_period
from .window import NOT_LOOPS, OTHER, STARTUP, Selection, Window

KINDS = (STARTUP, TRAIN, INFERENCE, OTHER)

_LOOPS_IN_DETAIL = 8
_GROUPS_OF_OTHER_LOOPS = 4
# Smaller pieces of one-off work share a phase.
LEAST_SHARE = 0.02


class Phase(Struct, eq=False):
    """`wall` is the length of `periods`, less what it shares with loops on other threads."""

    kind: str
    src: str | None
    periods: Periods
    wall: float
    timing: Timing
    loop: Loop | None = None


class Phases:
    def __init__(
        self, process: ProcessRun, run_start: float = 0.0, timeline: Phases | None = None
    ) -> None:
        """Excerpts are short, so their loops are read as those of their `timeline`."""
        self.process, self._run_start = process, run_start
        known = [own for own in timeline.loops if own.tells_enough] if timeline else []
        self.loops_with_cut_turns: list[Loop] = find_loops(process, known)
        self.loops: list[Loop] = self.loops_with_cut_turns
        if process.is_excerpts:
            merged = {
                o.key for o in known if timeline and steps_in_iteration(timeline.process, o) > 1
            }
            alike = (
                o for o in self.loops if o.key not in merged or steps_in_iteration(process, o) > 1
            )
            self.loops = list(filter(None, (whole_turns(process, own) for own in alike)))
        self.timer = Timer(process)
        kinds = {loop.kind for loop in self.loops}
        self.main_kind = next((kind for kind in (TRAIN, INFERENCE) if kind in kinds), None)

    def loops_in(self, window: Window) -> list[Loop]:
        if window.is_whole:
            return self.loops
        kind = window.phase or (self.main_kind if window.steps else None)
        start, end = window.period(self._run_start)
        chosen = []
        for loop in self.loops:
            if kind in (None, loop.kind) and window.src in (None, loop.src):
                rows = [
                    row
                    for row in range(len(loop))
                    if start <= loop.finishes[row] - loop.durations[row]
                    and loop.finishes[row] <= end
                    and (window.steps is None or loop.numbers[row] in window.steps)
                ]
                chosen += [loop.select(rows)] if rows else []
        return chosen

    def within(self, window: Window) -> list[Phase]:
        """The longest first."""
        phases = list(self.loop_phases(self.loops_in(window)))
        if window.steps is None and window.phase in (None, *NOT_LOOPS):
            one_off = self.one_off_phases(Periods([window.period(self._run_start)]))
            phases += (phase for phase in one_off if window.chooses(phase.kind, phase.src))
        return sorted(phases, key=lambda phase: -phase.wall)

    def has_any(self, window: Window) -> bool:
        return bool(self.loops_in(window) or self.within(window))

    def selection(self, window: Window) -> Selection:
        started = Periods([window.period(self._run_start)]) if window.time else None
        queued = None
        if window.steps or window.phase in (TRAIN, INFERENCE):
            queued = queueing_periods(self.loops_in(window._replace(time=None)))
        elif window.phase:
            everything = Periods([(-math.inf, math.inf)])
            queued = everything - queueing_periods(self.loops_with_cut_turns)
            before = Periods([(-math.inf, self.startup_end)])
            queued = queued & before if window.phase == STARTUP else queued - before
            if window.src and window.phase == OTHER:
                queued &= union(*(phase.periods for phase in self.within(window)))
        return Selection(self.process, queued, started)

    def loop_phases(self, loops: list[Loop]) -> Iterator[Phase]:
        periods = self._loop_periods if loops is self.loops else loop_periods(loops, self.process)
        walls = _shares_of_time(periods)
        in_detail = heapq.nlargest(_LOOPS_IN_DETAIL, range(len(loops)), key=walls.__getitem__)
        for place, loop in enumerate(loops):
            groups = MAX_STEP_GROUPS if place in in_detail else _GROUPS_OF_OTHER_LOOPS
            timing = self.timer.of_loop(loop, periods[place], groups, loop.is_serving)
            if not loop.measured and timing.steps.warmup:
                timing = timing._replace(time=timing.steps.warmup)
            yield Phase(loop.kind, loop.src, periods[place], walls[place], timing, loop)

    @functools.cached_property
    def _loop_periods(self) -> list[Periods]:
        return loop_periods(self.loops, self.process)

    @functools.cached_property
    def _looping(self) -> Periods:
        return union(*self._loop_periods)

    @functools.cached_property
    def working(self) -> Periods:
        return working_period(self.process)

    @functools.cached_property
    def startup_end(self) -> float:
        later = history_by_loop(self.process.process).values()
        loops_later = any(sum(sums.count for _, sums in own) > 1 for own in later)
        first = self._looping or (Periods() if loops_later else self.working)
        pauses = (pause.start for pause in self.process.process.pauses)
        return min([first.starts[0] if first else self.process.end, *pauses])

    def one_off_phases(self, limits: Periods) -> Iterator[Phase]:
        rest = self.process.recorded - self._looping
        if self.process.is_excerpts:
            rest = without_cut_turns(self.process, rest, self.loops_with_cut_turns)
        rest = limits & rest
        # Without a loop, a sleep may as well stand for work, and no request is waited for.
        time = functools.partial(self.timer.of_work, sleep_is_idle=bool(self.loops))
        startup = rest.between(-math.inf, self.startup_end)
        if startup:
            yield Phase(STARTUP, None, startup, startup.total(), time(startup))
        rest = rest.between(self.startup_end, math.inf)
        least = LEAST_SHARE * (self.process.recorded.total() - startup.total())
        pieces = self._between_loops(rest) if self.loops else [rest & self.working]
        for piece in pieces:
            if piece and (piece.total() >= least or not self.loops):
                timing = time(piece)
                src = _main_line(timing.evidence)
                if src or not self.loops:
                    yield Phase(OTHER, src, piece, piece.total(), timing)
                    rest -= piece
        if rest:
            yield Phase(OTHER, None, rest, rest.total(), time(rest))

    def _between_loops(self, periods: Periods) -> Iterable[Periods]:
        """What follows the same loop each time, as at the end of an epoch, is one phase."""
        by_end = {end: place for place, own in enumerate(self._loop_periods) for end in own.ends}
        pieces: dict[int | None, list[Period]] = collections.defaultdict(list)
        for start, end in periods:
            pieces[by_end.get(start) if end < self.process.end else None].append((start, end))
        return map(Periods, pieces.values())

    def headline(self, phases: list[Phase], window: Window) -> tuple[Phase | None, Timing]:
        """The main loop, or else the phase that has the program's work; and its timing."""
        loops = [phase for phase in phases if phase.loop]
        main = max(
            loops,
            key=lambda p: (p.timing.steps.measured > 0, p.kind == TRAIN, p.wall),
            default=None,
        )
        if main and (main.timing.steps.measured or not window.is_whole):
            return main, main.timing
        if main:
            return main, self.timer.of_work(self.working, False)._replace(steps=main.timing.steps)
        if window.phase or self.loops:
            time = add_up(phase.timing.time for phase in phases)
            return next(iter(phases), None), Timing(time, Evidence(), Steps())
        work = next((p for p in phases if p.kind == OTHER and p.periods & self.working), None)
        return work, work.timing if work else Timing(add_up([]), Evidence(), Steps())


def loop_periods(loops: list[Loop], process: ProcessRun) -> list[Periods]:
    """When each ran its measured iterations. A request also has the wait since the one before."""
    own = []
    for loop in loops:
        rows = loop.measured or range(1)
        times = zip(loop.starts[rows.start : rows.stop], loop.finishes[rows.start : rows.stop])
        own.append(union(times) if len(set(loop.threads)) > 1 else Periods(times))
    if not any(loop.is_serving and loop.entry_count > 1 for loop in loops):
        return own
    waits: list[list[Period]] = [[] for _ in loops]
    until, was_serving = -math.inf, False
    for start, end, place in sorted((*period, n) for n, each in enumerate(own) for period in each):
        if was_serving and loops[place].is_serving and start > until:
            waits[place] += process.recorded.between(until, start)
        if end > until:
            until, was_serving = end, loops[place].is_serving
    return [union(periods, more) for periods, more in zip(own, waits)]


def _shares_of_time(periods: list[Periods]) -> list[float]:
    """Loops that run at once, on different threads, share that time equally."""
    edges = sorted(
        (time, is_start, place)
        for place, own in enumerate(periods)
        for period in own
        for time, is_start in zip(period, (True, False))
    )
    walls = [0.0] * len(periods)
    joined_at: dict[int, float] = {}
    clock = before = 0.0
    for time, is_start, place in edges:
        clock += (time - before) / len(joined_at) if joined_at else 0.0
        before = time
        if is_start:
            joined_at[place] = clock
        else:
            walls[place] += clock - joined_at.pop(place)
    return walls


def _main_line(evidence: Evidence) -> str | None:
    """That of most time in calls, or the one before a longer period of plain Python."""
    lines = evidence.time_by_line()
    for (before, after), tally in evidence.gaps.items():
        lines[after and (before or after)] += tally.us  # after the last call, the program ends
    return max(lines, key=lines.__getitem__, default=None)
