"""Each process on its own, and which rank holds up the others."""

from __future__ import annotations

import collections
import math
import statistics
from array import array
from typing import Iterator

from ..trace import SpanSum
from ..trace.events import UNKNOWN_END
from ..trace.kinds import Category, Kind
from ..units import duration
from .batch_draws import Draw
from .breakdown import add_up, verdict
from .curve import Curve
from .devices import device_uses
from .distribution import quantiles
from .late_window import LateWindow
from .periods import Periods, union
from .phases import Phase, Phases
from .reported import ReportedPhase, main_loop, to_the_end
from .results import (
    Breakdown,
    DeviceUse,
    LastCall,
    MemoryUse,
    ModelRow,
    PhaseRow,
    ProcessRow,
    StartupRow,
    Steps,
    ms,
)
from .run import ProcessRun
from .samples import time_of
from .span_table import SpanTable
from .startup import startup_rows, with_late_parts
from .tally import Tally
from .thread_steps import TRAIN
from .timing import Timing
from .window import STARTUP, Window

STRAGGLER_RATIO = 1.25
STRAGGLER_MIN_MS = 1.0

_MAX_PERIODS = 200
# The sum of the differences between the shares of two breakdowns.
_UNLIKE = 0.3
# Where detail shows no call for this long, the program had stopped making them.
_QUIET_US = 1e6


class ProcessAnalysis:
    """A process's phases within a window. `timing` is that of `main`, its main loop.

    Those are of the timeline. What is `reported`, with the `steps` and the `time` of its own main
    phase, goes on to the end of a full file.
    """

    def __init__(
        self,
        whole: Phases,
        window: Window,
        step_sums: list[SpanSum],
        late: LateWindow | None = None,
    ) -> None:
        self.whole, self.process, self.late = whole, whole.process, late
        self.excerpts = None if late is None else late.whole.excerpts
        self.phases = whole.within(window if late is None else late.window)
        self.main, self.timing = whole.headline(self.phases, window)
        self.reported = list(map(ReportedPhase.of, self.phases))
        self.reported_main = next((own for own in self.reported if own.detail is self.main), None)
        self.time, self.steps = self.timing.time, self.timing.steps
        if late is not None:
            self._go_on(late)
        self.verdict = verdict(self.time, self.process)
        self._count(step_sums)

    def _go_on(self, late: LateWindow) -> None:
        phases = self.reported = to_the_end(self.phases, late)
        main = main_loop(phases)
        if main and main.steps:
            self.reported_main, self.time, self.steps = main, main.time, main.steps
            return
        place = self.main and (self.main.kind, self.main.src)
        work = [own for own in phases if own.kind != STARTUP] or phases
        alike = (own for own in phases if (own.kind, own.src) == place and late.window.is_whole)
        self.reported_main = next(alike, None) or next(iter(work), None)
        self.time = add_up(own.time for own in (work if late.window.is_whole else phases))

    def _count(self, step_sums: list[SpanSum]) -> None:
        """Steps that neither the timeline nor an interval has."""
        loops = {(own.kind, own.src): own.steps for own in reversed(self.reported) if own.steps}
        counts: collections.Counter[tuple[str, str | None]] = collections.Counter()
        for spans in step_sums:
            counts[spans.kind or "", spans.src] += spans.count
        for interval in self.process.process.intervals:
            for sums in interval.loops:
                counts[sums.kind, sums.src] -= sums.count
        for (kind, src), count in (+counts).items():
            steps = loops.get((kind, src), None if kind and loops else self.steps)
            if steps and not steps.estimated:
                steps.count += count

    @property
    def periods(self) -> Periods:
        return union(*(phase.periods for phase in self.reported))

    def seen_in(self, phase: ReportedPhase) -> tuple[ProcessRun, Phase] | None:
        """Where it can be searched: in the timeline, unless the excerpts tell more."""
        late, own, place = self.late, phase.detail, (phase.kind, phase.src, phase.key)
        if late is not None and self.excerpts and (phase.key or phase.src):
            alike = (
                p for p in late.all_in_excerpts if (p.kind, p.src, p.loop and p.loop.key) == place
            )
            later = next(alike, None)
            if later and (not own or _tells_more(later, own, phase.time)):
                return self.excerpts.process, later
        return (self.process, own) if own else None

    def timed(self, phase: Phase) -> tuple[Timing, Periods]:
        """With the periods that it covers. A single iteration is judged with all the work."""
        if phase is self.main and phase.loop and self.timing is not phase.timing:
            return self.timing, self.whole.working
        return phase.timing, phase.periods

    def devices(self) -> dict[str, DeviceUse]:
        seen = self.seen_in(self.reported_main) if self.reported_main else None
        if not seen:
            return {}
        phases = self.excerpts if self.excerpts and seen[0].is_excerpts else self.whole
        return device_uses(phases.timer, seen[1], self.timed(seen[1])[1])

    def draws(self) -> Iterator[tuple[Draw, float]]:
        """The time in loaders that are not MXNet's. No totals have it, so detail stands for all."""
        for phase in self.reported:
            if phase.steps and (seen := self.seen_in(phase)):
                time, evidence, _ = seen[1].timing
                is_whole = self.late is not None and self.late.window.is_whole and time.data_ms
                scale = phase.time.data_ms / time.data_ms if is_whole else 1.0
                yield from ((draw, scale * tally.us) for draw, tally in evidence.draws.items())

    def importance(self) -> tuple[bool, bool, bool, int, float]:
        """The main process is the one that trains, with the lowest rank, or else did most."""
        time, steps = self.time, self.steps
        return (
            not self.process.is_helper and time.wall_ms > 0,
            steps.kind == TRAIN,
            steps.measured > 0,
            -(self.process.process.info.rank or 0),
            time.wall_ms - time.python_ms - time.idle_ms,
        )

    def row(self, work: Tally, memory: dict[str, MemoryUse], rss: Curve) -> ProcessRow:
        process = self.process.process
        return ProcessRow(
            process.pid,
            role=process.info.role,
            rank=process.info.rank,
            host=process.info.host,
            ended=UNKNOWN_END if process.is_shared else process.last_recording.ended,
            status=process.last_recording.status,
            operators=work.count,
            operator_ms=ms(work.us),
            steps=self.steps.count,
            median_step_ms=self.steps.median_ms,
            breakdown=self.time,
            verdict=self.verdict[0],
            peak_bytes=max((use.peak_bytes for use in memory.values()), default=None),
            peak_rss_bytes=int(max(rss.values)) if rss else None,
            processes=sum(own.processes for own in process.recordings.values())
            if process.is_shared
            else 1,
        )

    def phase_row(self, phase: ReportedPhase, run_start: float) -> PhaseRow:
        steps, periods = phase.steps or Steps(), list(phase.periods)
        if len(periods) > _MAX_PERIODS:  # neighbours become one, with their summed length
            size = -(-len(periods) // _MAX_PERIODS)
            groups = (periods[first : first + size] for first in range(0, len(periods), size))
            periods = [(g[0][0], g[0][0] + sum(end - start for start, end in g)) for g in groups]
        return PhaseRow(
            phase.kind,
            phase.src,
            ms(phase.wall),
            *(steps.count, steps.median_ms, steps.p95_ms, steps.p99_ms),
            *verdict(phase.time, self.process),
            breakdown=phase.time,
            steps=phase.steps,
            parts=self._startup_rows(phase) if phase.kind == STARTUP else [],
            periods_ms=[(ms(start - run_start), ms(end - run_start)) for start, end in periods],
        )

    def _startup_rows(self, phase: ReportedPhase) -> list[StartupRow]:
        rows = startup_rows(self.whole, phase.detail) if phase.detail else []
        if self.late is not None:
            rows = with_late_parts(rows, phase.wall, self.late.pieces)
        return rows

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


def _tells_more(later: Phase, first: Phase, whole: Breakdown) -> bool:
    def distance(phase: Phase) -> float:
        time, parts = phase.timing.time, whole.parts()
        return sum(abs(time.share(ms) - whole.share(parts[n])) for n, ms in time.parts().items())

    if not first.loop or not later.loop:
        return later.wall > first.wall
    if not first.loop.tells_enough or not later.loop.tells_enough:
        return len(later.loop) > len(first.loop)
    needs_stacks = whole.share(whole.python_ms + whole.data_ms) > _UNLIKE
    has_better_stacks = needs_stacks and _lacks_stacks(first) > _lacks_stacks(later)
    return has_better_stacks or distance(later) + _UNLIKE < distance(first)


def _lacks_stacks(phase: Phase) -> bool:
    """Under a small limit, the imports may use up the room for the frames of samples."""
    samples = phase.timing.evidence.samples.samples if phase.timing.evidence.samples else []
    return 2 * time_of(own for own in samples if not own.stack) > time_of(samples)


def last_call(timeline: ProcessRun, excerpts: ProcessRun | None) -> LastCall | None:
    process = excerpts if excerpts and excerpts.threads else timeline
    ends = (
        (start + length, start, number, thread)
        for thread, calls in zip(process.threads, map(SpanTable, process.threads.values()))
        for start, length, _, number in calls.rows(max(len(calls) - 1000, 0))
        if process.sites[number].kind is not Kind.MODEL_CALL
    )
    last = max(ends, default=None)
    if (
        last is None
        or last[1] < timeline.last_pause
        or _may_have_called(timeline, process, last[0])
    ):
        return None
    end, _, number, thread = last
    sampled = excerpts if excerpts and thread in excerpts.samples else timeline
    site, samples = process.sites[number], SpanTable(sampled.samples.get(thread, b""))
    stack = process.stacks[samples.stacks[-1]] if samples and samples.starts[-1] > end else None
    labels = stack.labels() if stack else []
    return LastCall(process.pid, site.name, site.args.src, ms(timeline.last_moment - end), labels)


def _may_have_called(timeline: ProcessRun, detail: ProcessRun, since: float) -> bool:
    """Whether a full file may lack a call that came later."""
    if not timeline.process.truncated:
        return False
    intervals, after = timeline.process.intervals, detail.recorded.between(since - 1, math.inf)
    if not intervals or not after:
        return True
    unknown = Periods([(since, timeline.last_moment)]) - after
    if unknown and unknown.starts[0] - since < _QUIET_US and unknown.total() > _QUIET_US / 2:
        return True
    later = (own for own in intervals if unknown and own.start >= unknown.starts[0])
    return any(cost.cat in Category.CALLS for own in later for cost in own.costs)


def mark_stragglers(rows: list[ProcessRow], analyses: dict[int, ProcessAnalysis]) -> list[str]:
    """Synchronous ranks all have the same step time, so compare it without communication."""
    own_ms = {
        row.pid: (row.breakdown.wall_ms - row.breakdown.communication_ms) / measured
        for row in rows
        if row.rank is not None
        and not analyses[row.pid].process.is_helper
        and (measured := analyses[row.pid].steps.measured)
    }
    sentences = []
    # Whichever rank is left out, the median of the others is among these.
    outer = max(len(own_ms) // 2 - 2, 0)
    middle = sorted(own_ms.values())[outer : len(own_ms) - outer]
    for row in rows:
        if row.pid not in own_ms or len(own_ms) < 2:
            continue
        others = list(middle)
        others.remove(min(max(own_ms[row.pid], middle[0]), middle[-1]))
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
