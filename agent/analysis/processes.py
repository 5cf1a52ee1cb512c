"""Each process on its own, and which rank holds up the others."""

from __future__ import annotations

import collections
import statistics
from array import array
from typing import Iterator

from ..trace import SpanSum, kinds
from ..trace.kinds import Kind
from ..units import duration
from .breakdown import verdict
from .devices import device_uses
from .distribution import quantiles
from .periods import Periods
from .phases import Phase, Phases
from .results import DeviceUse, LastCall, MemoryUse, ModelRow, PhaseRow, ProcessRow, ms
from .run import ProcessRun
from .span_table import SpanTable
from .startup import startup_rows
from .tally import Tally
from .thread_steps import TRAIN
from .timing import Timing
from .window import STARTUP, Window

STRAGGLER_RATIO = 1.25
STRAGGLER_MIN_MS = 1.0

_MAX_PERIODS = 200


class ProcessAnalysis:
    """A process's phases within a window. `timing` is that of `main`, its main loop."""

    def __init__(self, whole: Phases, window: Window, step_sums: list[SpanSum]) -> None:
        self.whole, self.process = whole, whole.process
        self.phases = whole.within(window)
        self.main, self.timing = whole.headline(self.phases, window)
        self.verdict = verdict(self.timing.time, self.process)
        loops = {(phase.kind, phase.src): phase for phase in reversed(self.phases) if phase.loop}
        for spans in step_sums:  # those past the size limit
            phase = loops.get((spans.kind or "", spans.src))
            if phase or not (spans.kind and loops):
                (phase.timing if phase else self.timing).steps.count += spans.count

    def timed(self, phase: Phase) -> tuple[Timing, Periods]:
        """With the periods that it covers. A single iteration is judged with all the work."""
        if phase is self.main and phase.loop and self.timing is not phase.timing:
            return self.timing, self.whole.working
        return phase.timing, phase.periods

    def devices(self) -> dict[str, DeviceUse]:
        return (
            device_uses(self.whole.timer, self.main, self.timed(self.main)[1]) if self.main else {}
        )

    def importance(self) -> tuple[bool, bool, bool, int, float]:
        """The main process is the one that trains, with the lowest rank, or else did most."""
        time, steps = self.timing.time, self.timing.steps
        return (
            not self.process.is_helper and time.wall_ms > 0,
            steps.kind == TRAIN,
            steps.measured > 0,
            -(self.process.process.info.rank or 0),
            time.wall_ms - time.python_ms - time.idle_ms,
        )

    def row(self, work: Tally, memory: dict[str, MemoryUse]) -> ProcessRow:
        process, rss = self.process.process, self.process.counters[kinds.RSS].values
        return ProcessRow(
            process.pid,
            role=process.info.role,
            rank=process.info.rank,
            host=process.info.host,
            ended=process.last_recording.ended,
            status=process.last_recording.status,
            operators=work.count,
            operator_ms=ms(work.us),
            steps=self.timing.steps.count,
            median_step_ms=self.timing.steps.median_ms,
            breakdown=self.timing.time,
            verdict=self.verdict[0],
            peak_bytes=max((use.peak_bytes for use in memory.values()), default=None),
            peak_rss_bytes=int(max(rss)) if rss else None,
        )

    def phase_row(self, phase: Phase, run_start: float) -> PhaseRow:
        steps, periods = phase.timing.steps, list(phase.periods)
        if len(periods) > _MAX_PERIODS:  # neighbours become one, with their summed length
            size = -(-len(periods) // _MAX_PERIODS)
            groups = (periods[first : first + size] for first in range(0, len(periods), size))
            periods = [(g[0][0], g[0][0] + sum(end - start for start, end in g)) for g in groups]
        return PhaseRow(
            phase.kind,
            phase.src,
            ms(phase.wall),
            *(steps.count, steps.median_ms, steps.p95_ms, steps.p99_ms),
            *verdict(phase.timing.time, self.process),
            breakdown=phase.timing.time,
            steps=steps if phase.loop else None,
            parts=startup_rows(self.whole, phase) if phase.kind == STARTUP else [],
            periods_ms=[(ms(start - run_start), ms(end - run_start)) for start, end in periods],
        )

    def model_rows(self) -> Iterator[ModelRow]:
        sites = self.process.sites
        for loop in (phase.loop for phase in self.phases if phase.loop):
            by_model: dict[str | None, array[float]] = collections.defaultdict(lambda: array("d"))
            for number, us in zip(loop.steps, loop.durations[: loop.measured.stop]):
                by_model[sites[number].args.model].append(us)
            counts = collections.Counter(sites[number].args.model for number in loop.steps)
            for name, times in by_model.items():
                if name:  # each model's first iteration is its warm-up
                    median, p95 = map(ms, quantiles(times[1:] or times, 0.5, 0.95))
                    where = (self.process.pid, loop.kind, loop.src)
                    yield ModelRow(name, *where, counts[name], median, p95, ms(sum(times)))


def last_call(process: ProcessRun) -> LastCall | None:
    ends = (
        (start + length, start, number, thread)
        for thread, calls in zip(process.threads, map(SpanTable, process.threads.values()))
        for start, length, _, number in calls.rows(max(len(calls) - 1000, 0))
        if process.sites[number].kind is not Kind.MODEL_CALL
    )
    last = max(ends, default=None)
    if last is None or process.process.truncated or last[1] < process.last_pause:
        return None
    end, _, number, thread = last
    site, samples = process.sites[number], SpanTable(process.samples.get(thread, b""))
    stack = process.stacks[samples.stacks[-1]] if samples and samples.starts[-1] > end else None
    labels = stack.labels() if stack else []
    return LastCall(process.pid, site.name, site.args.src, ms(process.end - end), labels)


def mark_stragglers(rows: list[ProcessRow], analyses: dict[int, ProcessAnalysis]) -> list[str]:
    """Synchronous ranks all have the same step time, so compare it without communication."""
    own_ms = {
        row.pid: (row.breakdown.wall_ms - row.breakdown.communication_ms) / measured
        for row in rows
        if row.rank is not None
        and not analyses[row.pid].process.is_helper
        and (measured := analyses[row.pid].timing.steps.measured)
    }
    sentences = []
    for row in rows:
        others = [time for pid, time in own_ms.items() if pid != row.pid]
        if row.pid not in own_ms or not others:
            continue
        usual = statistics.median(others)
        if own_ms[row.pid] > max(usual * STRAGGLER_RATIO, usual + STRAGGLER_MIN_MS):
            row.straggler = True
            host = f" on {row.host}" if row.host else ""
            sentences.append(
                f"Rank {row.rank}{host} (pid {row.pid}) is a straggler: apart from communication "
                f"its step takes {duration(own_ms[row.pid])}, against {duration(usual)} for the "
                f"other ranks. It is {row.verdict}; --rank {row.rank} shows it alone."
            )
    return sentences
