"""Keeps a window's events, as if capture had been paused for the rest of the run."""

from __future__ import annotations

import bisect
import collections
import math
from array import array
from typing import Any, Iterator

from ..analysis.periods import Period, Periods, union
from ..analysis.phases import Phases
from ..analysis.run import ROUNDING_US
from ..analysis.run_phases import find_phases
from ..analysis.samples import interval_us, part_within
from ..analysis.scan import scan
from ..analysis.span_table import SpanTable
from ..analysis.window import Selection, Window
from ..trace import Span, TraceError, kinds
from ..trace.events import RUNNING, RawEvent, typed_event
from ..trace.kinds import Kind
from ..trace.merge import Batches, Merge, forget_stale_flows, frame_references, is_stack_text
from ..trace.reader import MAX_NUMBER
from .gaps import Gaps, pause

_QUEUED = (*kinds.ENGINE, Kind.CUSTOM_BODY, Kind.BULK)


class Cut:
    """A filter for `Merge.text`. It refuses a window that chooses nothing."""

    def __init__(self, merge: Merge, window: Window) -> None:
        gaps = self._gaps = Gaps(merge)
        phases = find_phases(scan(merge.as_trace(gaps)))
        detail = gaps.describe_detail() if gaps.by_pid else ""
        try:
            selections = phases.selections(window)
        except TraceError:
            if not detail:
                raise
            raise TraceError(
                phases.run.trace.path,
                f"{window.describe()} chooses nothing that was kept; the file reached "
                f"MXPROF_MAX_SIZE, and has detail only for --time {detail}",
            ) from None
        self.notes = [f"The file is full, and has detail only for --time {detail}."] * bool(detail)
        self._processes = {
            pid: _ProcessCut(selection, phases.by_pid[pid], window)
            for pid, selection in selections.items()
        }
        self._open_flows: dict[str, RawEvent] = {}

    def __call__(self, batches: Batches) -> Batches:
        for pid, process in self._processes.items():
            yield list(process.new_events(self._gaps.by_pid.get(pid, Periods())))
        for events in self._gaps(batches):
            yield [kept for event in events for kept in self._kept(event)]

    def _kept(self, event: RawEvent) -> list[RawEvent]:
        pid, phase = event.get("pid", 0), event["ph"]
        process = self._processes.get(pid) if isinstance(pid, int) else None
        if not process:
            return [event] if phase == "M" else []
        if is_stack_text(event) or (phase, event.get("name")) == ("M", "mxprof_frame"):
            return process.stacks.hold(event)
        chosen = self._chosen(event, process)
        return [each for kept in chosen for each in (*process.stacks.used_by(kept), kept)]

    def _chosen(self, event: RawEvent, process: _ProcessCut) -> list[RawEvent]:
        phase = event["ph"]
        if phase == "M" and event["name"] == "mxprof_sample":
            return process.pieces_of_sample(event)
        if phase == "M":
            return [event] if process.adapt_metadata(event) else []
        if type(event.get("ts")) not in (int, float):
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


class _UsedStacks:
    """Holds a process's frames and stacks' texts back, until an event that is kept needs them."""

    def __init__(self) -> None:
        self._frames: dict[int, RawEvent] = {}
        self._texts: dict[int, RawEvent] = {}
        self._used: set[int] = set()

    def hold(self, event: RawEvent) -> list[RawEvent]:
        """Lets a frame through that comes after its use, as in a file that a tool has sorted."""
        is_frame = event["ph"] == "M"
        number = event.get("args", {}).get("id" if is_frame else "stack")
        if type(number) is not int:
            return []
        (self._frames if is_frame else self._texts).setdefault(number, event)
        return self._release(number) if is_frame and number in self._used else []

    def used_by(self, event: RawEvent) -> list[RawEvent]:
        needed = []
        for record, key in frame_references(event):
            needed += self._release(record[key])
            if event["ph"] == "X" and record[key] in self._texts:
                needed.append({**self._texts.pop(record[key]), "ts": event["ts"]})
        return needed

    def _release(self, number: Any) -> list[RawEvent]:
        """The frame and its callers, as far as they are still held, outermost first."""
        frames = []
        while type(number) is int:
            self._used.add(number)
            if number not in self._frames:
                break
            frames.append(self._frames.pop(number))
            number = frames[-1]["args"].get("parent")
        return frames[::-1]


class _ProcessCut:
    def __init__(self, selection: Selection, phases: Phases, window: Window) -> None:
        self.selection, self._process = selection, selection.process
        self.stacks = _UsedStacks()
        self._operators = SpanTable(self._process.operators)
        self._queue_times = array("d", self._process.queue_times(self._operators))
        self.kept = Periods([(-MAX_NUMBER, MAX_NUMBER)])
        for periods in (selection.queued, selection.started):
            self.kept = self.kept if periods is None else self.kept & periods
        by_thread: dict[int, list[Period]] = collections.defaultdict(list)
        for loop in phases.loops_in(window):
            for thread, since, until in zip(loop.threads, loop.since, loop.until):
                by_thread[thread].append((since, until))
        self._iterations = {thread: union(periods) for thread, periods in by_thread.items()}

    def new_events(self, gaps: Periods) -> Iterator[RawEvent]:
        """The pauses, and the level of each counter after them, which holds until it changes."""
        process = self._process
        where = {"pid": process.pid, "tid": process.pid}
        # Past the size limit the first release kept only totals, which belong to no window.
        until = math.inf if process.process.truncated else process.end
        kept = self.kept.between(process.start, process.end)
        for start, end in Periods([(process.start, until)]) - kept:
            yield pause(process.pid, start, end if end < process.end else None)
        for cat, name, curve in process.curves():
            for start in kept.starts:
                place = bisect.bisect_left(curve.times, start)
                if place and not gaps.between(curve.times[place - 1], start):
                    args = {kinds.PROCESS_COUNTERS.get(name, "bytes"): int(curve.values[place - 1])}
                    yield {"ph": "C", "cat": cat, "name": name, **where, "ts": start, "args": args}

    def adapt_metadata(self, event: RawEvent) -> bool:
        """Takes out the figures that describe other times. False if nothing is left."""
        args: dict[str, Any] = event.get("args", {})
        if event["name"] == "mxprof_process":
            args["truncated"] = False
            peaks = args.get("memory", {}).items()
            args["memory"] = {name: m for name, m in peaks if m.get("peak_ts", 0) in self.kept}
            for memory in args["memory"].values():
                memory.pop("held_at_peak", None)
                memory.pop("peak_reserved_bytes", None)
        if event["name"] in ("mxprof_child", "mxprof_out_of_memory"):
            return args["at"] in self.kept
        return bool(event["name"] != "mxprof_held")

    def pieces_of_sample(self, event: RawEvent) -> list[RawEvent]:
        """Those that the window's tables count. A sum of samples belongs to no window."""
        args = event.get("args", {})
        taken, us = args.get("from"), args.get("us")
        if type(taken) not in (int, float) or type(us) not in (int, float):
            return []
        is_running, interval = args.get("state", RUNNING) == RUNNING, interval_us(self._process)
        periods = self.kept.between(taken, taken + us + ROUNDING_US)
        parts = (part_within(taken, us, is_running, interval, *period) for period in periods)
        return [
            {**event, "args": {**args, "from": round(start, 3), "us": round(length, 3)}}
            for start, count, length in parts
            if count
        ]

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
        """As the model of the run has it, so that the cut keeps what the window's tables count."""
        table = self._operators
        row = table.position(span.ts)
        while row < len(table) and table.starts[row] == span.ts:
            if table.durations[row] == span.dur:
                return self._queue_times[row]
            row += 1
        return span.ts - max(span.args.queued, 0.0)  # such as a bulk, which no table counts
