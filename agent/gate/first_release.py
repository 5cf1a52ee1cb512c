"""Makes a profile of the first release comparable with one of this, where that is possible.

That release ended a step at each update, or each call of a model, so it could count several steps
for one turn of a loop. A trace that is compared with it has been measured from mark to mark.
"""

from __future__ import annotations

import math
import statistics

from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.thread_steps import INFERENCE
from ..errors import UserError
from .profile import COUNTS, Origin, PhaseWork, Profile, Rate
from .rates import ABSENT, ROUNDING

_WAY_OUT = "Record it again with this mxprof, and write any baseline anew"
# The ends of a run keep the ratio of two means from being a whole number.
_MAX_ERROR = 0.1


def reconcile(
    base: Profile, head: Profile, whole_runs_chosen: bool
) -> tuple[Profile, Profile, bool]:
    """Both sides, in the same terms, with a note; and whether their steps can be compared."""
    if base.is_of_first_release == head.is_of_first_release:
        return base, head, True
    if base.capture.per == head.capture.per == "run":
        base, head = _without_bytes_of_steps(base), _without_bytes_of_steps(head)
    if whole_runs_chosen:
        return base, head, True
    old, new = (base, head) if base.is_of_first_release else (head, base)
    work, steps = _without_other_phases(old.main, new), _steps_in_turn(old, new)
    if steps is None:
        what = "found other steps in this program, so only peak memory is compared"
    elif steps > 1:
        work = _by_turn(work, steps)
        what = (
            f"counted {steps} steps for each turn of the loop, so its counts are multiplied by "
            f"{steps}, and its times and shapes are not compared"
        )
    elif new.capture.per == "run":
        if new.capture.engine != "tap" or new.main.steps[0] < 2:
            return base, head, True
        what = "found no steps in this program, so whole runs are compared"
    elif INFERENCE in list(new.phases)[1:] or BETWEEN in new.phases:
        what = "charged work outside the main loop to its steps, so that work is not compared"
    else:
        what = "charged all work between two steps to the later one, so no phase is judged apart"
    note = f"{old.sources[0]} is from mxprof 0.1, which {what}. {_WAY_OUT}."
    main = next(iter(new.phases))
    old = replace(old, phases={main: work}, notes=[*old.notes, note])
    new = replace(new, phases={main: new.main})
    return (old, new, bool(steps)) if base.is_of_first_release else (new, old, bool(steps))


def check_same_steps(one: Profile, other: Profile) -> None:
    """For two runs of one side."""
    if one.is_of_first_release != other.is_of_first_release:
        old, new = (one, other) if one.is_of_first_release else (other, one)
        if _steps_in_turn(old, new) != 1 or old.phases.keys() != new.phases.keys():
            raise UserError(
                f"{old.sources[0]} is from mxprof 0.1, which divided a run into other steps "
                f"than {new.sources[0]} has; record all runs of a side with the same mxprof"
            )


def _steps_in_turn(old: Profile, new: Profile) -> int | None:
    """None if it is no whole number. A change of the program leaves some operator's count as it
    was, such as an update's, while another idea of a step scales them all."""
    if old.capture.per != new.capture.per or old.capture.processes != new.capture.processes:
        return None
    if new.capture.per == "run":
        return 1 if old.main.steps[0] in (0, 1, new.main.steps[0]) else None
    before, after = old.main.operators, new.main.operators
    shared = [site for site in after if after[site].usual and before.get(site, ABSENT).mean]
    ratios = [after[site].mean / before[site].mean for site in shared]
    if not ratios or min(ratios) - ROUNDING <= 1 <= max(ratios) + ROUNDING:
        return 1
    ratio = statistics.median_low(ratios)
    # Or else the program really does all its work more often.
    had_unlike_steps = any(before[site].burst and not after[site].burst for site in shared)
    if not had_unlike_steps and not _is_near(old.main.steps[0] / new.main.steps[0], ratio):
        return 1
    return round(ratio) if round(ratio) > 1 and _is_near(round(ratio), ratio) else None


def _is_near(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_MAX_ERROR)


def _without_other_phases(work: PhaseWork, new: Profile) -> PhaseWork:
    """A newer baseline cannot be measured again, and keeps that work apart."""

    def place(site: Origin) -> Origin:
        return site._replace(layer="") if site.src else site

    tables = {}
    for table in COUNTS:
        own, *others = ({*map(place, getattr(phase, table))} for phase in new.phases.values())
        elsewhere = set().union(*others) - own
        tables[table] = {s: r for s, r in getattr(work, table).items() if place(s) not in elsewhere}
    return replace(work, **tables)


def _without_bytes_of_steps(profile: Profile) -> Profile:
    """Only a step's span has the bytes that no other span covers, and there are more steps now."""
    if Origin() not in profile.main.allocated:
        return profile
    allocated = {site: rate for site, rate in profile.main.allocated.items() if site != Origin()}
    note = (
        "One side is from mxprof 0.1, which missed some of the bytes that are allocated outside "
        f"operators, so those are not compared. {_WAY_OUT}."
    )
    phases = {WHOLE: replace(profile.main, allocated=allocated)}
    return replace(profile, phases=phases, notes=[*profile.notes, note])


def _by_turn(work: PhaseWork, steps: int) -> PhaseWork:
    def scaled(rate: Rate) -> Rate:
        # The run's ends leave up to one turn's work in doubt.
        mean = steps * rate.mean
        return Rate(mean, mean, rate.burst, 0.0, steps * rate.spread + mean / turns, True)

    turns = max(min(work.steps) // steps, 1)
    tables = {t: {site: scaled(r) for site, r in getattr(work, t).items()} for t in COUNTS}
    return replace(work, shapes={}, times=[], **tables)
