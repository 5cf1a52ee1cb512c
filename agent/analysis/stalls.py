"""Long times in which a process made no progress."""

from __future__ import annotations

import math
from typing import Iterator, NamedTuple

from ..trace import kinds
from ..trace.events import RUNNING
from ..trace.kinds import Kind
from .curve import Curve
from .feeders import waits_for_others
from .periods import Period, Periods, union
from .processes import ProcessAnalysis
from .run import ProcessRun, Run, Site
from .samples import Sampled, sampled_in
from .span_table import SpanTable
from .thread_steps import TRAIN

STALL_US = 1.5e6
STALL_STEPS = 10
# mxprof's own threads, and those that poll, use less of a core than this percentage.
_IDLE_PERCENT = 15
_WAITS = (Kind.WAIT, Kind.FETCH, Kind.COLLECTIVE)


class Stall(NamedTuple):
    """`call` is the wait of MXNet's that was open, and `sample` that of the loop's thread.

    One that is not `is_blocked`, and after which the program went on, may be a sleep that it chose.
    `run` has the detail of the moment `seen_at`: in a full file, that may be its excerpts.
    """

    start: float
    end: float
    call: Site | None
    sample: Sampled | None
    is_blocked: bool
    is_final: bool
    run: Run
    seen_at: float

    @property
    def us(self) -> float:
        return self.end - self.start


def find_stalls(analysis: ProcessAnalysis, run: Run) -> Iterator[Stall]:
    """A server waits for requests, and a script may sleep before or after its work."""
    process, steps = analysis.process, analysis.steps
    least = max(STALL_US, STALL_STEPS * 1000 * (steps.median_ms or 0.0) * (steps.measured > 2))
    loops, is_server = _loop_periods(analysis)
    was_ended = process.process.last_recording.ended in (None, "signal")
    is_window = process.process.last_recording.ended == "window"
    may_spin = was_ended and steps.kind == TRAIN
    for start, end, detail, time in _quiet_times(process, run, may_spin, analysis.periods):
        if end - start < least:
            continue
        own = detail.processes[process.pid]
        thread = next(iter(process.busiest_threads or own.busiest_threads), process.pid)
        is_final = was_ended and end >= process.last_moment
        call, sample = _open_wait(own, detail, time), sample_at(own, thread, time)
        in_lock = sample is not None and _is_in_lock(own, thread, sample, time)
        has_begun = not loops or any(since < time for since, _ in loops)
        for_others = sample is not None and waits_for_others(sample) and has_begun
        is_blocked = bool(call) or in_lock or (for_others and not is_server)
        is_in_loop = any(since < time < until for since, until in loops)
        # A window of `mxprof record` may have neither the loop's start nor its next step.
        is_in_loop |= is_window and sample is not None and sample.state != RUNNING
        if is_blocked or (sample and not is_server and (is_in_loop or (is_final and may_spin))):
            yield Stall(start, end, call, sample, is_blocked, is_final, detail, time)


def _loop_periods(analysis: ProcessAnalysis) -> tuple[list[Period], bool]:
    """From each loop's start to its last step, and whether one of them serves requests."""
    loops, late = analysis.whole.loops, [] if analysis.late is None else analysis.late.whole.loops
    periods = {loop.key: (loop.since[0], loop.until[-1]) for loop in loops}
    for loop in late:
        first, last = (loop.history[place].interval for place in (0, -1))
        periods[loop.key] = periods.get(loop.key, (first.start,))[0], last.until
    is_server = any(loop.is_serving for loop in loops) or any(loop.is_serving for loop in late)
    return list(periods.values()), is_server


def _quiet_times(
    process: ProcessRun, run: Run, may_spin: bool, shown: Periods
) -> Iterator[tuple[float, float, Run, float]]:
    """The start and the end of each, the run that shows it, and a moment at which it does."""
    quiet, is_whole = _idle_cpu(process, run), not process.process.truncated
    if may_spin and is_whole:
        quiet = union(quiet, [(_last_progress(process, process.end), process.end)])
    if is_whole or process.process.truncated_ts is not None:
        for start, end in _without_progress(process, quiet) & shown:
            yield start, end, run, (start + end) / 2
    if not run.excerpts or not (later := run.excerpts.processes.get(process.pid)):
        return
    for excerpt in process.process.excerpts:
        if excerpt.why != "stall" or excerpt.at is None:
            continue
        # Capture takes a long operator for a stall too.
        still = _without_progress(later, Periods([(excerpt.at, excerpt.at + excerpt.us)]))
        start, end = max(still, key=lambda period: period[1] - period[0], default=(0.0, 0.0))
        if not (kept := later.recorded.between(start, end)) or not shown.between(start, end):
            continue
        since, until = max(kept, key=lambda period: period[1] - period[0])
        # Capture measures one that goes on only up to a little before its last write.
        if goes_on := _last_progress(later, start) < end > process.last_moment - STALL_US:
            end = process.last_moment
        if (may_spin and goes_on) or not _computed(run, (start, end), (since + until) / 2):
            yield start, end, run.excerpts, (since + until) / 2


def _computed(run: Run, period: Period, moment: float) -> bool:
    """Whether any process did, by its excerpt of that moment, or else by its intervals."""
    start, end = period
    for process in run.processes.values():
        later = run.excerpts_of(process.pid)
        cpu = later.counters[kinds.CPU] if later and moment in later.recorded else Curve()
        if later and cpu.within([(later.recorded.start_around(moment), moment)]):
            percents = [cpu.at(moment)]
        else:
            intervals = (i for i in process.process.intervals if i.start <= moment < i.until)
            levels = ((i, i.counters[kinds.CPU]) for i in intervals if kinds.CPU in i.counters)
            percents = [
                own.mean if start <= i.start < i.until <= end else own.low for i, own in levels
            ]
        if any(percent >= _IDLE_PERCENT for percent in percents):
            return True
    return False


def sample_at(process: ProcessRun, thread: int, time: float) -> Sampled | None:
    samples = sampled_in(process, thread, [(time - STALL_US / 4, time + STALL_US / 4)])
    return max(filter(lambda sample: sample.stack, samples), key=lambda s: s.us, default=None)


def _idle_cpu(process: ProcessRun, run: Run) -> Periods:
    cpu = process.counters[kinds.CPU]
    idle = process.recorded.between(cpu.times[0], math.inf) if cpu else Periods()
    for other in run.processes.values():
        pieces = other.counters[kinds.CPU].pieces(other.start, other.end)
        idle -= Periods((start, end) for start, end, percent in pieces if percent >= _IDLE_PERCENT)
    return Periods(period for period in idle if period[1] - period[0] >= STALL_US)


def _last_progress(process: ProcessRun, default: float) -> float:
    tables = filter(None, map(SpanTable, (process.operators, *process.threads.values())))
    return max((table.starts[-1] for table in tables), default=default)


def _without_progress(process: ProcessRun, periods: Periods) -> Periods:
    """Cut at the start of each call, and less the time in which an operator ran."""
    progress: list[Period] = []
    for table in map(SpanTable, (process.operators, *process.threads.values())):
        for start, end in periods:
            rows = table.rows(*table.bounds(start, end))
            for began, us, _, number in rows:
                site = process.sites[number]
                is_work = site.kind is Kind.OPERATOR and not site.args.is_async
                progress.append((began, began + us * is_work + 1.0))
    return periods - union(progress)


def _is_in_lock(process: ProcessRun, thread: int, sample: Sampled, time: float) -> bool:
    """The standard library's queues and events wait in locks too, and those do not count."""
    table = SpanTable(process.samples[thread])
    is_marked = table.sites[max(table.position(time) - 1, 0)]
    return bool(is_marked and sample.stack and not sample.stack.function.is_standard)


def _open_wait(process: ProcessRun, run: Run, time: float) -> Site | None:
    for calls in map(process.calls, process.busiest_threads):
        row = calls.position(time)
        for start, us, _, number in calls.rows(max(row - 8, 0), row):
            if start + us > time and process.sites[number].kind in _WAITS:
                return process.sites[number]
    for span in run.trace.unfinished:
        if span.pid == process.pid and span.ts < time and kinds.classify(span) in _WAITS:
            return Site.of(span)
    return None
