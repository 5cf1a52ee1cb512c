"""Peak memory, which scheduling moves a little."""

from __future__ import annotations

from .. import units
from .profile import Origin, Peak, Profile
from .results import Change, Outcome, from_to
from .settings import Settings


def compare_peaks(base: Profile, head: Profile, settings: Settings) -> Outcome:
    """Each run of the head has to be above each run of the base."""
    outcome, queued = Outcome(), _queued_owners(base, head)
    for device in sorted({*base.peaks, *head.peaks}):
        old, new = (side.peaks.get(device, Peak(0, 0)) for side in (base, head))
        allowed = max(settings.memory_tolerance.of(old.lowest), settings.memory_floor)
        rise = new.lowest - old.lowest
        if abs(rise) <= allowed:
            continue
        in_queue = sum(new.owners.get(site, 0) - old.owners.get(site, 0) for site in queued)
        if queued and not new.owners:  # as in a window
            in_queue = rise
        if rise < 0:
            outcome.changes.append(_describe(device, old, new, set()))
        elif new.lowest <= old.highest:
            doubt = f"; but a run of the base reached {units.size(old.highest)}"
            outcome.changes.append(_describe(device, old, new, set(), doubt))
        elif rise - in_queue <= allowed:
            doubt = "; but with no sync in a step, that depends on how far Python runs ahead"
            outcome.changes.append(_describe(device, old, new, set(), doubt))
        else:
            outcome.regressions.append(_describe(device, old, new, queued))
    return outcome


def _queued_owners(base: Profile, head: Profile) -> set[Origin]:
    """Where steps never wait, a line that allocates in each holds arrays for all queued steps."""
    has_syncs = any(rate.usual for side in (base, head) for rate in side.main.syncs.values())
    if has_syncs or head.capture.per == "run":
        return set()
    work = head.main
    lines = work.copying.union(site.src for site, rate in work.allocated.items() if rate.usual)
    return {Origin(src=src) for src in lines}


def _describe(device: str, old: Peak, new: Peak, blameless: set[Origin], doubt: str = "") -> Change:
    message = f"peak of {device}: {from_to(old.lowest, new.lowest, 'bytes')}"
    sign = 1 if new.lowest > old.lowest else -1
    gains = {
        site: sign * (new.owners.get(site, 0) - old.owners.get(site, 0))
        for site in {**new.owners, **old.owners}
        if site.src and site not in blameless
    }
    owner = max(gains, key=gains.__getitem__) if any(g > 0 for g in gains.values()) else None
    if owner:
        held = from_to(old.owners.get(owner, 0), new.owners.get(owner, 0), "bytes")
        message += f"; {owner.src} holds {held} of it"
    message += doubt
    return Change(
        "memory", device, owner.src if owner else None, old.lowest, new.lowest, "bytes", message
    )
