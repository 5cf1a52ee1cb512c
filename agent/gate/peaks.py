"""Peak memory."""

from __future__ import annotations

from typing import Mapping

from .. import units
from ..analysis.window import STARTUP
from .alike import is_same_sample, samples_in_entry
from .profile import LOADERS, Origin, Peak, Profile
from .results import Change, Outcome, Pair, from_to
from .settings import Settings

_RUNS_AHEAD = "with no sync in a step, that depends on how far Python runs ahead"
_MORE_DATA = "that is in proportion to the data, which is larger"
_OTHER_SIZES = "inputs vary in size, and the head had larger ones or more sizes"


def compare_peaks(base: Profile, head: Profile, settings: Settings) -> Outcome:
    outcome = Outcome()
    queued = set() if base.held and head.held else _queued_owners(base, head)
    for device in sorted({*base.peaks, *head.peaks}):
        old, new = (side.peaks.get(device, Peak(0, 0)) for side in (base, head))
        data = _grown_with_data(base, head, old, new)
        excuses = {
            # A window's peak has no owners.
            _RUNS_AHEAD: _gain(old, new, queued) if new.owners or not queued else new.lowest,
            _MORE_DATA: _gain(old, new, data),
            _OTHER_SIZES: _luck(base, head) * old.lowest,
        }
        outcome.add(_compare(device, old, new, settings, excuses, queued | data))
    return outcome


def compare_test_peak(pair: Pair, settings: Settings) -> Outcome:
    old, new = pair.base.peak, pair.head.peak
    return (
        _compare("the test's arrays", old, new, settings, {}, set()) if old and new else Outcome()
    )


def _compare(
    name: str,
    old: Peak,
    new: Peak,
    settings: Settings,
    excuses: Mapping[str, float],
    blameless: set[Origin],
) -> Outcome:
    """Each run of the head has to be above each run of the base. An excuse has its bytes."""
    allowed = max(settings.memory_tolerance.of(old.lowest), settings.memory_floor)
    rise = new.lowest - old.lowest
    if abs(rise) <= allowed:
        return Outcome()
    if rise < 0:
        doubt = ""
    elif new.lowest <= old.highest:
        doubt = f"; but a run of the base reached {units.size(old.highest)}"
    elif rise - sum(max(size, 0) for size in excuses.values()) <= allowed:
        doubt = f"; but {max(excuses, key=excuses.__getitem__)}"
    else:
        return Outcome([_describe(name, old, new, blameless)])
    return Outcome([], [_describe(name, old, new, set(), doubt)])


def _gain(old: Peak, new: Peak, owners: set[Origin]) -> int:
    return sum(new.owners.get(site, 0) - old.owners.get(site, 0) for site in owners)


def _grown_with_data(base: Profile, head: Profile, old: Peak, new: Peak) -> set[Origin]:
    """The lines that hold a data set, and those that leak on both sides, in a longer run."""
    in_steps = {Origin(src=site.src) for site, rate in head.main.allocated.items() if rate.usual}
    made, made_now = (_allocated_at_startup(side) for side in (base, head))
    rises = [
        *((site, made_now[site] / size) for site, size in made.items() if site in made_now),
        *((s, new.owners.get(s, 0) / n) for s, n in old.owners.items() if n and s not in in_steps),
    ]
    found: set[Origin] = set()
    for key in LOADERS.keys() & base.phases.keys() & head.phases.keys():
        before, after = base.phases[key], head.phases[key]
        samples = samples_in_entry(base, key)
        growth = samples_in_entry(head, key) / samples
        # The last batch may be all but empty.
        fewest = max(samples - (before.load.batch or 1) * before.load.batches, samples / 2)
        most = growth * samples / fewest
        found.update(site for site, ratio in rises if 1 < (1 + growth) / 2 <= ratio <= most)
        found.update(before.kept if after.steps[0] > before.steps[0] else ())
    return found


def _allocated_at_startup(profile: Profile) -> dict[Origin, float]:
    table = profile.phases[STARTUP].allocated if STARTUP in profile.phases else {}
    return {site: rate.mean for site, rate in table.items() if rate.mean}


def _luck(base: Profile, head: Profile) -> float:
    """The share by which a peak may be higher because the largest input was larger, or because
    there were more buckets, each with its own buffers."""
    loads = [
        (base.phases[k].load, work.load) for k, work in head.phases.items() if k in base.phases
    ]
    shares = [0.0]
    for old, new in loads:
        varies = max(old.sizes[2], new.sizes[2]) > 1 and is_same_sample(old.sample, new.sample)
        is_same_batch = old.batch == new.batch or not (old.batch and new.batch)
        if varies and is_same_batch and all(old.sizes):
            shares.append(new.sizes[1] / old.sizes[1] - 1)
            shares.append((new.sizes[3] / old.sizes[3] - 1) * ("*" in new.sample))
    return max(shares)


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
