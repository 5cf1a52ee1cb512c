"""Makes a full file an ordinary trace, which was paused wherever it has no detail."""

from __future__ import annotations

import math

from ..analysis.periods import Periods, union
from ..analysis.phrases import first_few
from ..analysis.run import ROUNDING_US
from ..trace.events import RawEvent
from ..trace.kinds import Category
from ..trace.merge import Batches, Merge

_OF_HISTORY = ("mxprof_interval", "mxprof_excerpt", "mxprof_totals")
_MAX_NAMED = 12


class Gaps:
    """A filter for `Merge.text`. `by_pid` has the times between excerpts, on the common clock."""

    def __init__(self, merge: Merge) -> None:
        self.by_pid: dict[int, Periods] = {}
        self._ends: dict[int, float] = {}
        for part in merge.inputs:
            shift = part.alignment.shift_us
            for old_pid, process in part.trace.processes.items():
                if (limit := process.truncated_ts) is None or process.is_shared:
                    continue
                pid, end = part.new_pids.get(old_pid, old_pid), process.last_recording.last_ts
                kept = union((own.start + shift, own.until + shift) for own in process.excerpts)
                gaps = Periods([(limit + shift, end + shift)]) - kept
                self.by_pid[pid] = self.by_pid.get(pid, Periods()) | gaps
                self._ends[pid] = max(self._ends.get(pid, 0.0), end + shift)

    def __call__(self, batches: Batches) -> Batches:
        yield [
            pause(pid, start, end if end < self._ends[pid] else None)
            for pid, gaps in self.by_pid.items()
            for start, end in gaps
        ]
        for events in batches:
            yield list(filter(self._adapt, events))

    def _adapt(self, event: RawEvent) -> bool:
        """False if it is to be left out."""
        pid, time = event.get("pid"), event.get("ts")
        if event.get("ph") == "M":
            if event.get("name") == "mxprof_process":
                args = event.get("args", {})
                args.pop("shared_rows", None)
                if args.pop("truncated_ts", None) is not None:
                    args["truncated"] = False
            return event.get("name") not in _OF_HISTORY
        gaps = self.by_pid.get(pid) if type(pid) is int else None
        if not gaps or not isinstance(time, (int, float)):
            return True
        if event.get("cat") == Category.STEP:
            # One that lacks some of its work would pass for a whole one.
            return not gaps.between(time + ROUNDING_US, time + event.get("dur", 0) - ROUNDING_US)
        return event.get("ph") not in ("s", "f") or time not in gaps

    def describe_detail(self) -> str:
        """Of the process that lasted longest, as values of --time."""
        pid = max(self._ends, key=self._ends.__getitem__)
        kept = Periods([(0.0, self._ends[pid])]) - self.by_pid[pid]
        return first_few([_seconds(*period) for period in kept], _MAX_NAMED)


def _seconds(start: float, end: float) -> str:
    return f"{math.floor(start / 1000) / 1000}:{math.ceil(end / 1000) / 1000}"


def pause(pid: int, start: float, until: float | None) -> RawEvent:
    args = {"from": round(start, 3), "until": until and round(until, 3)}
    return {"ph": "M", "name": "mxprof_paused", "pid": pid, "tid": pid, "args": args}
