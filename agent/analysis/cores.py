"""How a process shared the cores during some periods."""

from __future__ import annotations

from ..trace import kinds
from .periods import Periods
from .results import CoreUse
from .run import ProcessRun


def mean(process: ProcessRun, counter: str, periods: Periods) -> float:
    """A process that lived for only a part of the time counts for that part."""
    alive = periods.between(process.start, process.end)
    return process.counters[counter].integral(alive) / (periods.total() or 1.0)


def with_core_counters(process: ProcessRun, periods: Periods) -> Periods:
    """Under a small limit, an interval has those of memory alone."""
    intervals = process.process.intervals
    return periods - Periods((i.start, i.until) for i in intervals if kinds.CPU not in i.counters)


def allowed_cores(process: ProcessRun, periods: Periods) -> float:
    """By affinity. The program may have changed it since it began."""
    middle = sum(periods.extent()) / 2
    return process.counters[kinds.CORES].at(middle) or process.process.info.cores or 1


def core_use(process: ProcessRun, periods: Periods) -> CoreUse | None:
    threads = process.counters[kinds.THREADS]
    if not periods or not threads or threads.times[0] >= periods.ends[-1]:
        return None
    cores = allowed_cores(process, periods)
    return CoreUse(
        usable=round(min(cores, process.process.info.cpu_quota or cores), 2),
        used=round(mean(process, kinds.CPU, periods) / 100, 2),
        waiting=round(mean(process, kinds.WAITING, periods) / 100, 2),
        busy_threads=round(mean(process, kinds.BUSY_THREADS, periods), 1),
        threads=int(max(threads.between(*periods.extent()))),
        throttled_share=round(mean(process, kinds.THROTTLED, periods) / 100, 2),
    )
