"""A new shape on most calls, for which MXNet builds and keeps new kernels and plans."""

from __future__ import annotations

import bisect
import collections
import itertools
import operator
import statistics
from typing import Iterator, NamedTuple

from ..analysis.finding import Finding
from ..analysis.growth import growth_of
from ..analysis.loops import Loop
from ..analysis.operator_runs import Runs, operator_names
from ..analysis.operators import describe_shapes
from ..analysis.phrases import at
from ..trace import kinds
from ..units import duration, plural, size
from .common import PROCESS_GROWTH_BYTES, Subject

NEW_SHARE = 0.5
TIME_SHARE = 0.15
_LEAST_STEPS = 10
# Where no shape came twice, an operator may just be this many times slower than expected.
_SLACK = 2.0

REMEDY = (
    "Pad or resize the inputs to one size, or to a few. MXNET_MKLDNN_CACHE_NUM bounds oneDNN's "
    "cache, but each new shape still takes its time."
)


class NewShapes(NamedTuple):
    """`runs` are the operators that met them, in order, each with the time of that first run."""

    steps: int
    runs: dict[Runs, float]


def first_runs_in(subject: Subject, loop: Loop, row: int) -> dict[Runs, float]:
    """The operators that one iteration queued on a new shape, each with the time of that run."""
    firsts, of_site = subject.first_runs, subject.operators_by_site
    first, last = (bisect.bisect_left(firsts.queued, own[row]) for own in (loop.since, loop.until))
    found = zip(firsts.sites[first:last], firsts.us[first:last])
    return {of_site[site]: us for site, us in found if site in of_site}


def new_shapes(subject: Subject) -> NewShapes | None:
    """None unless most steps have one, for an operator of a model."""
    loop = subject.phase.loop
    # On a GPU, what a new shape costs has spans of its own.
    if not loop or len(loop.measured) < _LEAST_STEPS or subject.process.gpus:
        return None
    steps, found = 0, {}
    queued = subject.first_runs.queued
    before, after = (
        map(bisect.bisect_left, itertools.repeat(queued), own) for own in (loop.since, loop.until)
    )
    with_new = itertools.compress(itertools.count(), map(operator.lt, before, after))
    for row in filter(loop.measured.__contains__, with_new):
        own = first_runs_in(subject, loop, row)
        steps += any(kinds.is_of_model(runs.site.name) for runs in own)
        found.update(own)
    return NewShapes(steps, found) if steps >= NEW_SHARE * len(loop.measured) else None


def set_up_costs(subject: Subject, firsts: dict[Runs, float]) -> dict[Runs, float]:
    """How much longer each first run took than the later ones, or than they would have."""
    costs, single = {}, []
    ratios: dict[str, list[float]] = collections.defaultdict(list)
    for runs, first_us in firsts.items():
        expected_us = subject.rates.expected_us(runs.site)
        if runs.times > 1:
            later_us = min(runs.usual_us, (runs.us - first_us) / (runs.times - 1))
            costs[runs] = max(first_us - later_us, 0.0)
            ratios[runs.site.name] += [later_us / expected_us] if expected_us else []
        elif expected_us and kinds.is_of_model(runs.site.name):
            single.append((runs, first_us, expected_us))
    usual = {name: statistics.median(own) for name, own in ratios.items() if own}
    for runs, first_us, expected_us in single:
        costs[runs] = max(first_us - usual.get(runs.site.name, _SLACK) * expected_us, 0.0)
    return costs


def find(subject: Subject) -> Iterator[Finding]:
    new = new_shapes(subject)
    if not new:
        return
    costs = set_up_costs(subject, new.runs)
    stake_ms = subject.engine_stake_ms(sum(costs.values()) / 1000)
    growth = growth_of(subject.process.outside_arrays, subject.marks)
    grown = growth.bytes if growth and growth.bytes >= PROCESS_GROWTH_BYTES else 0.0
    is_slow = subject.time.share(stake_ms) >= TIME_SHARE
    if not (is_slow or grown):
        return
    of_model = [runs.site for runs in new.runs if kinds.is_of_model(runs.site.name)]
    site = of_model[0]
    alike = [
        s.args.shapes for s in of_model if (s.name, s.args.layer) == (site.name, site.args.layer)
    ]
    examples = "; ".join(describe_shapes(shapes[:1]) for shapes in alike[:3] if shapes)
    evidence = f"{site.name} met {plural(len(alike), 'new shape')}, such as {examples}."
    if is_slow:
        evidence += f" First runs took about {duration(stake_ms)} longer than their work explains."
    if grown:
        evidence += f" Resident memory outside the arrays grew by {size(grown)}."
    yield Finding(
        "many-shapes",
        f"{new.steps:,} of {plural(subject.steps.measured, 'step')}{at(site.args.src)} have a new "
        "input shape, and MXNet builds and keeps kernels for each.",
        site.args.src,
        evidence,
        REMEDY,
        round(stake_ms, 3) if is_slow else None,
        at_stake_bytes=int(grown) or None,
        operators=operator_names(sorted(costs, key=lambda runs: -costs[runs])),
    )
