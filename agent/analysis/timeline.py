"""One process over time: its steps, and where their time went."""

from __future__ import annotations

import collections
import math

from msgspec import Struct

from ..trace.events import Span
from .breakdown import add_up, break_down
from .distribution import Distribution
from .holding import ROUNDING_US, Held, Places, account, loader_waits
from .occupancy import Occupancy
from .operators import is_communication
from .results import Breakdown, StepGroup, Steps, ms

MAX_STEP_GROUPS = 240
# Calls that stay in the CPU's cache are read much faster. But a fetch ends after all the calls
# inside it, so a process that fetches keeps more.
_MAX_PENDING_CALLS = 1000
_MAX_PENDING_CALLS_OF_LOADER = 20_000
_MAX_THREADS = 64
_MAX_WORK_ENDS = 4096
_GRAPH_CALLS = {
    *("CachedOp", "backward", "grad", "Executor.forward", "Executor.backward"),
    *("MXPredForward", "MXPredPartialForward"),
}


class _Stretch:
    """Steps in a row, or the calls of a step that has not ended yet."""

    def __init__(self, start: float, first: int = 0) -> None:
        self.start = self.end = start
        self.first = first
        self.count = 0
        self.wall = 0.0
        self.held = Held()

    def extend(self, end: float, count: int, wall: float, held: Held) -> None:
        self.end = max(self.end, end)
        self.count += count
        self.wall += wall
        self.held.add(held)


class _Series:
    """The steps of one kind."""

    def __init__(self) -> None:
        self.count = 0
        self.warmup: _Stretch | None = None
        self.durations = Distribution()
        self.places = Places()
        self.groups: list[_Stretch] = []
        self.first_serial = self.last_serial = 0
        self.last_src: str | None = None
        self._group_size = 1

    def add(self, step: Span, held: Held) -> None:
        self.count += 1
        if step.args.index == 0:
            stretch = self.warmup = self.warmup or _Stretch(step.ts)
        else:
            stretch = self._group_for(step)
            self.durations.extend([step.dur])
        stretch.extend(step.ts + step.dur, 1, step.dur, held)

    def _group_for(self, step: Span) -> _Stretch:
        if not self.groups:
            self.first_serial = step.args.step
        self.last_serial = step.args.step
        if self.groups and self.groups[-1].count < self._group_size:
            return self.groups[-1]
        if len(self.groups) == MAX_STEP_GROUPS:
            for kept, joined in zip(self.groups[::2], self.groups[1::2]):
                kept.extend(joined.end, joined.count, joined.wall, joined.held)
            del self.groups[1::2]
            self._group_size *= 2
        self.groups.append(_Stretch(step.ts, step.args.index))
        return self.groups[-1]


class _Thread:
    def __init__(self) -> None:
        self.calls: list[Span] = []
        self.last_src: str | None = None
        self.settled_until = -math.inf
        self.call_count = self.model_calls = 0
        # Calls that were settled to save memory before their step ended.
        self.early: _Stretch | None = None
        self.early_places = Places()
        # All calls. They are accounted only until the process has a step after warm-up.
        self.whole = Held()
        self.whole_places = Places()

    def take_until(self, end: float) -> list[Span]:
        """The calls are in order of their ends, so this bisects."""
        count, above = 0, len(self.calls)
        while count < above:
            middle = (count + above) // 2
            if self.calls[middle].ts + self.calls[middle].dur > end + ROUNDING_US:
                above = middle
            else:
                count = middle + 1
        taken = self.calls[:count]
        del self.calls[:count]
        return taken

    def return_to_fetch(self, calls: list[Span]) -> None:
        """Calls that were settled early may turn out to lie inside a fetch that ended later."""
        early = self.early
        fetch = early and next((call for call in calls if call.cat == "data"), None)
        if not early or not fetch or fetch.ts >= early.end or early.wall <= 0:
            return
        inside = min(early.end - fetch.ts, early.wall)
        before, early.held = early.held, Held()
        early.held.add(before, 1 - inside / early.wall)
        early.held.data += inside
        self.early_places.fetches[fetch.args.src].us += inside


class Timing(Struct):
    """`places` is the evidence behind `breakdown`. `work` is when the engine ran the steps.

    `step_src` is the line of a step's last call.
    """

    steps: Steps
    breakdown: Breakdown
    places: Places
    work: tuple[float, float] | None = None
    share_of_work: float = 1.0
    saw_python: bool = True
    step_src: str | None = None


class Timeline:
    """`resolution` bounds the number of time bins that record how busy the engine was."""

    def __init__(self, pid: int, resolution: int) -> None:
        self._pid = pid
        self._threads: dict[int, _Thread] = {}
        self._series: dict[str, _Series] = collections.defaultdict(_Series)
        self._busy = Occupancy(resolution)
        self._traffic = Occupancy(resolution)
        self._work_ends: dict[int, float] = {}
        self._first_dispatch = self._first_operator = math.inf
        self._last_operator = self._last_call = -math.inf
        self._has_measured_step = self._has_fetched = False
        self.steps_off_timeline = 0

    def add_calls(self, calls: list[Span]) -> None:
        """Takes dispatches, waits, fetches and kvstore calls, in order of their ends."""
        calls = [call for call in calls if call.args.custom is None]
        if not calls:
            return
        if self._first_dispatch == math.inf:
            starts = (call.ts for call in calls if call.cat == "dispatch")
            self._first_dispatch = min(starts, default=math.inf)
        self._last_call = max(self._last_call, calls[-1].ts + calls[-1].dur)
        self._has_fetched = self._has_fetched or "data" in [call.cat for call in calls]
        by_thread: dict[int, list[Span]] = collections.defaultdict(list)
        if len({call.tid for call in calls}) == 1:
            by_thread[calls[0].tid] = calls
        else:
            for call in calls:
                by_thread[call.tid].append(call)
        for tid, own in by_thread.items():
            thread = self._threads.get(tid) or self._new_thread(tid)
            thread.calls += own
            thread.call_count += len(own)
            if not thread.model_calls:
                thread.model_calls = _count_model_calls(own)

    def _new_thread(self, tid: int) -> _Thread:
        if len(self._threads) >= _MAX_THREADS:
            del self._threads[min(self._threads, key=self._importance)]
        thread = self._threads[tid] = _Thread()
        return thread

    def _importance(self, tid: int) -> tuple[bool, int]:
        thread = self._threads[tid]
        return thread.model_calls > 0, thread.call_count

    def add_operators(self, spans: list[Span]) -> None:
        if not spans:
            return
        running = [(span.ts, span.ts + span.dur) for span in spans if not span.args.is_async]
        if len(running) < len(spans):
            traffic = (s for s in spans if s.args.is_async and is_communication(s.name))
            self._traffic.add([(span.ts, span.ts + span.dur) for span in traffic])
        self._busy.add(running)
        last_of_step = {span.args.step: span for span in spans}
        ends = {step: span.ts + span.dur for step, span in last_of_step.items()}
        self._first_operator = min(self._first_operator, spans[0].ts)
        self._last_operator = max(self._last_operator, *ends.values())
        self._work_ends.update(ends)
        if len(self._work_ends) > _MAX_WORK_ENDS:
            self._forget_work_ends()

    def add_custom_bodies(self, spans: list[Span]) -> None:
        """A body that runs on the engine's threads is the engine's work, though it is Python."""
        self._busy.add([(s.ts, s.ts + s.dur) for s in spans if s.tid not in self._threads])

    def _forget_work_ends(self) -> None:
        keep = set(sorted(self._work_ends)[-_MAX_WORK_ENDS // 2 :])
        for series in self._series.values():
            keep.update((series.first_serial - 1, series.last_serial))
        self._work_ends = {s: end for s, end in self._work_ends.items() if s in keep}

    def add_step(self, step: Span) -> None:
        start, end = step.ts, step.ts + step.dur
        series = self._series["train" if step.args.kind == "train" else "inference"]
        self._has_measured_step |= step.args.index != 0
        places = series.places if step.args.index else Places()
        taken = {tid: thread.take_until(end) for tid, thread in self._threads.items()}
        driver = self._driver(taken)
        held = Held()
        for tid, calls in taken.items():
            thread = self._threads[tid]
            if tid == driver:
                thread.return_to_fetch(calls)
                early, own_start = thread.early, start
                if early and early.end > start:
                    held.add(early.held, min((early.end - start) / (early.wall or 1.0), 1.0))
                    places.add(thread.early_places)
                    own_start = min(early.end, end)
                held.add(account(calls, own_start, end, thread.last_src, places))
                series.last_src = calls[-1].args.src if calls else series.last_src
            else:
                held.loading += loader_waits(calls)[0]
            if thread.early:
                thread.early, thread.early_places = None, Places()
            self._settle(thread, calls, end)
        series.add(step, held)

    def _driver(self, calls: dict[int, list[Span]]) -> int | None:
        """The thread that ran the step. A loader's threads may well make more calls."""
        active = [tid for tid in calls if calls[tid] or self._threads[tid].early]
        if len(active) < 2:
            return active[0] if active else None
        return max(
            active,
            key=lambda tid: (
                _count_model_calls(calls[tid]),
                self._threads[tid].model_calls > 0,
                tid == self._pid,
                len(calls[tid]),
            ),
        )

    def end_batch(self) -> None:
        """Bounds the calls that wait for the end of their step."""
        limit = _MAX_PENDING_CALLS_OF_LOADER if self._has_fetched else _MAX_PENDING_CALLS
        while sum(len(thread.calls) for thread in self._threads.values()) > limit:
            self._settle_early(max(self._threads.values(), key=lambda thread: len(thread.calls)))

    def release_calls(self) -> None:
        for thread in self._threads.values():
            if thread.calls:
                self._settle_early(thread)

    def _settle_early(self, thread: _Thread) -> None:
        calls, thread.calls = thread.calls, []
        if self._has_fetched:
            thread.return_to_fetch(calls)
        end = calls[-1].ts + calls[-1].dur
        start = thread.settled_until
        if start == -math.inf:
            start = self._first_dispatch if self._first_dispatch < end else calls[0].ts
        places = Places()
        held = account(calls, start, max(start, end), thread.last_src, places)
        thread.early = thread.early or _Stretch(start)
        thread.early.extend(end, 0, max(end - start, 0.0), held)
        thread.early_places.add(places)
        thread.whole.add(held)
        thread.whole_places.add(places)
        thread.settled_until, thread.last_src = max(start, end), calls[-1].args.src

    def _settle(self, thread: _Thread, calls: list[Span], end: float) -> None:
        start = max(thread.settled_until, self._first_dispatch)
        if not self._has_measured_step and start < end:
            thread.whole.add(account(calls, start, end, thread.last_src, thread.whole_places))
        thread.settled_until = end
        if calls:
            thread.last_src = calls[-1].args.src

    def extent_ms(self) -> float:
        """From the first dispatch or operator to the last."""
        start = min(self._first_dispatch, self._first_operator)
        return ms(max(self._last_operator - start, self._last_call - start, 0.0))

    def timing(self) -> Timing:
        """Call this once, after the last batch."""
        kind = next((kind for kind in ("train", "inference") if kind in self._series), None)
        steps = Steps(count=self.steps_off_timeline, kind=kind)
        if kind is None:
            return self._timing_of_whole_run(steps)
        series = self._series[kind]
        steps.count += series.count
        if series.warmup:
            steps.warmup = self._break_down(series.warmup, False)
            steps.median_ms = steps.p95_ms = ms(series.warmup.wall / series.warmup.count)
        if not series.groups:
            return self._timing_of_whole_run(steps)
        start, end = series.groups[0].start, series.groups[-1].end
        work_start = max(self._work_ends.get(series.first_serial - 1, start), start)
        work_end = max(self._work_ends.get(series.last_serial, end), end, work_start)
        steps.measured = series.durations.count
        steps.median_ms = ms(series.durations.quantile(0.5) or 0.0)
        steps.p95_ms = ms(series.durations.quantile(0.95) or 0.0)
        steps.backlog_ms = ms(work_end - end)
        wall = sum(group.wall for group in series.groups)
        lag_gained = (work_end - end) - (work_start - start)
        steps.sustained_ms = ms(max(wall + lag_gained, 0.0) / steps.measured)
        ran_ahead = work_end - end > 2 * wall / steps.measured
        steps.series = [
            StepGroup(group.first, group.count, self._break_down(group, ran_ahead))
            for group in series.groups
        ]
        all_work = self._busy.total()
        until_steps_end = self._busy.between(self._first_operator, work_end) if all_work else 0.0
        return Timing(
            steps,
            add_up(group.time for group in steps.series),
            series.places,
            work=(work_start, work_end),
            share_of_work=until_steps_end / all_work if all_work else 1.0,
            step_src=series.last_src,
        )

    def _timing_of_whole_run(self, steps: Steps) -> Timing:
        """From the first dispatch to the last operator."""
        saw_python = self._first_dispatch < math.inf
        start = self._first_dispatch if saw_python else self._first_operator
        end = self._last_operator if self._last_operator > start else self._last_call
        if end <= start:
            return Timing(steps, Breakdown(), Places())
        whole = _Stretch(start)
        if not saw_python:
            held = Held()
            held.compute = self._busy.between(start, end)
            whole.extend(end, 0, end - start, held)
            return Timing(steps, self._break_down(whole, False), Places(), saw_python=False)
        thread = self._threads[max(self._threads, key=self._rank_without_steps)]
        self._has_measured_step = False
        self._settle(thread, thread.calls, end)
        whole.extend(end, 0, end - start, thread.whole)
        ran_ahead = end > self._last_call
        return Timing(steps, self._break_down(whole, ran_ahead), thread.whole_places)

    def _rank_without_steps(self, tid: int) -> tuple[bool, float]:
        thread = self._threads[tid]
        return thread.model_calls > 0, thread.whole.total() + sum(c.dur for c in thread.calls)

    def _break_down(self, stretch: _Stretch, ran_ahead: bool) -> Breakdown:
        # Steps of the other kind may lie between those of a group.
        own = stretch.wall / (stretch.end - stretch.start) if stretch.end > stretch.start else 0.0
        busy = self._busy.between(stretch.start, stretch.end) * own
        traffic = self._traffic.between(stretch.start, stretch.end) * own if ran_ahead else 0.0
        return break_down(stretch.wall, stretch.held, busy, traffic)


def _count_model_calls(calls: list[Span]) -> int:
    return len([call for call in calls if call.args.layer is not None or call.name in _GRAPH_CALLS])
