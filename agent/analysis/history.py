"""What the intervals of a full file say of a process's loops, past the end of its timeline."""

from __future__ import annotations

import collections
from typing import NamedTuple

from ..trace import Process
from ..trace.events import Interval, LoopSums
from .thread_steps import LoopKey


class LoopInterval(NamedTuple):
    """One loop in one interval. Its steps are capture's, of which an iteration may have several."""

    interval: Interval
    sums: LoopSums


def history_by_loop(process: Process) -> dict[LoopKey, list[LoopInterval]]:
    """Each in order of time. It also has the loops that began after the timeline's end."""
    found: dict[LoopKey, list[LoopInterval]] = collections.defaultdict(list)
    for interval in process.intervals:
        for sums in interval.loops:
            found[LoopKey.of(sums)].append(LoopInterval(interval, sums))
    return dict(found)
