"""Where the Python threads were, by their samples."""

from __future__ import annotations

import collections
import math
from typing import Iterable, Iterator, NamedTuple

from ..trace.events import RUNNING, STATES
from .periods import Period, Periods
from .run import ProcessRun
from .span_table import SpanTable
from .stacks import Stack
from .tally import Tally
from .window import Selection

_USUAL_RATE = 100.0


class Sampled(NamedTuple):
    """The sum of like samples. `thread` is None for those that are not in the timeline."""

    thread: int | None
    stack: Stack | None
    state: str
    samples: int
    us: float


def interval_us(process: ProcessRun) -> float:
    """Between two samples, on average."""
    rate = process.process.info.sample_rate
    return 1e6 / (rate if 1e-3 < rate < 1e6 else _USUAL_RATE)


def sampled(selection: Selection) -> Iterator[Sampled]:
    process = selection.process
    yield from all_sampled_in(process, selection.periods())
    for total in process.process.sample_sums if selection.is_whole else ():
        count = round(total.us / interval_us(process))
        yield Sampled(None, process.stacks[total.stack], total.state, count, total.us)


def part_within(
    taken: float, us: float, is_running: bool, interval: float, start: float, end: float
) -> tuple[float, int, float]:
    """What a period has of a sample: its first moment, how many samples that is, and their time.

    A sample counts in full where it was taken, since the period may be far shorter than it.
    Capture joins the samples of a thread that goes on waiting, so those are spread out again.
    """
    if is_running or (joined := round(us / interval)) <= 1:
        return (taken, 1, us) if start <= taken < end else (taken, 0, 0.0)
    each = us / joined
    first = math.ceil((start - taken) / each) if start > taken else 0
    last = joined if end >= taken + us else math.ceil((end - taken) / each)
    count = max(last - first, 0)
    return taken + first * each, count, count * each


def sampled_in(process: ProcessRun, thread: int, periods: Iterable[Period]) -> list[Sampled]:
    table, running = SpanTable(process.samples.get(thread, b"")), STATES.index(RUNNING)
    interval = interval_us(process)
    sums: dict[tuple[int, int], Tally] = collections.defaultdict(Tally)
    for start, end in periods if table else ():
        first, last = table.bounds(start, end)
        for taken, length, state, _, stack in table.rows_with_stacks(first, last):
            _, count, us = part_within(taken, length, state == running, interval, start, end)
            if count:
                sums[stack, state].add(count, us)
    return [
        Sampled(thread, process.stacks[stack], STATES[state], tally.count, tally.us)
        for (stack, state), tally in sums.items()
    ]


def all_sampled_in(process: ProcessRun, periods: list[Period] | Periods) -> list[Sampled]:
    return [own for thread in process.samples for own in sampled_in(process, thread, periods)]


def time_of(samples: Iterable[Sampled]) -> float:
    return sum(sample.us for sample in samples)
