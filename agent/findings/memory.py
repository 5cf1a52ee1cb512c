"""Memory that grows from step to step."""

from __future__ import annotations

from typing import Iterator

from ..analysis.memory import Curve
from ..analysis.phases import Phase
from ..analysis.results import Finding, MemoryUse
from ..units import plural, size

GROWTH_BYTES = 1_000_000
GROWTH_SHARE = 0.05

_KEEP_LESS = (
    "Look for a list or a dict that keeps NDArrays from each step. Keep a running sum or Python "
    "numbers in their place."
)
_USE_A_POOL = (
    "Most steps ran on a new thread, and MXNet keeps a workspace for each thread that has called "
    "it. Call it from a fixed pool of threads."
)


def of_memory(phase: Phase, curve: Curve, device: str, use: MemoryUse) -> Iterator[Finding]:
    """Memory grows where its lowest level rises steadily through the steps."""
    steps, periods = phase.timing.steps, phase.periods
    pieces = min(steps.measured // 2, 6)
    if not periods or pieces < 3:
        return
    floors = curve.floors(periods.starts[0], periods.ends[-1], pieces)
    if not floors:
        return
    growth = floors[-1] - floors[0]
    smallest_rise = min(later - earlier for earlier, later in zip(floors, floors[1:]))
    if growth < max(GROWTH_BYTES, GROWTH_SHARE * floors[0]) or smallest_rise < growth / pieces / 5:
        return
    whole_growth = growth * pieces / (pieces - 1)
    owners = [owner for owner in use.at_peak if owner.src]
    owner = min(owners, key=lambda owner: abs(owner.bytes - whole_growth), default=None)
    held = f" At the peak, {owner.src} held {size(owner.bytes)}." if owner else ""
    yield Finding(
        "memory-growth",
        f"Memory on {device} grows by about {size(whole_growth / steps.measured)} in each step.",
        owner.src if owner else None,
        evidence=f"Its lowest level rose steadily from {size(floors[0])} to {size(floors[-1])} "
        f"over {plural(steps.measured, 'step')}.{held}",
        remedy=_USE_A_POOL if 2 * steps.threads > steps.count else _KEEP_LESS,
        at_stake_ms=None,
        phase=phase.kind,
        phase_src=phase.src,
        stack=owner.stack if owner else [],
        library_line=owner.library_line if owner else None,
    )
