"""Resident memory beside live arrays and the pool."""

from __future__ import annotations

from typing import Iterator

from ..trace import kinds
from .curve import Curve
from .memory import within
from .periods import Periods
from .results import ProcessMemory, ms
from .window import Selection

_MAX_GROUPS = 240
_LEAST_UNCERTAIN_BYTES = 5_000_000


def process_memory(selection: Selection, main: Periods, run_start: float) -> ProcessMemory:
    """`main` is when the main phase ran."""
    whole = selection.process.counters[kinds.RSS]
    rss, memory = within(selection, whole), ProcessMemory()
    memory.peak_rss_bytes = int(max(rss.values)) if rss else None
    memory.curve = list(_points(selection, rss, run_start)) if len(rss) > 1 else []
    if rss and main:
        start, end = max(main.starts[0], whole.times[0]), main.ends[-1]
        outside = selection.process.outside_arrays
        for interval in selection.process.process.intervals:
            # It may have the program's cleaning up, and the one before is near enough.
            if interval.start < end <= interval.until and end - interval.start < (end - start) / 8:
                end = interval.start - 1
        growth = int(whole.at(max(start, end)) - whole.at(start))
        if _uncertainty(selection, start, end) > max(abs(growth) / 4, _LEAST_UNCERTAIN_BYTES):
            return memory
        memory.growth_bytes = growth
        unexplained = int(outside.at(max(start, end)) - outside.at(start))
        memory.outside_arrays_bytes = max(min(unexplained, memory.growth_bytes), 0)
    return memory


def _uncertainty(selection: Selection, *times: float) -> float:
    """Of resident memory at those times. An interval does not say when it had which level."""
    intervals = selection.process.process.intervals
    levels = (
        i.counters.get(kinds.RSS) for i in intervals for t in times if i.start <= t <= i.until
    )
    return sum(level.high - level.low for level in levels if level) / 2


def _points(
    selection: Selection, rss: Curve, run_start: float
) -> Iterator[tuple[float, int, int, int]]:
    """The highest levels in each of equal pieces of time."""
    process, periods = selection.process, selection.periods()
    width = (rss.times[-1] - rss.times[0]) / _MAX_GROUPS
    for piece in range(_MAX_GROUPS + 1):
        start = rss.times[0] + piece * width
        if start in periods:
            curves = (rss, process.counters[kinds.POOL], *process.host_arrays)
            resident, pool, *arrays = (
                int(max(own.between(start, start + width))) for own in curves
            )
            yield ms(start - run_start), resident, sum(arrays), pool
