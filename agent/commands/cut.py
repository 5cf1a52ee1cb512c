"""Keeps a window's events, as if capture had been paused for the rest of the run."""

from __future__ import annotations

import bisect
import collections
import math
from typing import Any, Iterator

from ..analysis.periods import Period, Periods, union
from ..analysis.phases import Phases
from ..analysis.run import ROUNDING_US
from ..analysis.run_phases import RunPhases
from ..analysis.window import Selection, Window
from ..trace import Span, kinds
from ..trace.events import typed_event
from ..trace.kinds import Kind
from ..trace.merge import Batches, RawEvent, forget_stale_flows
from ..trace.reader import MAX_NUMBER

_QUEUED = (Kind.OPERATOR, Kind.TRAFFIC, Kind.SUB_OPERATOR, Kind.BULK)


class Cut:
    """A filter for `Merge.text`. It refuses a window that chooses nothing."""

    def __init__(self, phases: RunPhases, window: Window) -> None:
        self._processes = {
            pid: _ProcessCut(selection, phases.by_pid[pid], window)
            for pid, selection in phases.selections(window).items()
        }
        self._open_flows: dict[str, RawEvent] = {}

    def __call__(self, batches: Batches) -> Batches:
        yield [event for process in self._processes.values() for event in process.new_events()]
        for events in batches:
            yield [kept for event in events for kept in self._kept(event)]

    def _kept(self, event: RawEvent) -> list[RawEvent]:
        pid, phase = event.get("pid", 0), event["ph"]
        process = self._processes.get(pid) if isinstance(pid, int) else None
        if phase == "M":
            return [event] if not process or process.adapt_metadata(event) else []
        if not process or type(event.get("ts")) not in (int, float):
            return []
        if phase in ("s", "f"):
            return self._whole_arrow(event, process.selection)
        if phase == "X":
            return [event] if process.adapt_span(event) else []
        return [event] if event["ts"] in process.kept else []

    def _whole_arrow(self, end: RawEvent, selection: Selection) -> list[RawEvent]:
        """An arrow stays only with both its call and its operator."""
        key = repr(end.get("id"))
        if key not in self._open_flows:
            forget_stale_flows(self._open_flows)
            self._open_flows[key] = end
            return []
        ends = [self._open_flows.pop(key), end]
        called = min(event["ts"] for event in ends)
        return ends if all(selection.includes(called, event["ts"]) for event in ends) else []


class _ProcessCut:
    def __init__(self, selection: Selection, phases: Phases, window: Window) -> None:
        self.selection, self._process = selection, selection.process
        self.kept = Periods([(-MAX_NUMBER, MAX_NUMBER)])
        for periods in (selection.queued, selection.started):
            self.kept = self.kept if periods is None else self.kept & periods
        by_thread: dict[int, list[Period]] = collections.defaultdict(list)
        for loop in phases.loops_in(window):
            for thread, since, until in zip(loop.threads, loop.since, loop.until):
                by_thread[thread].append((since, until))
        self._iterations = {thread: union(periods) for thread, periods in by_thread.items()}

    def new_events(self) -> Iterator[RawEvent]:
        """The pauses, and the level of memory after each: a counter holds until it changes."""
        process = self._process
        where = {"pid": process.pid, "tid": process.pid}
        # Past the size limit only totals were kept, and those belong to no window.
        until = math.inf if process.process.truncated else process.end
        kept = self.kept.between(process.start, process.end)
        for start, end in Periods([(process.start, until)]) - kept:
            args = {"from": start, "until": end if end < process.end else None}
            yield {"ph": "M", "name": "mxprof_paused", **where, "args": args}
        for device, (times, values) in process.memory.items():
            counter = {"ph": "C", "cat": kinds.MEMORY_COUNTER, "name": f"Memory: {device}", **where}
            samples = sorted(zip(times, values))
            for start in kept.starts:
                if place := bisect.bisect_left(samples, (start,)):
                    yield {**counter, "ts": start, "args": {"bytes": int(samples[place - 1][1])}}

    def adapt_metadata(self, event: RawEvent) -> bool:
        """Takes out the figures that describe other times. False if nothing is left."""
        args: dict[str, Any] = event.get("args", {})
        if event["name"] == "mxprof_process":
            args["truncated"] = False
            peaks = args.get("memory", {}).items()
            args["memory"] = {name: m for name, m in peaks if m.get("peak_ts", 0) in self.kept}
        return bool(event["name"] != "mxprof_totals")

    def adapt_span(self, event: RawEvent) -> bool:
        """False if it lies outside the window."""
        span = typed_event(event)
        assert isinstance(span, Span)
        kind = kinds.classify(span)
        if span.args.unfinished:  # It says where the job stood, whatever the window.
            return True
        if kind is Kind.STEP:
            return self._adapt_step(span, event)
        queued = self._queued_at(span) if kind in _QUEUED else span.ts
        return self.selection.includes(queued, span.ts)

    def _adapt_step(self, step: Span, event: RawEvent) -> bool:
        end, thread = step.ts + step.dur, step.args.thread
        own = [self._iterations.get(thread, Periods())] if thread else self._iterations.values()
        if not any(end - ROUNDING_US in periods for periods in own):
            return False
        # A step starts at the update before it, but never before the end of a pause.
        starts = self.kept.between(step.ts, end).starts
        if starts and starts[-1] > step.ts:
            event.update(ts=round(starts[-1], 3), dur=round(end - starts[-1], 3))
        return True

    def _queued_at(self, span: Span) -> float:
        """As `ProcessRun.queue_times` has it."""
        if span.args.queued >= 0:
            return span.ts - int(span.args.queued)
        return min(span.ts, self._process.step_ends.get(span.args.step, span.ts))
