"""Runs every check on a base and a head, and draws the verdict."""

from __future__ import annotations

import dataclasses

from msgspec.structs import replace

from ..errors import UserError
from .budgets import broken_budgets
from .checks import Checks
from .consequences import under_causes, under_grown_layers
from .first_release import reconcile
from .ignoring import without_ignored
from .matching import in_terms_of
from .notes import notes_on
from .peaks import compare_peaks
from .profile import GPU_TIMES, Profile
from .results import Comparison, Outcome, Side, TimeVerdict
from .settings import TIME_KINDS, Settings
from .soundness import check_alike
from .times import compare_times
from .totals import measures

# A replayed CUDA graph does not say which operators are in it.
_HIDDEN_BY_GRAPHS = ("work", "operators", "shapes")


def judge(base: Profile | None, head: Profile, settings: Settings) -> Comparison:
    """Without a base, only the budgets are checked."""
    has_same_steps = True
    if base:
        check_alike(base, head, settings.whole_run)
        base, head, has_same_steps = reconcile(in_terms_of(base, head), head, settings.whole_run)
    notes = list(dict.fromkeys(notes_on(base, head, settings)))
    head = without_ignored(head, settings)
    if not any(work.operators for work in (head.phases.values() if head.is_suite else [head.main])):
        raise UserError("the patterns of `ignore` cover every operator; make them narrower")
    over_budget = list(broken_budgets(head, settings))
    if head.held and (not base or base.held):
        base, head = base and replace(base, peaks=base.held), replace(head, peaks=head.held)
    outcome, time = Outcome(), _skipped("There is no base.")
    if base:
        base = without_ignored(base, settings)
        outcome, time = _check(base, head, settings, has_same_steps)
    regressions = outcome.regressions + over_budget
    doubt = "inconclusive" if time.status == "inconclusive" else "pass"
    return Comparison(
        "regression" if regressions else doubt,
        head.capture.per,
        Side(base.sources, base.main.steps) if base else None,
        Side(head.sources, head.main.steps),
        time,
        regressions,
        outcome.changes,
        list(measures(base, head, has_same_steps)),
        notes,
        [key for key in head.phases if head.is_suite and base and key in base.phases],
    )


def _skipped(reason: str) -> TimeVerdict:
    return TimeVerdict("skipped", reason)


def _check(
    base: Profile, head: Profile, settings: Settings, has_same_steps: bool
) -> tuple[Outcome, TimeVerdict]:
    peaks = compare_peaks(base, head, settings) if base.peaks and head.peaks else Outcome()
    if not has_same_steps:
        return _without_skipped(peaks, settings), _skipped("The sides have different steps.")
    if base.has_cuda_graphs or head.has_cuda_graphs:
        settings = dataclasses.replace(settings, skip=(*settings.skip, *_HIDDEN_BY_GRAPHS))
    checks = Checks(base, head, settings)
    outcome = checks.outcome
    doubt = _doubt_about_gpu_times(base, head)
    timed, time = compare_times(checks.timed, with_operators=not doubt)
    if doubt and time.status == "pass":
        time = TimeVerdict("inconclusive", doubt)
    timed = _without_skipped(timed, settings)
    if set(settings.skip).issuperset(TIME_KINDS) or (
        time.status == "regression" and not timed.regressions
    ):
        time = _skipped("The setting `skip` keeps it from failing.")
    outcome.add(timed)
    outcome.add(peaks)
    outcome = under_causes(_without_skipped(outcome, settings), checks.causes, settings.skip)
    if time.status == "regression" and not outcome.regressions:
        time = _skipped("The setting `skip` keeps its cause from failing.")
    return under_grown_layers(outcome, checks.growth, head.layers), time


def _doubt_about_gpu_times(base: Profile, head: Profile) -> str | None:
    if base.has_launch_times or head.has_launch_times:
        return (
            "Only the launches of GPU operators were timed, so operators' times are not compared; "
            "record again with the GPU's times."
        )
    if GPU_TIMES in head.environment and GPU_TIMES not in base.environment:
        return (
            "The base has no times from a GPU, so operators' times are not compared; record it, or "
            "write its baseline, again."
        )
    return None


def _without_skipped(outcome: Outcome, settings: Settings) -> Outcome:
    return Outcome(
        [change for change in outcome.regressions if change.kind not in settings.skip],
        [*(c for c in outcome.regressions if c.kind in settings.skip), *outcome.changes],
    )
