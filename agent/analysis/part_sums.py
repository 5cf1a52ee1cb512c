"""Sums for the parts of a run that are no loops: a loader's batches, and a suite's tests."""

from __future__ import annotations

import bisect
import collections
from typing import Iterable

from ..trace.kinds import Kind
from .iteration_sums import PhaseSums, Schedule, fill
from .loops import Loop
from .periods import Periods, union
from .run import ProcessRun
from .timing import Timer
from .window import Selection

_UNCOUNTED = ""


def sums_by_loader(workers: Iterable[ProcessRun], loops: list[Loop]) -> dict[str, PhaseSums]:
    """By the kind of loop that the workers feed. An iteration is a batch.

    How many batches they have made ahead is chance, so only whole ones count.
    """
    ends = sorted((until, loop.kind) for loop in loops for until in loop.until)
    sums: dict[str, PhaseSums] = {}
    for worker in workers:
        made = [period for _, period in worker.other_spans(Kind.BATCH)]
        if len(made) < 2:  # the first is warm-up
            continue
        following = (min(bisect.bisect(ends, (end,)), len(ends) - 1) for _, end in made)
        ((kind, _),) = collections.Counter(ends[place][1] for place in following).most_common(1)
        own, schedule = sums.setdefault(kind, PhaseSums(0)), Schedule(_UNCOUNTED)
        for start, end in made[1:]:
            schedule.begin(start, kind, own.iterations)
            schedule.begin(end, _UNCOUNTED)
            own.iterations += 1
        own.add_time(Timer(worker), Periods(made[1:]))
        fill(sums, Selection(worker), schedule)
    return sums


def sums_by_test(processes: Iterable[ProcessRun]) -> dict[str, PhaseSums]:
    """By node id, in the order in which they ran."""
    sums: dict[str, PhaseSums] = {}
    for process in processes:
        periods, schedule = collections.defaultdict(list), Schedule(_UNCOUNTED)
        for test, (start, end) in process.other_spans(Kind.TEST):
            periods[test.name].append((start, end))
            schedule.begin(start, test.name)
            schedule.begin(end, _UNCOUNTED)
        if periods:
            timer = Timer(process)
            for name, own in periods.items():
                sums.setdefault(name, PhaseSums()).add_time(timer, union(own))
            fill(sums, Selection(process), schedule)
    return sums
