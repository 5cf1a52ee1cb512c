"""The totals of both sides."""

from __future__ import annotations

import statistics
from typing import Iterator, Sequence

from .profile import Peak, PhaseWork, Profile
from .results import Measure, PhaseLabel, phase_of, sums
from .work import ONE_OFF

# By table: its name in a result, and its unit.
_TABLES = {
    "operators": ("operators", "count"),
    "syncs": ("syncs", "count"),
    "flops": ("FLOPs", "flops"),
    "moved": ("bytes moved", "bytes"),
    "allocated": ("allocated", "bytes"),
}


def measures(base: Profile | None, head: Profile, has_same_steps: bool) -> Iterator[Measure]:
    """Those of a suite are the sums of the tests that both sides have."""
    if head.is_suite:
        common = [key for key in head.phases if not base or key in base.phases]
        parts = [(PhaseLabel(None, "in the tests"), common)]
    else:
        parts = [(phase_of(head, key), [key]) for key in head.phases if key not in ONE_OFF]
    for phase, keys in parts:
        is_paired = base and has_same_steps and all(key in base.phases for key in keys)
        old = _totals(base, keys) if base and is_paired else {}
        rows = [
            Measure(f"{name} {phase.per}", unit, old.get((name, unit)), value, phase.kind)
            for (name, unit), value in _totals(head, keys).items()
        ]
        yield from (row for row in rows if row.unit != "ms")
        for device in sorted(head.peaks) if phase.is_main else ():
            before = base.peaks.get(device, Peak(0, 0)).lowest if base and base.peaks else None
            yield Measure(f"peak of {device}", "bytes", before, head.peaks[device].lowest)
        yield from (row for row in rows if row.unit == "ms")


def _totals(profile: Profile, keys: Sequence[str]) -> dict[tuple[str, str], float]:
    """By name and unit, of what was recorded."""
    works = [profile.phases[key] for key in keys]
    is_recorded = {
        "operators": True,
        "syncs": profile.capture.python_calls,
        "flops": profile.has_work and not profile.has_cuda_graphs,
        "moved": profile.has_work and not profile.has_cuda_graphs,
        "allocated": any(work.allocated for work in works)
        and not any(work.changed for work in works),
    }
    totals = {
        name: sum(rate.mean for work in works for rate in getattr(work, table).values())
        for table, name in _TABLES.items()
        if is_recorded[table]
    }
    totals.update(sums(row for work in works for row in _times(work)))
    if profile.has_launch_times:
        totals.pop(("operator time", "ms"), None)
    return {key: round(value, 6) for key, value in totals.items()}


def _times(work: PhaseWork) -> Iterator[tuple[tuple[str, str], float]]:
    for name, field in (("operator time", "operator_total"), ("wall time", "step")):
        values = [getattr(run, field) for run in work.times]
        if values and None not in values:
            yield (name, "ms"), statistics.median(values)
