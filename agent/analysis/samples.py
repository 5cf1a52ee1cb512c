"""Where the Python threads were, by their samples."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator, NamedTuple

from ..trace.events import ASLEEP, STATES
from .periods import Period
from .run import ProcessRun
from .span_table import SpanTable
from .stacks import Stack
from .tally import Tally
from .window import Selection


class Sampled(NamedTuple):
    """The sum of like samples. `thread` is None for those that are not in the timeline."""

    thread: int | None
    stack: Stack | None
    state: str
    samples: int
    us: float


def sampled(selection: Selection) -> Iterator[Sampled]:
    process = selection.process
    for thread in process.samples:
        yield from sampled_in(process, thread, selection.periods())
    for total in process.process.sample_sums if selection.is_whole else ():
        yield Sampled(None, process.stacks[total.stack], total.state, 0, total.us)


def sampled_in(process: ProcessRun, thread: int, periods: Iterable[Period]) -> list[Sampled]:
    """A sample counts in full where it was taken. A sleep may be long, so it is cut to fit."""
    table, asleep = SpanTable(process.samples.get(thread, b"")), STATES.index(ASLEEP)
    sums: dict[tuple[int, int], Tally] = collections.defaultdict(Tally)
    for start, end in periods if table else ():
        first, last = max(table.position(start) - 1, 0), table.position(end)
        for taken, us, state, _, stack in table.rows_with_stacks(first, last):
            if state == asleep:
                us = min(taken + us, end) - max(taken, start)
            if taken >= start or (state == asleep and us > 0):
                sums[stack, state].add(1, us)
    return [
        Sampled(thread, process.stacks[stack], STATES[state], tally.count, tally.us)
        for (stack, state), tally in sums.items()
    ]
