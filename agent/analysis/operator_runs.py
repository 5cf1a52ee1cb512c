"""The operators that ran in a phase, as groups of like runs."""

from __future__ import annotations

import collections
import math
import statistics
from array import array
from typing import Iterable, NamedTuple

from ..trace.events import Array
from ..trace.kinds import Kind
from .periods import Periods
from .run import ProcessRun, Site
from .span_table import SpanTable

_SAMPLED = 500


class Runs(NamedTuple):
    """`usual_us` is the lower median, so a first run that also built its kernels does not count."""

    site: Site
    times: int
    us: float
    usual_us: float

    @property
    def steady_us(self) -> float:
        return min(self.times * self.usual_us, self.us)

    @property
    def arrays(self) -> tuple[Array, ...]:
        signature = self.site.signature
        return (*signature.inputs, *(signature.outputs or ())) if signature else ()


def operator_runs(process: ProcessRun, periods: Periods) -> list[Runs]:
    """Of those that started in the periods and held a worker, the costliest first."""
    table = SpanTable(process.operators)
    found: dict[int, array[float]] = collections.defaultdict(lambda: array("d"))
    for start, end in periods:
        rows = table.starting_in(start, end)
        for number, us in zip(table.sites[rows], table.durations[rows]):
            found[number].append(us)
    runs = [
        Runs(site, len(durations), math.fsum(durations), _lower_median(durations))
        for number, durations in found.items()
        if (site := process.sites[number]).kind is Kind.OPERATOR and not site.args.is_async
    ]
    return sorted(runs, key=lambda own: -own.us)


def _lower_median(durations: array[float]) -> float:
    """Of an even sample, where sorting them all would take more memory than their rows."""
    return statistics.median_low(durations[:: (len(durations) // _SAMPLED) | 1])


def total_ms(runs: Iterable[Runs]) -> float:
    return sum(own.us for own in runs) / 1000


def operator_names(runs: Iterable[Runs]) -> list[str]:
    return list(dict.fromkeys(own.site.name for own in runs))


class FirstRuns(NamedTuple):
    """Of each operator on each signature. `queued` is when Python queued it."""

    queued: list[float]
    sites: list[Site]
    us: list[float]


def first_runs(process: ProcessRun) -> FirstRuns:
    """In the order in which they were queued."""
    table, seen = SpanTable(process.operators), set()
    # Of equal keys a dict keeps the last.
    first_rows = dict(zip(reversed(table.sites), reversed(range(len(table)))))
    firsts = []
    for row in sorted(first_rows.values()):
        site = process.sites[table.sites[row]]
        if (
            site.kind is Kind.OPERATOR
            and site.args.shapes
            and (site.name, site.args.shapes) not in seen
        ):
            seen.add((site.name, site.args.shapes))
            firsts.append((table.starts[row] - max(table.extras[row], 0), row, site))
    firsts.sort(key=lambda first: first[:2])
    return FirstRuns(
        [queued for queued, _, _ in firsts],
        [site for _, _, site in firsts],
        [table.durations[row] for _, row, _ in firsts],
    )
