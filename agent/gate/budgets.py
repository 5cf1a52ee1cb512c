"""Absolute limits on a step of the head's main loop, and on its peak memory."""

from __future__ import annotations

from typing import Iterator, Mapping

from ..analysis.phrases import at
from ..errors import UserError
from . import rates
from .ignoring import without_ignored
from .profile import Origin, Profile
from .results import Change, amount, phase_of, sums
from .settings import Settings

_SHOWN = 3


def broken_budgets(head: Profile, settings: Settings) -> Iterator[Change]:
    if head.is_suite and settings.has_budget:
        if not head.as_program:
            raise UserError(
                f"the budgets apply to steps, and {head.sources[0]} has only tests; give the "
                "tests budgets with @pytest.mark.mxprof, or remove these"
            )
        head = without_ignored(head.as_program, settings)
    phase = phase_of(head, next(iter(head.phases)))
    for change in _broken(head, settings):
        change.phase = None if change.name == "max_memory" else phase.kind
        yield change


def _broken(head: Profile, settings: Settings) -> Iterator[Change]:
    capture, work, per = head.capture, head.main, f" a {head.capture.per}"
    if settings.max_alloc is not None and work.changed:
        raise UserError(
            f"the budget max_alloc cannot be checked, because {head.sources[0]} is full, and has "
            "work after the limit whose allocations are unknown; raise MXPROF_MAX_SIZE"
        )
    for key, table, noun, is_recorded in (
        ("max_ops", work.operators, "operators", True),
        ("max_syncs", work.syncs, "syncs", capture.python_calls),
        ("max_alloc", work.allocated, "allocated", bool(work.allocated)),
    ):
        if _is_set(key, settings, is_recorded, head):
            parts = {site: rate.mean for site, rate in table.items()}
            unit = "bytes" if key == "max_alloc" else "count"
            yield from _check(key, settings, sum(parts.values()), unit, noun + per, parts)
    if _is_set("max_memory", settings, bool(head.held or head.peaks), head):
        for device, peak in (head.held or head.peaks).items():
            what = f"at the peak of {device}"
            yield from _check("max_memory", settings, peak.lowest, "bytes", what, peak.owners)
    if settings.max_operator_ms is not None and head.has_launch_times:
        raise UserError(
            "the budget max_operator_ms cannot be checked, because the GPU operators of "
            f"{head.sources[0]} are launch only; unset MXPROF_GPU_TIMES, or see whether the run "
            "warns of the driver"
        )
    # Noise only adds time, so the fastest run is the fairest.
    if _is_set("max_operator_ms", settings, bool(work.times), head):
        best = min(work.times, key=lambda run: run.operator_total)
        what = f"in operators{per}"
        yield from _check(
            "max_operator_ms", settings, best.operator_total, "ms", what, best.operators
        )
    paces = [run.step for run in work.times if run.step is not None]
    if _is_set("max_step_ms", settings, bool(paces), head):
        yield from _check("max_step_ms", settings, min(paces), "ms", per.strip(), {})


def _is_set(key: str, settings: Settings, is_recorded: bool, head: Profile) -> bool:
    is_set = getattr(settings, key) is not None
    if is_set and not is_recorded:
        raise UserError(
            f"the budget {key} cannot be checked, because {head.sources[0]} does not record that "
            "measure; record a whole run with mxprof's default settings, or remove the budget"
        )
    return is_set


def _check(
    key: str, settings: Settings, value: float, unit: str, what: str, parts: Mapping[Origin, float]
) -> Iterator[Change]:
    limit = getattr(settings, key)
    if value <= limit + rates.ROUNDING:
        return
    by_line = sums((site.src, part) for site, part in parts.items() if site.src)
    largest = sorted(by_line, key=lambda src: -by_line[src])[:_SHOWN]
    message = f"{amount(value, unit)} {what}, and {key} is {amount(limit, unit)}"
    if largest:
        message += ": " + ", ".join(amount(by_line[src], unit) + at(src) for src in largest)
    yield Change("budget", key, largest[0] if largest else None, limit, value, unit, message)
