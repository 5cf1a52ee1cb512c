"""Reduces one phase's sums by iteration to the figures of one step."""

from __future__ import annotations

import collections
import hashlib
import itertools
import statistics
from typing import Callable, Dict, Iterable

from ..analysis.breakdown import add_up
from ..analysis.iteration_sums import BETWEEN, WHOLE, PhaseSums, Series
from ..analysis.layers import without_copy_numbers
from ..analysis.operators import describe_shapes
from ..analysis.results import Breakdown
from ..analysis.run import Site, is_read
from ..analysis.window import NOT_LOOPS
from ..trace import Trace
from ..trace.kinds import Kind
from . import rates
from .profile import Inputs, Origin, Rate, Times, Work

ONE_OFF = (BETWEEN, *NOT_LOOPS)
MAX_SHAPES_OF_ORIGIN = 64

_Groups = Dict[Origin, Dict[Site, Series]]


def is_operator(site: Site) -> bool:
    return site.kind in (Kind.OPERATOR, Kind.TRAFFIC, Kind.SUB_OPERATOR)


def _copies_in(site: Site) -> bool:
    return site.kind is Kind.WAIT and not is_read(site)


def work_of(trace: Trace, phase: str, processes: list[PhaseSums]) -> Work:
    # Processes that step together are averaged, so that a step is still one step.
    weight = 1.0 if phase == WHOLE else 1 / len(processes)
    # One-off work is known by its lines, which keeps a baseline short.
    has_layers = phase not in ONE_OFF

    def origin(site: Site) -> Origin:
        is_in_layer = has_layers and site.kind is not Kind.WAIT
        return Origin(site.name, _layer(site) if is_in_layer else "", site.args.src or "")

    def allocator(site: Site) -> Origin:
        return Origin("", _layer(site) if has_layers else "", site.args.src or "")

    def grouped(is_wanted: Callable[[Site], bool]) -> list[tuple[PhaseSums, _Groups]]:
        return [(own, _grouped(own.spans, origin, is_wanted)) for own in processes]

    operators = grouped(is_operator)
    allocations = [(own, _grouped(own.allocations, allocator)) for own in processes]
    copies = _rates(grouped(_copies_in), weight, PhaseSums.counts)
    work = Work(
        [min(own.iterations for own in processes)],
        operators=_rates(operators, weight, PhaseSums.counts),
        syncs=_rates(grouped(is_read), weight, PhaseSums.counts),
        allocated=_rates(allocations, weight, PhaseSums.amounts),
        copying=frozenset(site.src for site, rate in copies.items() if rate.usual and site.src),
        shapes=_shapes(operators) if has_layers else {},
        recurs=any(own.recurs for own in processes),
    )
    if phase not in NOT_LOOPS:
        work.times = [_times(trace, operators, weight, phase == WHOLE)]
    return work


def _layer(site: Site) -> str:
    return without_copy_numbers(site.args.layer or "")


def _grouped(
    table: dict[Site, Series],
    key: Callable[[Site], Origin],
    is_wanted: Callable[[Site], bool] = lambda _: True,
) -> _Groups:
    groups: _Groups = collections.defaultdict(dict)
    for site in filter(is_wanted, table):
        groups[key(site)][site] = table[site]
    return groups


def _rates(
    processes: list[tuple[PhaseSums, _Groups]],
    weight: float,
    by_step: Callable[[PhaseSums, Iterable[Series]], dict[int, float]],
) -> dict[Origin, Rate]:
    found: dict[Origin, list[Rate]] = collections.defaultdict(list)
    for sums, groups in processes:
        for origin, sites in groups.items():
            if counts := [int(count) for count in by_step(sums, sites.values()).values()]:
                found[origin].append(rates.of_steps(counts, sums.iterations))
    return {origin: rates.of_processes(own, weight) for origin, own in found.items()}


def _shapes(processes: list[tuple[PhaseSums, _Groups]]) -> dict[Origin, Inputs]:
    found: dict[Origin, Inputs] = {}
    for sums, groups in processes:
        for origin, sites in groups.items():
            by_shapes: dict[str, list[Series]] = collections.defaultdict(list)
            for site, series in sites.items():
                if site.args.shapes:
                    by_shapes[describe_shapes(site.args.shapes)].append(series)
            uses = {text: n for text, own in by_shapes.items() if (n := len(sums.counts(own)))}
            known = found.get(origin, Inputs())
            is_cut = any(site.has_other_shapes for site in sites)
            if is_cut or len(uses) > MAX_SHAPES_OF_ORIGIN or known.seen is None:
                found[origin] = Inputs(seen=None)
            elif uses:
                # Work in few steps, such as a last short batch, says little about its usual shapes.
                least = rates.STEADY_SHARE * sums.iterations
                steady = known.steady.union(text for text, n in uses.items() if n >= least)
                found[origin] = Inputs(steady, known.seen.union(uses))
    return found


def _times(
    trace: Trace, processes: list[tuple[PhaseSums, _Groups]], weight: float, is_whole: bool
) -> Times:
    start = trace.header.origin_unix_ns
    times = Times("", step=0.0, started=(trace.header.host, start / 1e9) if start else None)
    for sums, operators in processes:
        bodies = _grouped(
            sums.spans, lambda s: Origin(s.name), lambda s: s.kind is Kind.CUSTOM_BODY
        )
        for table, groups in ((times.operators, operators), (times.bodies, bodies)):
            for origin, sites in groups.items():
                if us := _undisturbed_us(sums, _timed(sites), is_whole):
                    table[origin] = table.get(origin, 0.0) + weight * us / 1000
        for sites in operators.values():
            us = sum(sums.amounts(_timed(sites).values()).values())
            times.operator_total += weight * us / sums.iterations / 1000
        _add_python_times(times, sums, weight)
    identity = repr((trace.header.run, start, trace.event_count, times.operator_total))
    times.run = hashlib.sha256(identity.encode()).hexdigest()[:12]
    return times


def _timed(sites: dict[Site, Series]) -> dict[Site, Series]:
    """A `Custom` span covers its sub-operators, and traffic is mostly waiting."""
    return {s: own for s, own in sites.items() if s.kind in (Kind.OPERATOR, Kind.CUSTOM_BODY)}


def _undisturbed_us(sums: PhaseSums, sites: dict[Site, Series], is_whole: bool) -> float:
    """The lower quartile over steps: other processes can only ever add time."""
    steps = sorted(sums.amounts(sites.values()).values())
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
