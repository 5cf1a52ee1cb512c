"""Carries a run's times on to the end of a full file, and says what grew after the limit."""

from __future__ import annotations

import collections
from typing import Iterator, NamedTuple, Sequence

from .. import units
from ..analysis.feeders import waits_for_engine
from ..analysis.iteration_sums import PhaseSums
from ..analysis.phrases import at
from ..analysis.run import ProcessRun, Site
from ..analysis.samples import all_sampled_in
from ..trace.events import ASLEEP, RUNNING, Interval
from ..trace.kinds import WAITING, Kind
from .functions import largest_rise
from .past_limit import LateWork
from .profile import LateCost, Times

_MAX_COSTS = 5
_LEAST_SHARE = 0.02
# The kind of change that each kind of span stands for.
_KINDS = {
    Kind.OPERATOR: "time",
    Kind.CUSTOM_BODY: "time",
    Kind.FETCH: "data",
    Kind.COLLECTION: "python",
    Kind.DISPATCH: "step",
    Kind.TRAFFIC: "step",
    Kind.COLLECTIVE: "step",
}


class LatePart(NamedTuple):
    """One process's share of a phase."""

    process: ProcessRun
    sums: PhaseSums
    late: LateWork


def carry_on_steps(times: Times, parts: Sequence[LatePart]) -> None:
    """The step and the operators' sum become means of the whole run."""
    early = sum(part.sums.iterations for part in parts)
    timed, counted = (sum(getattr(p.late, name) for p in parts) for name in ("timed", "steps"))
    pieces = [piece for part in parts for piece in part.late.pieces]
    times.early_step, times.early_operators = times.step or 0.0, times.operator_total

    def whole(early_ms: float, late_ms: float, steps: int) -> float:
        return (early_ms * early + late_ms) / (early + steps)

    times.step = whole(times.early_step, sum(piece.time.wall_ms for piece in pieces), timed)
    # A late change is in every step after it, and so is no occasional work.
    times.median_step += times.step - times.early_step
    spans = (pair for part in parts for pair in part.late.spans.items())
    total = sum(own.us for site, own in spans if site.kind in (Kind.OPERATOR, Kind.CUSTOM_BODY))
    times.operator_total = whole(times.operator_total, total / 1000, counted)
    waited = sum(_waiting_share(piece.interval) * piece.wall for piece in pieces)
    times.waiting = whole(times.waiting, waited / 1000, timed)
    rises: dict[LateCost, float] = collections.defaultdict(float)
    for part in parts:
        for cost, us in _rises(part):
            rises[cost] += us / 1000 / (early + counted)
    largest = sorted(rises, key=lambda cost: -rises[cost])[:_MAX_COSTS]
    times.late = {cost: rises[cost] for cost in largest if rises[cost] > _LEAST_SHARE * times.step}


def carry_on_run(times: Times, parts: Sequence[LatePart]) -> None:
    """Of a run that is compared as a whole, whose operators' times are whole already."""
    times.early_step, times.early_operators = times.step or 0.0, times.operator_total
    intervals = [own for part in parts for own in part.process.process.intervals]
    times.step = times.median_step = times.early_step + sum(i.recorded_us for i in intervals) / 1000
    times.waiting += sum(_waiting_share(own) * own.recorded_us for own in intervals) / 1000


def _waiting_share(interval: Interval) -> float:
    return interval.counters[WAITING].mean / 100 if WAITING in interval.counters else 0.0


def _rises(part: LatePart) -> Iterator[tuple[LateCost, float]]:
    """What was spent after the limit, and below zero what the timeline's pace would have cost."""
    process, sums, late = part
    scale = late.steps / sums.iterations

    def cost_of(site: Site) -> LateCost:
        return LateCost(_KINDS[site.kind], site.name, site.args.src or "")

    for site, series in sums.spans.items():
        if site.kind in _KINDS:
            yield cost_of(site), -scale * sum(sums.amounts([series]).values())
    # The timeline has no sums of other calls to hold theirs against.
    known = {site.kind for site in sums.spans} | {Kind.COLLECTION}
    for site, spans in late.spans.items():
        if site.kind in _KINDS and site.kind in known:
            yield cost_of(site), spans.us
    for sample in all_sampled_in(process, sums.periods[process.pid]):
        user = process.attributions[sample.stack].user
        if user and not waits_for_engine(sample):
            yield LateCost("python", user.function.name, user.src or ""), -scale * sample.us
    for piece in late.pieces:
        share = min(piece.wall / (piece.interval.recorded_us or 1.0), 1.0)
        for cost in piece.interval.costs:
            if cost.cat in (RUNNING, ASLEEP) and cost.src:
                yield LateCost("python", cost.name, cost.src), share * cost.us


def late_cause(base: Sequence[Times], head: Sequence[Times], rise: float) -> LateCost | None:
    """That which grew after the limit by most of the rise of a step."""
    found = largest_rise([run.late for run in base], [run.late for run in head])
    return found[0] if found and 2 * found[1] > rise > 0 else None


def describe_cause(cost: LateCost, runs: Sequence[Times]) -> str:
    ms = sum(run.late.get(cost, 0.0) for run in runs) / len(runs)
    return f"{cost.name}{at(cost.src)} grew after the size limit, which adds {units.duration(ms)}"
