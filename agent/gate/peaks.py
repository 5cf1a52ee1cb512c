"""Peak memory, which scheduling moves a little."""

from __future__ import annotations

from mxprof import units
from mxprof.gate.profile import Peak, Profile
from mxprof.gate.results import Change, Outcome, from_to
from mxprof.gate.settings import Settings


def compare_peaks(base: Profile, head: Profile, settings: Settings) -> Outcome:
    """Each run of the head has to be above each run of the base."""
    outcome = Outcome()
    for device in sorted({*base.peaks, *head.peaks}):
        old, new = (side.peaks.get(device, Peak(0, 0)) for side in (base, head))
        allowed = max(settings.memory_tolerance.of(old.lowest), settings.memory_floor)
        if new.lowest - old.lowest > allowed and new.lowest > old.highest:
            outcome.regressions.append(_describe(device, old, new))
        elif abs(new.lowest - old.lowest) > allowed:
            outcome.changes.append(_describe(device, old, new))
    return outcome


def _describe(device: str, old: Peak, new: Peak) -> Change:
    message = f"peak of {device}: {from_to(old.lowest, new.lowest, 'bytes')}"
    sign = 1 if new.lowest > old.lowest else -1
    gains = {
        site: sign * (new.owners.get(site, 0) - old.owners.get(site, 0))
        for site in {**new.owners, **old.owners}
        if site.src
    }
    owner = max(gains, key=gains.__getitem__) if any(g > 0 for g in gains.values()) else None
    if owner:
        held = from_to(old.owners.get(owner, 0), new.owners.get(owner, 0), "bytes")
        message += f"; {owner.src} holds {held} of it"
    if old.lowest < new.lowest <= old.highest:
        message += f"; but a run of the base reached {units.size(old.highest)}"
    return Change(
        "memory", device, owner.src if owner else None, old.lowest, new.lowest, "bytes", message
    )
