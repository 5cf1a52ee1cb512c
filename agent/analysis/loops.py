"""A process's loops, each with the times of its iterations."""

from __future__ import annotations

import collections
import copy
import itertools
import math
from array import array
from typing import Any, Iterable, Sequence, Tuple

from .batch_draws import DrawFinder, LoopLines
from .entries import find_entries
from .loop_samples import LoopSamples
from .pace import Queued, engine_pace
from .periods import Periods, union
from .run import ProcessRun
from .span_table import SpanTable
from .thread_steps import INFERENCE, Entry, LoopKey, ThreadSteps, loop_lines
from .turns import Pattern, ThreadTurns, Turn

# A loop serves requests where its thread sleeps between turns for this share of its time.
ASLEEP_SHARE = 0.05
_LEAST_TELLING = 5
_COLUMNS = ("numbers", "threads", "steps", "since", "until", "starts", "finishes", "durations")


class Loop:
    """One loop, however often it was entered. Each column has a value for each iteration.

    Python queued an iteration from `since` to `until`. On the user's clock, which waits for the
    engine, it took from `starts` to `finishes`. Both include the time since the turn before.
    `durations` is the time that is reported, and for a request it begins at its first call.
    """

    def __init__(self, key: LoopKey, pattern: Pattern | None = None) -> None:
        self.pattern = pattern
        self.key, self.kind, self.src = key, key.kind, key.src
        self.is_in_library = bool(key.loop and not key.loop.startswith(f"{key.src}-"))
        self.numbers = array("i")  # as in MXPROF_STEPS
        self.threads = array("q")
        self.steps = array("i")  # the number of the step's site
        self.since, self.until = array("d"), array("d")
        self.starts, self.finishes, self.durations = array("d"), array("d"), array("d")
        self.entry_count = 0
        self.draw_finder: DrawFinder | None = None  # where the trace has stacks
        self.has_warm_up = self.is_serving = False
        self.finished_before = math.inf  # the engine never ran iterations that were queued later

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def measured(self) -> range:
        """The iterations after warm-up that the engine has run."""
        last = len(self)
        while last and self.until[last - 1] > self.finished_before:
            last -= 1
        return range(self.has_warm_up, last)

    @property
    def tells_enough(self) -> bool:
        """Whether it shows what its other iterations are like, which a full file only sums up."""
        return len(self) >= _LEAST_TELLING

    def periods_by_thread(
        self, starts: Sequence[float], ends: Sequence[float]
    ) -> dict[int, Periods]:
        """Of two of its columns."""
        if len(set(self.threads)) == 1:
            return {self.threads[0]: Periods(zip(starts, ends))}
        periods = collections.defaultdict(list)
        for thread, start, end in zip(self.threads, starts, ends):
            periods[thread].append((start, end))
        return {thread: union(own) for thread, own in periods.items()}

    def select(self, rows: Sequence[int]) -> Loop:
        part = copy.copy(self)
        for name in _COLUMNS:
            column: array[Any] = getattr(self, name)
            if isinstance(rows, range):
                setattr(part, name, column[rows.start : rows.stop : rows.step])
            else:
                setattr(part, name, array(column.typecode, map(column.__getitem__, rows)))
        part.has_warm_up = self.has_warm_up and 0 in rows[:1]
        return part


def queueing_periods(loops: Iterable[Loop]) -> Periods:
    return union(*(zip(loop.since, loop.until) for loop in loops))


def clock_periods(loops: Iterable[Loop]) -> Periods:
    return union(*(zip(loop.starts, loop.finishes) for loop in loops))


_Placed = Tuple[Loop, slice, bool]  # an entry's rows, and whether it follows a pause


def find_loops(process: ProcessRun, known: Iterable[Loop] = ()) -> list[Loop]:
    """In order of their first iterations. Turns begin where those of `known` loops do."""
    found = find_entries(process)
    patterns = _patterns(process, found)
    patterns.update((own.key, own.pattern) for own in known if own.pattern and own.key in patterns)
    loops = {key: Loop(key, pattern) for key, pattern in patterns.items()}
    sleeps: dict[LoopKey, list[float]] = {key: [0, 0.0, 0.0] for key in loops}
    placed: dict[int, list[_Placed]] = collections.defaultdict(list)
    for thread, steps in found.items():
        turns, end = ThreadTurns(process, thread, steps), -math.inf
        for entry in steps.entries:
            loop, first = loops[entry.key], len(loops[entry.key])
            _add_entry(loop, thread, steps, entry)
            end = _add_turns(loop, turns.turns(entry, patterns[entry.key], end), sleeps[entry.key])
            placed[thread].append((loop, slice(first, len(loop)), entry.follows_pause))
    for key, loop in loops.items():
        loop.starts, loop.finishes = loop.since[:], loop.until[:]
        loop.is_serving = loop.kind == INFERENCE and _is_serving(loop, *sleeps[key])
        if process.stacks.exist:
            _add_draw_finder(process, key, loop)
    _follow_engine(process, placed)
    ordered = sorted(map(_in_order, loops.values()), key=lambda loop: loop.since[0])
    _find_warm_ups(process, ordered)
    return ordered


def _patterns(process: ProcessRun, found: dict[int, ThreadSteps]) -> dict[LoopKey, Pattern | None]:
    """Each loop's, from its longest entry."""
    longest: dict[LoopKey, tuple[int, Entry]] = {}
    for thread, steps in found.items():
        for entry in steps.entries:
            known = longest.setdefault(entry.key, (thread, entry))[1]
            if entry.size > known.size:
                longest[entry.key] = thread, entry
    threads = {thread for thread, _ in longest.values()}
    turns = {thread: ThreadTurns(process, thread, found[thread]) for thread in threads}
    return {key: turns[thread].pattern(entry) for key, (thread, entry) in longest.items()}


def _add_entry(loop: Loop, thread: int, steps: ThreadSteps, entry: Entry) -> None:
    loop.entry_count += 1
    loop.numbers.extend(steps.table.extras[entry.first : entry.last])
    loop.steps.extend(steps.table.sites[entry.first : entry.last])
    loop.threads.extend(itertools.repeat(thread, entry.size))


def _add_turns(loop: Loop, turns: Iterable[Turn], sleeps: list[float]) -> float:
    """`sleeps` counts the turns after a sleep, and sums the sleeps and the gaps between turns."""
    before = None
    for begin, end, asleep in turns:
        since = min(begin, end) if before is None else before
        before = end if end > since else since
        loop.since.append(since)
        loop.until.append(before)
        loop.durations.append(end - begin if end > begin else 0.0)
        sleeps[2] += begin - since
        if asleep and begin > since:
            sleeps[0] += 1
            sleeps[1] += asleep
    assert before is not None, "an entry has a turn"
    return before


def _is_serving(loop: Loop, sleep_count: float, asleep: float, between: float) -> bool:
    if len(set(loop.threads)) > 1:
        return True
    is_usual = 2 * sleep_count >= len(loop) or 2 * asleep >= between
    return is_usual and asleep > ASLEEP_SHARE * (between + sum(loop.durations))


def _add_draw_finder(process: ProcessRun, key: LoopKey, loop: Loop) -> None:
    body = loop_lines(key.loop)
    if not body:
        return
    lines = LoopLines(*body, process.sites[loop.steps[0]].args.is_for)
    periods = loop.periods_by_thread(loop.since, loop.until)
    thread_periods = [(thread, period) for thread, own in periods.items() for period in own]
    loop.draw_finder = DrawFinder(process, lines, loop.kind != INFERENCE, thread_periods)
    if loop.is_serving and len(periods) == 1:
        loop.is_serving = not LoopSamples(process, loop.draw_finder, periods).sleeps_for_loader()
    if loop.is_serving:  # what it draws are requests
        loop.draw_finder = None


def _follow_engine(process: ProcessRun, placed: dict[int, list[_Placed]]) -> None:
    """An operator does not say which thread queued it, so only the main loop's is followed."""
    is_alone = len(placed) == 1
    paced = [[e for e in own if is_alone or not e[0].is_serving] for own in placed.values()]
    entries = max(paced, key=lambda own: sum(r.stop - r.start for _, r, _ in own), default=[])
    queued = [Queued(loop.since[r.start], loop.until[r], paused) for loop, r, paused in entries]
    clocks, finished_before = engine_pace(process, queued)
    for (loop, rows, _), clock in zip(entries, clocks):
        loop.starts[rows], loop.finishes[rows] = clock[:-1], clock[1:]
        loop.finished_before = finished_before


def _in_order(loop: Loop) -> Loop:
    if not loop.is_serving:
        loop.durations = array("d", map(float.__sub__, loop.finishes, loop.starts))
    elif loop.finishes != loop.until:  # another thread reads the result
        lags = map(float.__sub__, loop.finishes, loop.until)
        loop.durations = array("d", map(float.__add__, loop.durations, lags))
    if len(set(loop.threads)) == 1:
        return loop
    begins = array("d", map(float.__sub__, loop.finishes, loop.durations))
    return loop.select(sorted(range(len(loop)), key=begins.__getitem__))


def _find_warm_ups(process: ProcessRun, loops: list[Loop]) -> None:
    """A loop's first iteration is warm-up, unless the step before it went unrecorded."""
    wanted = {(loop.kind, loop.numbers[0] - 1) for loop in loops}
    numbers = {number for _, number in wanted}
    for steps in map(SpanTable, process.steps.values()):
        rows = zip(steps.extras, steps.sites)
        for number, site in itertools.compress(rows, map(numbers.__contains__, steps.extras)):
            wanted.discard((process.sites[site].args.kind, number))
    for loop in loops:
        loop.has_warm_up = loop.numbers[0] == 0 or (loop.kind, loop.numbers[0] - 1) not in wanted
