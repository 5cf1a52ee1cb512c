"""Runs every check on a base and a head, and draws the verdict."""

from __future__ import annotations

import statistics
from typing import Callable, Iterator, TypeVar

import msgspec

from ..errors import UserError
from .budgets import broken_budgets
from .counts import compare_counts
from .matching import in_terms_of
from .peaks import compare_peaks
from .profile import Peak, Profile, Site, Times
from .results import Comparison, Measure, Outcome, Side, TimeVerdict
from .settings import Settings, matches
from .shapes import compare_shapes
from .sides import ALTERNATIVES, UNSET
from .soundness import check_alike
from .times import compare_times

V = TypeVar("V")

_TIME_KINDS = ("time", "python", "data", "step")


def judge(base: Profile | None, head: Profile, settings: Settings) -> Comparison:
    """Without a base, only the budgets are checked."""
    if base:
        check_alike(base, head, settings.whole_run)
        base = in_terms_of(base, head)
    notes = list(dict.fromkeys(_notes(base, head, settings)))
    head = _without_ignored(head, settings)
    if not head.operators:
        raise UserError("the patterns of `ignore` cover every operator; make them narrower")
    base = base and _without_ignored(base, settings)
    outcomes, time = _check(base, head, settings) if base else ([], _skipped("There is no base."))
    found = [change for outcome in outcomes for change in outcome.regressions]
    regressions = [change for change in found if change.kind not in settings.skip]
    regressions += broken_budgets(head, settings)
    if set(settings.skip).issuperset(_TIME_KINDS) or (
        time.status == "regression" and not any(c.kind in _TIME_KINDS for c in regressions)
    ):
        time = _skipped("The setting `skip` keeps it from failing.")
    doubt = "inconclusive" if time.status == "inconclusive" else "pass"
    return Comparison(
        "regression" if regressions else doubt,
        head.capture.per,
        Side(base.sources, base.steps) if base else None,
        Side(head.sources, head.steps),
        time,
        regressions,
        [
            *(change for change in found if change.kind in settings.skip),
            *(change for outcome in outcomes for change in outcome.changes),
        ],
        list(_measures(base, head)),
        notes,
    )


def _skipped(reason: str) -> TimeVerdict:
    return TimeVerdict("skipped", reason)


def _check(base: Profile, head: Profile, settings: Settings) -> tuple[list[Outcome], TimeVerdict]:
    timed, verdict = compare_times(base, head, settings)
    outcomes = [
        compare_counts("syncs", base, head, settings.syncs_tolerance),
        compare_counts("operators", base, head, settings.ops_tolerance),
        compare_shapes(base, head, settings.shapes == "any"),
        timed,
        compare_peaks(base, head, settings),
        compare_counts("allocated", base, head, settings.alloc_tolerance),
    ]
    return outcomes, verdict


def _without_ignored(profile: Profile, settings: Settings) -> Profile:
    if not settings.ignore:
        return profile

    def kept(table: dict[Site, V]) -> dict[Site, V]:
        return {site: value for site, value in table.items() if not settings.ignores(site)}

    def peak_of(peak: Peak) -> Peak:
        owners = kept(peak.owners)
        less = sum(peak.owners.values()) - sum(owners.values())
        return Peak(peak.lowest - less, peak.highest - less, owners)

    def times_of(run: Times) -> Times:
        operators = kept(run.operators)
        gaps = {
            gap: ms
            for gap, ms in run.gaps.items()
            if not any(settings.ignores(Site(src=src)) for src in gap)
        }
        fetches = {s: ms for s, ms in run.fetches.items() if not settings.ignores(Site(src=s))}
        less = sum(run.operators.values()) - sum(operators.values())
        less_python = sum(run.gaps.values()) - sum(gaps.values())
        less_data = sum(run.fetches.values()) - sum(fetches.values())
        return replace(
            run,
            operators=operators,
            bodies=kept(run.bodies),
            gaps=gaps,
            fetches=fetches,
            operator_total=max(run.operator_total - less, 0.0),
            python=max(run.python - less_python, 0.0),
            data=max(run.data - less_data, 0.0),
            ignored=less + less_python + less_data,
        )

    replace = msgspec.structs.replace
    return replace(
        profile,
        operators=kept(profile.operators),
        syncs=kept(profile.syncs),
        allocated=kept(profile.allocated),
        shapes=kept(profile.shapes),
        peaks={device: peak_of(peak) for device, peak in profile.peaks.items()},
        times=[times_of(run) for run in profile.times],
    )


def _measures(base: Profile | None, head: Profile) -> Iterator[Measure]:
    def both(name: str, unit: str, value: Callable[[Profile], float | None]) -> Iterator[Measure]:
        old, new = value(base) if base else None, value(head)
        if new is not None:
            yield Measure(name, unit, None if old is None else round(old, 6), round(new, 6))

    def total(table: str) -> Callable[[Profile], float]:
        return lambda side: sum(rate.mean for rate in getattr(side, table).values())

    def peak(device: str) -> Callable[[Profile], float]:
        return lambda side: side.peaks.get(device, Peak(0, 0)).lowest

    def median(field: str) -> Callable[[Profile], float | None]:
        def of_side(side: Profile) -> float | None:
            values = [getattr(run, field) for run in side.times]
            return statistics.median(values) if values and None not in values else None

        return of_side

    per = head.capture.per
    yield from both(f"operators a {per}", "count", total("operators"))
    if head.capture.python_calls:
        yield from both(f"syncs a {per}", "count", total("syncs"))
    if head.allocated:
        yield from both(f"allocated a {per}", "bytes", total("allocated"))
    for device in sorted(head.peaks):
        yield from both(f"peak of {device}", "bytes", peak(device))
    yield from both(f"operator time a {per}", "ms", median("operator_total"))
    yield from both(f"wall time a {per}", "ms", median("step"))


def _notes(base: Profile | None, head: Profile, settings: Settings) -> Iterator[str]:
    sides = [base, head] if base else [head]
    if base:
        for name in sorted({*base.environment, *head.environment}):
            old, new = (side.environment.get(name, UNSET) for side in sides)
            if old != new or ALTERNATIVES in old:
                yield f"The runs differ in {name}: {old} in the base, {new} in the head."
        if head.capture.per == "step" and len({*base.steps, *head.steps}) > 1:
            yield "The runs differ in length, so occasional work weighs differently in the means."
        if {run.run for run in base.times} & {run.run for run in head.times}:
            yield "The same run is on both sides."
    capture = head.capture
    if capture.per == "run" and not settings.whole_run:
        yield "There are no steps after warm-up to divide by, so figures are of whole runs."
    if not capture.python_calls:
        yield "Python's calls were not recorded, so syncs and Python's time are not checked."
    if not capture.memory:
        yield "Memory was not recorded, so it is not checked."
    if capture.processes > 1:
        yield f"Figures for a step are the mean of {capture.processes} processes."
    for side in sides:
        yield from side.notes
    for pattern in settings.ignore:
        if not any(matches(pattern, site) for side in sides for site in _sites(side)):
            yield f"The pattern {pattern!r} of `ignore` matches nothing."


def _sites(profile: Profile) -> Iterator[Site]:
    yield from (*profile.operators, *profile.syncs, *profile.allocated)
    yield from (Site(src=src) for src in profile.lines)
    yield from (body for run in profile.times for body in run.bodies)
