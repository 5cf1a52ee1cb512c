"""Reduces one phase's sums to the milliseconds of one step."""

from __future__ import annotations

import collections
import hashlib
import itertools
import statistics
from typing import Callable

from ..analysis.attribution import actor
from ..analysis.breakdown import add_up
from ..analysis.feeders import waits_for_engine, waits_for_others
from ..analysis.hot_functions import named_frame
from ..analysis.iteration_sums import PhaseSums, Series
from ..analysis.results import Breakdown
from ..analysis.run import Run, Site
from ..analysis.samples import all_sampled_in
from ..trace.events import GIL
from ..trace.kinds import WAITING, Kind
from .profile import Origin, Times
from .sites import Grouped, by_step, bytes_moved, grouped

_MAX_FUNCTIONS = 12


def times_of(
    run: Run, processes: Grouped, weight: float, is_whole: bool, sizes_vary: bool
) -> Times:
    trace = run.trace
    start = trace.header.origin_unix_ns
    times = Times("", step=0.0, started=(trace.header.host, start / 1e9) if start else None)
    for sums, operators in processes:
        bodies = grouped(sums.spans, lambda s: Origin(s.name), lambda s: s.kind is Kind.CUSTOM_BODY)
        for table, groups in ((times.operators, operators), (times.bodies, bodies)):
            for origin, sites in groups.items():
                if us := _undisturbed_us(sums, _timed(sites), is_whole, sizes_vary):
                    table[origin] = table.get(origin, 0.0) + weight * us / 1000
        for sites in operators.values():
            us = sum(sums.amounts(_timed(sites).values()).values())
            times.operator_total += weight * us / sums.iterations / 1000
        _add_python_times(times, sums, weight)
        for pid, periods in sums.periods.items():
            percent_us = run.processes[pid].counters[WAITING].integral(periods)
            times.waiting += weight * percent_us / 100_000 / sums.iterations
    identity = repr((trace.header.run, start, trace.event_count, times.operator_total))
    times.run = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return times


def _timed(sites: dict[Site, Series]) -> dict[Site, Series]:
    """A `Custom` span covers its sub-operators, and traffic is mostly waiting."""
    return {s: own for s, own in sites.items() if s.kind in (Kind.OPERATOR, Kind.CUSTOM_BODY)}


def _undisturbed_us(
    sums: PhaseSums, sites: dict[Site, Series], is_whole: bool, sizes_vary: bool
) -> float:
    """The lower quartile over steps: other processes can only ever add time."""
    times = sums.amounts(sites.values())
    moved = by_step(sums, sites, bytes_moved) if sizes_vary else {}
    if moved.keys() == times.keys() and moved:
        # Or else the quartile would only choose a short input, and each run another.
        mean = statistics.fmean(moved.values())
        times = {step: us * mean / moved[step] for step, us in times.items()}
    steps = sorted(times.values())
    if len(steps) * 2 <= sums.iterations:
        return 0.0
    count = sums.counts(sites.values())[0] if is_whole else 0
    if count > 1 and len({site.args.shapes for site in sites} - {None}) <= 1:
        # The first call is the warm-up, and the mean of the others stands in for it.
        return max(steps[0] - next(iter(sites.values())).first_amount, 0.0) * count / (count - 1)
    return steps[(len(steps) - 1) // 4]


def _add_python_times(times: Times, sums: PhaseSums, weight: float) -> None:
    total = add_up(timing.time for timing in sums.timings)
    groups = [(group.time, group.count) for own in sums.timings for group in own.steps.series]
    groups = groups or [(total, sums.iterations)]
    steps = sum(count for _, count in groups)

    def median(part: Callable[[Breakdown], float]) -> float:
        # The groups of different loops have different sizes.
        each = ([part(time) / count] * count for time, count in groups)
        return weight * statistics.median(itertools.chain.from_iterable(each))

    if times.step is not None:
        times.step = times.step + weight * total.wall_ms / steps if total.wall_ms else None
    times.median_step += median(lambda time: time.wall_ms)
    times.python += median(lambda time: time.python_ms)
    times.dispatch += median(lambda time: time.dispatch_ms + time.copy_ms)
    # Workers deliver batches in bursts, so the median wait may well be none.
    times.data += weight * total.data_ms / steps
    scale = weight / steps / 1000
    for _, evidence, _ in sums.timings:
        for (before, after), tally in evidence.gaps.items():
            gap = (before or "", after or "")
            times.gaps[gap] = times.gaps.get(gap, 0.0) + scale * tally.us
        for site, tally in evidence.calls.items():
            if site.kind is Kind.FETCH:
                src = site.args.src or ""
                times.fetches[src] = times.fetches.get(src, 0.0) + scale * tally.us


def function_times(run: Run, sums: PhaseSums) -> dict[Origin, float]:
    """Of those that ran or slept most, with the libraries that they call."""
    times: collections.Counter[Origin] = collections.Counter()
    for pid, periods in sums.periods.items():
        process = run.processes[pid]
        for sample in all_sampled_in(process, periods):
            waits = sample.state == GIL or waits_for_engine(sample) or waits_for_others(sample)
            if sample.stack and not waits:
                frame = actor(sample.stack, process.attributions[sample.stack])
                function = named_frame(frame).function
                times[Origin(function.name, src=function.src or "")] += round(sample.us)
    return {site: us / 1000 / sums.iterations for site, us in times.most_common(_MAX_FUNCTIONS)}
