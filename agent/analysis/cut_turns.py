"""An excerpt begins and ends anywhere in a turn of a loop. Only whole turns may be timed."""

from __future__ import annotations

import statistics
from typing import Iterator

from .loops import Loop, clock_periods
from .periods import Periods
from .run import ProcessRun
from .span_table import SpanTable
from .thread_steps import LoopKey

# With more steps than this in each iteration, they are an inner loop's.
_MERGED = 1.2


def whole_turns(process: ProcessRun, loop: Loop) -> Loop:
    """A request begins with its first call, so the excerpt need not have the sleep before it."""
    followed = set(zip(loop.threads, loop.since))
    counts = list(_calls_in_turns(process, loop))
    usual = statistics.median_low(counts)

    def is_whole(row: int) -> bool:
        thread, since, until = loop.threads[row], loop.since[row], loop.until[row]
        is_inside = since in process.recorded and since > process.recorded.start_around(since)
        is_cut = (thread, loop.numbers[row]) in process.cut_steps
        has_tail = (thread, until) in followed or counts[row] >= usual
        return has_tail and until <= process.end and (not is_cut or (loop.is_serving and is_inside))

    return loop.select(list(filter(is_whole, range(len(loop)))))


def _calls_in_turns(process: ProcessRun, loop: Loop) -> Iterator[int]:
    calls = {thread: process.calls(thread) for thread in set(loop.threads)}
    for thread, since, until in zip(loop.threads, loop.since, loop.until):
        yield calls[thread].position(until) - calls[thread].position(since)


def without_cut_turns(process: ProcessRun, rest: Periods, loops: list[Loop]) -> Periods:
    """What an excerpt has before its first whole turn and after its last is no one-off work."""
    rest -= clock_periods(loops)
    turn = max((2 * statistics.median(loop.durations) for loop in loops), default=0.0)
    edges = {*process.recorded.starts, *process.recorded.ends} - {process.end}
    return Periods(own for own in rest if own[1] - own[0] > turn or edges.isdisjoint(own))


def steps_in_iteration(process: ProcessRun, loop: Loop) -> float:
    """Exactly 1, unless capture marks the turns of an inner loop."""
    begins, ends = set(zip(loop.threads, loop.since)), set(zip(loop.threads, loop.until))
    turns = list(zip(loop.threads, loop.since, loop.until))
    inner = [own for own in turns if (own[0], own[1]) in ends and (own[0], own[2]) in begins]
    tables = {thread: SpanTable(process.steps.get(thread, b"")) for thread in set(loop.threads)}
    numbers = {n for own in tables.values() for n in set(own.sites)}
    numbers = {n for n in numbers if LoopKey.of(process.sites[n].args) == loop.key}
    count = 0
    for thread, since, until in inner or turns:
        table = tables[thread]
        sites = table.sites[table.starting_in(since + 0.01, until + 0.01)]
        count += sum(map(numbers.__contains__, sites))
    ratio = count / len(inner or turns)
    return ratio if ratio > _MERGED else 1.0
