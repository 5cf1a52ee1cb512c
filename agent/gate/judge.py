"""Runs every check on a base and a head, and draws the verdict."""

from __future__ import annotations

import statistics
from typing import Iterator, TypeVar

from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.thread_steps import INFERENCE
from ..errors import UserError
from .budgets import broken_budgets
from .counts import compare_counts
from .first_release import reconcile
from .matching import in_terms_of
from .peaks import compare_peaks
from .profile import COUNTS, Origin, Peak, Profile, Times, Work
from .rates import Lengths
from .results import Comparison, Measure, Outcome, Pair, Side, TimeVerdict, phase_of
from .settings import Settings, matches
from .shapes import compare_shapes
from .sides import ALTERNATIVES, UNSET
from .soundness import check_alike
from .times import compare_times
from .work import ONE_OFF

V = TypeVar("V")

_TIME_KINDS = ("time", "python", "data", "step")


def judge(base: Profile | None, head: Profile, settings: Settings) -> Comparison:
    """Without a base, only the budgets are checked."""
    has_same_steps = True
    if base:
        check_alike(base, head, settings.whole_run)
        base, head, has_same_steps = reconcile(in_terms_of(base, head), head, settings.whole_run)
    notes = list(dict.fromkeys(_notes(base, head, settings)))
    head = _without_ignored(head, settings)
    if not head.main.operators:
        raise UserError("the patterns of `ignore` cover every operator; make them narrower")
    base = base and _without_ignored(base, settings)
    outcomes: list[Outcome] = []
    time = _skipped("There is no base.")
    if base:
        outcomes, time = _check(base, head, settings, has_same_steps)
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
        Side(base.sources, base.main.steps) if base else None,
        Side(head.sources, head.main.steps),
        time,
        regressions,
        [
            *(change for change in found if change.kind in settings.skip),
            *(change for outcome in outcomes for change in outcome.changes),
        ],
        list(_measures(base, head, has_same_steps)),
        notes,
    )


def _skipped(reason: str) -> TimeVerdict:
    return TimeVerdict("skipped", reason)


def _check(
    base: Profile, head: Profile, settings: Settings, has_same_steps: bool
) -> tuple[list[Outcome], TimeVerdict]:
    peaks = compare_peaks(base, head, settings) if base.peaks and head.peaks else Outcome()
    if not has_same_steps:
        return [peaks], _skipped("The sides have different steps.")
    # Allocations mostly follow from other changes, so they are shown after those.
    first, last, judged = [], [], []
    for key in {**head.phases, **base.phases}:
        pair = _pair(base, head, key)
        syncs, operators, allocated = found = _check_counts(base, head, key, pair, settings)
        if _is_judged(key, pair, key in base.phases):
            judged.append(pair)
            first += [syncs, operators, compare_shapes(pair, settings.shapes == "any")]
            last.append(allocated)
        else:
            last += (Outcome([], own.regressions + own.changes) for own in found)
    timed, verdict = compare_times(judged, settings)
    return [*first, timed, peaks, *last], verdict


def _pair(base: Profile, head: Profile, key: str) -> Pair:
    """A phase that one side lacks has no work there."""
    owner = head if key in head.phases else base
    absent = Work(owner.phases[key].steps)
    return Pair(phase_of(owner, key), base.phases.get(key, absent), head.phases.get(key, absent))


def _is_judged(key: str, pair: Pair, is_in_base: bool) -> bool:
    """Only what recurs can fail. Other changes are listed."""
    if key == BETWEEN:
        return pair.base.recurs and pair.head.recurs
    return pair.phase.is_main or (key == INFERENCE and (is_in_base or pair.head.recurs))


def _check_counts(
    base: Profile, head: Profile, key: str, pair: Pair, settings: Settings
) -> list[Outcome]:
    steps = (pair.base.steps, pair.head.steps)
    lengths = Lengths(*([1] * len(own) if key == WHOLE else own for own in steps))
    return [
        compare_counts(kind, pair, lengths, tolerance, _moved_into_loop(base, head, key, kind))
        for kind, tolerance in (
            ("syncs", settings.syncs_tolerance),
            ("operators", settings.ops_tolerance),
            ("allocated", settings.alloc_tolerance),
        )
    ]


def _moved_into_loop(base: Profile, head: Profile, key: str, kind: str) -> set[Origin]:
    """Occasional logging is part of a step unless another loop follows it, and a single
    validation is one-off work until it recurs. Neither is new work."""
    if key in ONE_OFF or key not in head.phases:
        return set()
    before, after = (
        {
            site
            for name in ONE_OFF
            if name in side.phases
            for site in getattr(side.phases[name], kind)
        }
        for side in (base, head)
    )
    gone = before - after
    known = getattr(base.phases[key], kind) if key in base.phases else None
    return {
        site
        for site, rate in getattr(head.phases[key], kind).items()
        if site._replace(layer="") in gone and (known is None or not (rate.usual or site in known))
    }


def _without_ignored(profile: Profile, settings: Settings) -> Profile:
    if not settings.ignore:
        return profile

    def kept(table: dict[Origin, V]) -> dict[Origin, V]:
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
            if not any(settings.ignores(Origin(src=src)) for src in gap)
        }
        fetches = {s: ms for s, ms in run.fetches.items() if not settings.ignores(Origin(src=s))}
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

    def work_of(work: Work) -> Work:
        return replace(
            work.with_tables(kept),
            times=[times_of(run) for run in work.times],
        )

    return replace(
        profile,
        phases={key: work_of(work) for key, work in profile.phases.items()},
        peaks={device: peak_of(peak) for device, peak in profile.peaks.items()},
    )


def _measures(base: Profile | None, head: Profile, has_same_steps: bool) -> Iterator[Measure]:
    for key, work in head.phases.items():
        if key in ONE_OFF:
            continue
        phase = phase_of(head, key)
        old = _totals(base.phases[key]) if base and has_same_steps and key in base.phases else {}
        unrecorded = {"syncs": not head.capture.python_calls, "allocated": not work.allocated}
        rows = [
            Measure(f"{name} {phase.per}", unit, old.get((name, unit)), value, phase.kind)
            for (name, unit), value in _totals(work).items()
            if not unrecorded.get(name)
        ]
        yield from (row for row in rows if row.unit != "ms")
        for device in sorted(head.peaks) if phase.is_main else ():
            before = base.peaks.get(device, Peak(0, 0)).lowest if base and base.peaks else None
            yield Measure(f"peak of {device}", "bytes", before, head.peaks[device].lowest)
        yield from (row for row in rows if row.unit == "ms")


def _totals(work: Work) -> dict[tuple[str, str], float]:
    """By name and unit."""
    totals = {}
    for table in COUNTS:
        unit = "bytes" if table == "allocated" else "count"
        totals[table, unit] = sum(rate.mean for rate in getattr(work, table).values())
    for name, field in (("operator time", "operator_total"), ("wall time", "step")):
        values = [getattr(run, field) for run in work.times]
        if values and None not in values:
            totals[name, "ms"] = statistics.median(values)
    return {key: round(value, 6) for key, value in totals.items()}


def _notes(base: Profile | None, head: Profile, settings: Settings) -> Iterator[str]:
    sides = [base, head] if base else [head]
    is_mixed = len({side.is_of_first_release for side in sides}) > 1
    if base:
        for name in sorted({*base.environment, *head.environment}):
            old, new = (side.environment.get(name, UNSET) for side in sides)
            if old != new or ALTERNATIVES in old:
                yield f"The runs differ in {name}: {old} in the base, {new} in the head."
        is_uneven = len({*base.main.steps, *head.main.steps}) > 1
        if head.capture.per == "step" and is_uneven and not is_mixed:
            yield "The runs differ in length, so occasional work weighs differently in the means."
        if {run.run for run in base.main.times} & {run.run for run in head.main.times}:
            yield "The same run is on both sides."
    capture = head.capture
    has_missed_steps = is_mixed and max(side.main.steps[0] for side in sides) > 1
    if head.window:
        yield f"Only what {head.window} chooses is compared."
    if capture.per == "run" and not (settings.whole_run or head.window or has_missed_steps):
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


def _sites(profile: Profile) -> Iterator[Origin]:
    yield from profile.origins()
    yield from (Origin(src=src) for src in profile.lines)
    yield from (
        body for work in profile.phases.values() for run in work.times for body in run.bodies
    )
