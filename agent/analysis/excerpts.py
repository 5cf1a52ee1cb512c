"""Sets the excerpts of a full file apart from its unbroken timeline.

They make a run of their own, which reads like one that was paused between them and never met a
limit. Their spans are also added to the totals, so the timeline and the totals remain the whole.
"""

from __future__ import annotations

import collections
import copy
import math
from typing import Iterator, TypeVar

from msgspec.structs import replace

from ..trace import Process, SpanSum
from ..trace.events import NO_STACK, STATES, Pause, Sample
from .curve import Curve
from .periods import Periods, union
from .run import ROUNDING_US, ProcessRun, Run
from .span_table import ROW, SpanTable

K = TypeVar("K")


def split_off(process: ProcessRun, totals: list[SpanSum]) -> ProcessRun | None:
    """Takes what comes after the timeline's end out of `process`, and returns it."""
    limit = process.process.truncated_ts
    if limit is None:
        return None
    later = ProcessRun(
        _as_paused(process.process),
        *(process.sites, process.lines, process.stacks, process.attributions),
    )
    later.details, later.is_excerpts = process.details, True
    for name in ("operators", "others", "allocations", "errors"):
        setattr(later, name, _cut(getattr(process, name), limit))
    later.threads = _cut_each(process.threads, limit)
    later.samples = _cut_each(process.samples, limit)
    later.steps = _cut_each(process.steps, limit + ROUNDING_US)
    totals += _sums_of_spans(later)
    process.process.sample_sums += _sums_of_samples(later)
    if not process.process.excerpts:
        return None
    later.memory = _cut_curves(process.memory, limit)
    later.pools = _cut_curves(process.pools, limit)
    later.counters.update(_cut_curves(process.counters, limit))
    later.held.peaks.update(_cut_curves(process.held.peaks, limit))
    later.held.lines.update(_cut_curves(process.held.lines, limit))
    kept = kept_periods(process.process)
    later.start, later.end = kept.extent()
    for thread, data in later.steps.items():  # as after a pause
        steps = SpanTable(data)
        for row, (end, us, index, _) in enumerate(steps.rows()):
            if (known := end - kept.start_around(end - ROUNDING_US)) < us - ROUNDING_US:
                steps.durations[row] = known
                later.cut_steps.add((thread, index))
    return later


def run_of_excerpts(run: Run, processes: list[ProcessRun]) -> Run | None:
    if not processes:
        return None
    trace = copy.copy(run.trace)
    trace.processes, trace.totals = {own.pid: own.process for own in processes}, []
    trace.unfinished = [span for span in trace.unfinished if span.pid in trace.processes]
    return Run(trace, {own.pid: own for own in processes}, run.start)


def kept_periods(process: Process) -> Periods:
    kept = union((excerpt.start, excerpt.until) for excerpt in process.excerpts)
    return kept.between(process.truncated_ts or 0.0, math.inf)


def _as_paused(process: Process) -> Process:
    kept = kept_periods(process)
    last_ts = process.last_recording.last_ts
    gaps = Periods([(0.0, max(last_ts, kept.extent()[1]))]) - kept
    pauses = [
        pause for pause in process.pauses if pause.start in kept or (pause.until or 0) in kept
    ]
    return replace(
        process,
        pauses=sorted([*pauses, *(Pause(*gap) for gap in gaps)], key=lambda pause: pause.start),
        recordings={n: replace(own, truncated=False) for n, own in process.recordings.items()},
        sample_sums=[],
        intervals=[],
    )


def _cut(data: bytearray, time: float) -> bytearray:
    SpanTable(data).sort()
    size = SpanTable(data).position(time) * ROW.size
    later = data[size:]
    del data[size:]
    return later


def _cut_each(tables: dict[int, bytearray], time: float) -> dict[int, bytearray]:
    later = {thread: _cut(data, time) for thread, data in tables.items()}
    for thread in [thread for thread, data in tables.items() if not data]:
        del tables[thread]
    return {thread: data for thread, data in later.items() if data}


def _cut_curves(curves: dict[K, Curve], time: float) -> dict[K, Curve]:
    later = {}
    for key, curve in list(curves.items()):
        curve.sort()
        if rest := curve.split(time):
            later[key] = rest
        if not curve:
            del curves[key]
    return later


def _sums_of_spans(process: ProcessRun) -> Iterator[SpanSum]:
    sites = process.sites
    failed = {
        (start, sites[number].cat, sites[number].name): sites[number]
        for start, _, _, number in SpanTable(process.errors).rows()
    }
    sums: dict[tuple[int, int], SpanSum] = {}

    def add(number: int, stack: int, us: float) -> None:
        if (number, stack) not in sums:
            site = sites[number]
            more = {"stack": stack, "error": site.args.error, "pid": process.pid}
            sums[number, stack] = SpanSum.of(site.cat, site.name, site.args, **more)
        sums[number, stack].count += 1
        sums[number, stack].total_us += us

    for table in process.span_tables():
        for start, us, _, number, stack in table.rows_with_stacks():
            site = sites[number]
            add(failed.pop((start, site.cat, site.name), site).number, stack, us)
    for table in map(SpanTable, process.steps.values()):
        for _, us, _, number in table.rows():
            add(number, NO_STACK, us)
    for site in failed.values():  # of spans that have no row
        add(site.number, NO_STACK, 0.0)
    return iter(sums.values())


def _sums_of_samples(process: ProcessRun) -> Iterator[Sample]:
    sums: dict[tuple[int, int], float] = collections.defaultdict(float)
    for table in map(SpanTable, process.samples.values()):
        for _, us, state, _, stack in table.rows_with_stacks():
            sums[state, stack] += us
    return (Sample(us, STATES[state], stack=stack) for (state, stack), us in sums.items())
