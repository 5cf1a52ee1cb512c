"""What the intervals of a full file say of a process's loops, past the end of its timeline."""

from __future__ import annotations

import collections
from typing import NamedTuple

from ..trace import Process
from ..trace.events import Interval, LoopSums, Times
from .thread_steps import INFERENCE, TRAIN, LoopKey


class Stretch(NamedTuple):
    """One loop in one interval. Its steps are capture's, of which an iteration may have several."""

    interval: Interval
    sums: LoopSums

    def times(self, is_serving: bool) -> Times:
        """As they are reported: a request's time is its latency."""
        return self.sums.latencies if is_serving else self.sums.times


def stretches_by_loop(process: Process) -> dict[LoopKey, list[Stretch]]:
    """Each in order of time. It also has the loops that began after the timeline's end."""
    found: dict[LoopKey, list[Stretch]] = collections.defaultdict(list)
    for interval in process.intervals:
        for sums in interval.loops:
            key = LoopKey(TRAIN if sums.kind == TRAIN else INFERENCE, sums.src, sums.loop)
            found[key].append(Stretch(interval, sums))
    return dict(found)
