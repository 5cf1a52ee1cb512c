"""Reduces one phase's sums by iteration to the figures of one step."""

from __future__ import annotations

import collections
import functools
import statistics
from typing import Callable, Sequence

from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN, WHOLE, PhaseSums, Series
from ..analysis.operators import describe_shapes
from ..analysis.run import Run, Site, is_read
from ..analysis.window import NOT_LOOPS
from ..trace import kinds
from ..trace.kinds import Kind
from ..work.call import ELEMENT_BYTES
from . import rates, sites
from .late_leaks import kept_to_the_end
from .late_rates import LateRates
from .late_times import LatePart, carry_on_run, carry_on_steps
from .leaks import kept_by_line
from .load import Given, given_to
from .profile import FORMAT_VERSION, LOADERS, Inputs, Origin, PhaseWork, Rate
from .results import sums as added
from .run_times import function_times, times_of
from .sites import Grouped, LayerName, grouped, is_operator

ONE_OFF = (BETWEEN, *NOT_LOOPS)
TEST = "test"
USUAL_DTYPE = "float32"
MAX_SHAPES_OF_ORIGIN = 64

_ByStep = Callable[[PhaseSums, "dict[Site, Series]"], "dict[int, float]"]


def measure_phase(
    run: Run, phase: str, processes: list[PhaseSums], version: int, full: Sequence[LatePart] = ()
) -> PhaseWork:
    """`phase` is its key, or TEST. `full` has the processes that went on past the size limit."""
    # Processes that step together are averaged, so that a step is still one step.
    weight = 1.0 if phase == WHOLE else 1 / len(processes)
    is_current, first = version == FORMAT_VERSION, processes[0]
    given = given_to(first) if is_current and phase in LOADERS else Given()
    layer = _layer_name(phase, first, given, is_current)
    sizes = given.sizes if is_current else None
    steps = statistics.fmean(own.iterations for own in processes)
    late = LateRates([part.late for part in full], steps) if full and phase != WHOLE else None

    def origin(site: Site) -> Origin:
        return Origin(site.name, "" if site.kind is Kind.WAIT else layer(site), site.args.src or "")

    def allocator(site: Site) -> Origin:
        return Origin("", layer(site), site.args.src or "")

    def dispatcher(site: Site) -> Origin:
        return origin(site) if site.name == kinds.HYBRID_CALL else Origin()

    @functools.lru_cache(maxsize=None)
    def chosen(is_wanted: Callable[[Site], bool], key: Callable[[Site], Origin]) -> Grouped:
        return [(own, grouped(own.spans, key, is_wanted)) for own in processes]

    def rates_of(
        is_wanted: Callable[[Site], bool], amount: Callable[[Site], int] = lambda _: 1
    ) -> dict[Origin, Rate]:
        by_step = functools.partial(sites.by_step, amount=amount)
        table = _rates(chosen(is_wanted, origin), weight, by_step, sizes)
        return late.carried_on(table, is_wanted, origin, amount) if late else table

    def is_counted(site: Site) -> bool:
        # oneDNN's workers queue these whenever they get to a weight.
        is_engines = is_current and site.name == "Reorder" and not site.args.src
        # The first test to need random numbers has them seeded for all.
        is_shared = phase == TEST and site.name.startswith("Resource")
        return is_operator(site) and not (is_engines or is_shared)

    operators = chosen(is_counted, origin)
    copies = rates_of(lambda site: site.kind is Kind.WAIT and not is_read(site))
    work = PhaseWork(
        [min(own.iterations for own in processes)],
        operators=rates_of(is_counted),
        syncs=rates_of(is_read),
        shapes=_shapes(operators) if phase in (*LOADERS, WHOLE) else {},
        recurs=any(own.recurs for own in processes),
    )
    if phase != TEST:  # What is made once for all is made in whichever test comes first.
        allocations = [(own, grouped(own.allocations, allocator)) for own in processes]
        work.allocated = _rates(allocations, weight, _bytes, sizes)
        work.copying = frozenset(s.src for s, rate in copies.items() if rate.usual and s.src)
    if is_current or phase not in NOT_LOOPS:
        work.times = [times_of(run, operators, weight, phase == WHOLE, bool(given.sizes))]
    if is_current:
        work.flops = rates_of(is_counted, amount=sites.flops_of)
        work.moved = rates_of(is_counted, amount=sites.bytes_moved)
        dispatches = chosen(lambda site: site.kind is Kind.DISPATCH, dispatcher)
        work.dispatches = _rates(dispatches, weight, _counts, sizes)
        work.load = given.load
        work.times[0].functions = function_times(run, first)
        _add_dtypes(work, operators)
        for pid in first.periods if first.ends else ():
            ends = first.ends[: first.iterations]
            work.kept = kept_by_line(run.processes[pid].held, ends, given.sizes)
    if late:
        _carry_on(work, late, full, is_current)
    elif full:
        carry_on_run(work.times[0], full)
        lines = (site.args.src or "" for part in full for site in part.late.spans)
        work.shapes, work.changed = {}, frozenset(["", *lines])
    return work


def _carry_on(work: PhaseWork, late: LateRates, full: Sequence[LatePart], is_current: bool) -> None:
    """What the totals do not count."""
    work.steps = [min(part.sums.iterations + part.late.steps for part in full)]
    work.is_full = True
    unplaced = added(pair for part in full for pair in part.late.unplaced.items())
    work.unplaced = {site: Rate(n / len(full) / work.steps[0]) for site, n in unplaced.items()}
    work.load = replace(work.load, size=late.from_timeline(work.load.size))
    # Bytes that no span covers have no line.
    work.changed = frozenset(late.changed and {"", *late.changed})
    carry_on_steps(work.times[0], full)
    if is_current:
        work.kept = kept_to_the_end(work.kept, full[0])


def _layer_name(phase: str, sums: PhaseSums, given: Given, is_current: bool) -> LayerName:
    if phase in ONE_OFF:  # Its lines will do, which keeps a baseline short.
        return sites.no_layer
    if phase == TEST:
        return sites.unnumbered_layer
    return sites.rolled_layers(sums, bool(given.sizes)) if is_current else sites.whole_layer


def _counts(sums: PhaseSums, own: dict[Site, Series]) -> dict[int, float]:
    return sums.counts(own.values())


def _bytes(sums: PhaseSums, own: dict[Site, Series]) -> dict[int, float]:
    return sums.amounts(own.values())


def _rates(
    processes: Grouped, weight: float, by_step: _ByStep, sizes: dict[int, int] | None
) -> dict[Origin, Rate]:
    found: dict[Origin, list[Rate]] = collections.defaultdict(list)
    for sums, groups in processes:
        for origin, own in groups.items():
            if counts := by_step(sums, own):
                rate = rates.of_steps(list(map(int, counts.values())), sums.iterations)
                has_pattern = sizes is not None and len(processes) == 1
                found[origin].append(
                    rates.with_pattern(rate, counts, sizes or {}) if has_pattern else rate
                )
    return {origin: rates.of_processes(own, weight) for origin, own in found.items()}


def _add_dtypes(work: PhaseWork, processes: Grouped) -> None:
    """In the order in which the operators were first queued."""
    rows = (
        (series.first_time, origin, site.signature)
        for _, groups in processes
        for origin, own in groups.items()
        for site, series in own.items()
        if site.signature and site.signature.outputs and origin in work.operators
    )
    widest: dict[Origin, str] = {}
    for _, origin, signature in sorted(rows, key=lambda row: row[0]):
        dtype = signature.outputs[0].dtype or ""  # type: ignore[index]
        if ELEMENT_BYTES.get(dtype, 0) > ELEMENT_BYTES.get(widest.get(origin, ""), 0):
            widest[origin] = dtype
        if all(array.dtype != dtype for array in signature.inputs):
            work.conversions[origin] = dtype
    work.dtypes = {origin: dtype for origin, dtype in widest.items() if dtype != USUAL_DTYPE}


def _shapes(processes: Grouped) -> dict[Origin, Inputs]:
    found: dict[Origin, Inputs] = {}
    for sums, groups in processes:
        for origin, own_sites in groups.items():
            by_shapes: dict[str, list[Series]] = collections.defaultdict(list)
            for site, series in own_sites.items():
                if site.args.shapes:
                    by_shapes[describe_shapes(site.args.shapes)].append(series)
            uses = {text: n for text, own in by_shapes.items() if (n := len(sums.counts(own)))}
            known = found.get(origin, Inputs())
            is_cut = any(site.has_other_shapes for site in own_sites)
            if is_cut or len(uses) > MAX_SHAPES_OF_ORIGIN or known.seen is None:
                found[origin] = Inputs(seen=None)
            elif uses:
                # Work in few steps, such as a last short batch, says little about its usual shapes.
                least = rates.STEADY_SHARE * sums.iterations
                steady = known.steady.union(text for text, n in uses.items() if n >= least)
                found[origin] = Inputs(steady, known.seen.union(uses))
    return found
