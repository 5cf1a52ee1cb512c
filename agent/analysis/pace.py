"""When each iteration was really over. Python only queues it, and may run far ahead."""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import statistics
from array import array
from typing import NamedTuple

from .run import ProcessRun, is_read
from .span_table import ROW, SpanTable

_NEARLY_ALL = 0.9
_LEAST_OPERATORS_TRIED = 64


class Queued(NamedTuple):
    """When Python began an entry into a loop, and when it ended each of its iterations."""

    start: float
    ends: array[float]
    follows_pause: bool


def engine_pace(process: ProcessRun, entries: list[Queued]) -> tuple[list[array[float]], float]:
    """Returns each entry's start and its iterations' ends on the user's clock, and the moment after
    which iterations were queued that the engine never ran.
    """
    if not entries:
        return [], math.inf
    bounds = array("d")
    for start, ends, _ in entries:
        bounds.append(start)
        bounds += ends
    counts, work, done = _work_between(process, bounds)
    clocks: list[array[float]] = []
    first, free_from, finished_before = 0, -math.inf, math.inf
    for start, ends, follows_pause in entries:
        own = slice(first + 1, first + 1 + len(ends))
        before, first, finished = first, own.stop, len(ends)
        if len(clocks) == len(entries) - 1:
            finished = _finished_iterations(process, ends, counts[own])
            if finished < len(ends):
                finished_before = ends[finished - 1] if finished else start
        queueing, first_done, first_work = ends[0] - start, done[own.start], work[own.start]
        if follows_pause and first_done > ends[0] + first_work:  # behind unrecorded iterations
            start = first_done - max(first_work, queueing)
        # The first iteration also waits for what is left of the work before it.
        work[own.start] += min(work[before], max(done[before] - max(start, free_from), 0.0))
        clock = _clock(max(start, free_from), ends[:finished], done[own][:finished], work[own])
        free_from = clock[-1]
        clocks.append(clock + array("d", [free_from]) * (len(ends) - finished))
    return clocks, finished_before


def _finished_iterations(process: ProcessRun, ends: array[float], counts: list[int]) -> int:
    """Of the last entry. `counts` has the operators of each."""
    recorded = process.process
    if recorded.truncated_ts is not None:
        # The timeline lacks the operators that were still queued when it ended.
        lag = _lag_at_end(process, max(counts))
        return bisect.bisect_right(ends, max(process.end - lag, _last_read(process)[1]))
    if recorded.unfinished_operators:
        # A read shows that the engine has run the iterations before its own.
        before_read = min(bisect.bisect_left(ends, _last_read(process)[0]), len(ends) - 1)
        return max(_count_finished(counts, recorded.unfinished_operators), before_read)
    if recorded.truncated and process.gpus:
        # A GPU's operators are written late, so the last iteration that has any lacks some.
        return max((row for row, count in enumerate(counts) if count), default=0)
    return len(ends)


def _work_between(
    process: ProcessRun, bounds: array[float]
) -> tuple[list[int], array[float], array[float]]:
    """Of the operators queued before each bound and after the last: count, time, latest end."""
    size, table = len(bounds) + 1, SpanTable(process.operators)
    counts, work, done = [0] * size, array("d", [0.0]) * size, array("d", [-math.inf]) * size
    place, since, until = 0, math.inf, -math.inf
    for queued, start, duration in zip(process.queue_times(table), table.starts, table.durations):
        if not since <= queued < until:
            place = bisect.bisect_right(bounds, queued)
            since = bounds[place - 1] if place else -math.inf
            until = bounds[place] if place < len(bounds) else math.inf
        counts[place] += 1
        work[place] += duration
        if start + duration > done[place]:
            done[place] = start + duration
    return counts, work, done


def _last_read(process: ProcessRun) -> tuple[float, float]:
    """Its start and its end."""
    tables = list(map(SpanTable, process.threads.values()))
    reads = {n for table in tables for n in set(table.sites) if is_read(process.sites[n])}
    times = (own.at_sites(reads, zip(own.starts, own.ends())) for own in tables)
    return max(itertools.chain.from_iterable(times), default=(-math.inf, -math.inf))


def _count_finished(counts: list[int], skipped: int) -> int:
    """A program that ends without a wait leaves its last iterations in the queue."""
    later = counts[1:] or counts  # the first may do more
    usual, finished = statistics.median(later[: len(later) // 2 + 1]), len(counts)
    if sum(later) + skipped > 2 * usual * len(later):  # most of them never ran
        usual = (sum(later) + skipped) / len(later)
    while finished and skipped >= 1 and counts[finished - 1] < _NEARLY_ALL * usual:
        finished -= 1
        skipped -= round(usual) - counts[finished]
    return 0 if finished == 1 < len(counts) else finished  # set-up may fill the first's count


def _lag_at_end(process: ProcessRun, operators_in_iteration: int) -> float:
    """How long the last operators took from their queueing to their end."""
    table = SpanTable(process.operators)
    first = max(len(table) - max(3 * operators_in_iteration, _LEAST_OPERATORS_TRIED), 0)
    last = SpanTable(table.data[first * ROW.size :])
    return max(map(operator.sub, last.ends(), process.queue_times(last)), default=0.0)


def _clock(
    start: float, ends: array[float], done: array[float], work: array[float]
) -> array[float]:
    clock, finish, was_behind = array("d"), math.inf, True
    for end, last_operator in zip(reversed(ends), reversed(done)):
        # An operator that outlasts a later iteration did not hold the loop up.
        if last_operator <= finish:
            finish = end if end > last_operator else last_operator
        elif not was_behind:
            finish = end
        was_behind = finish > end
        clock.append(finish if finish > start else start)
    clock.append(start)
    clock.reverse()
    # The engine mixes the operators of queued iterations, so those share their time by work.
    first = 0
    for is_behind, group in itertools.groupby(map(float.__gt__, clock[1:], ends[1:])):
        last = first + len(list(group))
        total = sum(work[first : last + 1]) if is_behind else 0.0
        if total > 0:
            origin, scale = clock[first], (clock[last + 1] - clock[first]) / total
            for row, so_far in enumerate(itertools.accumulate(work[first:last]), first):
                clock[row + 1] = min(max(origin + so_far * scale, ends[row]), clock[last + 1])
        first = last
    return clock
