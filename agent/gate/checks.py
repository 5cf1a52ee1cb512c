"""Runs the checks of each phase, or each test, on both sides."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from typing import Iterator

from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.thread_steps import INFERENCE
from ..analysis.window import NOT_LOOPS, OTHER, STARTUP
from ..quantities import Tolerance
from . import causes
from .alike import (
    Ratios,
    at_like_sizes,
    data_growth,
    on_like_lines,
    ratios_of,
    scaled,
    with_like_allocations,
)
from .amounts import Amounts
from .consequences import Cause
from .grown_layers import GrownLayers, grown_layers
from .leaks import compare_leaks
from .peaks import compare_test_peak
from .profile import COUNTS, FORMAT_VERSION, LOADERS, RATES, Origin, PhaseWork, Profile
from .rates import ABSENT, ROUNDING, Lengths
from .results import Change, Outcome, Pair, phase_of
from .settings import Settings
from .times import Timed, listed_slowdown
from .work import ONE_OFF

_FED_BY = {loader: loop for loop, loader in LOADERS.items()}
_BOTH_NEED = (*_FED_BY, OTHER)
# A test is timed once in a run, and a short one is mostly noise.
_LEAST_TEST_MS = 10.0


def _as_conditional(work: PhaseWork) -> PhaseWork:
    """What follows only some epochs, such as saving the best model, may follow any number."""
    tables = {
        name: {s: replace(r, spread=r.spread + r.burst) for s, r in getattr(work, name).items()}
        for name in RATES
    }
    return replace(work, **tables)


def _unplaced_in_base(pair: Pair, table: str) -> set[Origin]:
    """Occasional work that the base may have too, in totals that do not say whose they are."""
    room = {site: rate.mean + ROUNDING for site, rate in pair.base.unplaced.items()}
    found = set()
    for site, rate in getattr(pair.head, table).items() if room else ():
        before = getattr(pair.base, table).get(site, ABSENT)
        excess = rate.mean - before.mean
        if excess > 0 and (rate.usual == before.usual or (rate.erratic and before is ABSENT)):
            keys = (site._replace(layer=""), Origin(site.name), Origin())
            if key := next((key for key in keys if room.get(key, 0.0) >= excess), None):
                room[key] -= excess
                found.add(site)
    return found


class Checks:
    """All but those of peak memory and time, which span the phases."""

    def __init__(self, base: Profile, head: Profile, settings: Settings) -> None:
        self._base, self._head, self._settings = base, head, settings
        self._is_current = base.version == head.version == FORMAT_VERSION
        self._has_work = self._is_current and base.has_work and head.has_work
        self.outcome = Outcome()
        self.timed: list[Timed] = []
        self.causes: list[Cause] = []
        self.growth = GrownLayers(set(), set())
        self._leaks: list[Change] = []
        self._main: Amounts | None = None  # the main phase is checked first
        for key in self._keys():
            self._check(key)
        self.causes += causes.leak_causes(self._leaks)

    def _keys(self) -> Iterator[str]:
        """A test or a loader that one side lacks is not compared, nor an end that never ran."""
        base, head = self._base.phases, self._head.phases
        unmeasured = {*self._base.unmeasured, *self._head.unmeasured}
        for key in (key for key in {**head, **base} if key not in unmeasured):
            if (key in base and key in head) or not (self._head.is_suite or key in _BOTH_NEED):
                yield key

    def _pair(self, key: str) -> Pair:
        """A phase that one side lacks has no work there."""
        base, head = self._base, self._head
        owner = head if key in head.phases else base
        absent = PhaseWork(owner.phases[key].steps)
        return Pair(
            phase_of(owner, key), base.phases.get(key, absent), head.phases.get(key, absent)
        )

    def _check(self, key: str) -> None:
        measured = self._pair(key)
        settings = self._settings_if_judged(key, measured)
        pair = self._for_as_much_data(key, measured)
        amounts = self._amounts(key, with_like_allocations(pair))
        self._main = self._main or amounts
        found = amounts.judge(settings or self._settings, self._has_work)
        if key in ONE_OFF:
            # Its operators are listed anyway, and a scaled figure differs by the scale alone.
            found.changes = [c for c in found.changes if c.kind != "work" and pair is measured]
        if settings:
            self._add_causes(key, measured, pair, grown_layers(amounts.pair))
            found.add(compare_test_peak(pair, settings))
            if self._is_timed(key):
                self.timed.append(Timed(pair, settings))
        else:
            found = found.passed()
        if key in NOT_LOOPS and not (settings and pair.is_timed):
            found.changes += listed_slowdown(pair)
        self.outcome.add(found.of_phase(pair.phase))

    def _settings_if_judged(self, key: str, pair: Pair) -> Settings | None:
        """What recurs can fail, and one-off work where it has a tolerance. The rest is listed."""
        settings = self._settings
        if pair.phase.test:
            return dataclasses.replace(
                settings, time_floor=max(settings.time_floor, _LEAST_TEST_MS)
            )
        if pair.phase.is_main or key in _FED_BY:
            return settings
        if key == BETWEEN and pair.base.recurs and pair.head.recurs:
            return settings
        if key == INFERENCE and (key in self._base.phases or pair.head.recurs):
            return settings
        own = settings.startup_tolerance if key == STARTUP else None
        share = settings.one_off_tolerance if own is None else own
        if share is None:
            return None
        names = ("ops_tolerance", "syncs_tolerance", "alloc_tolerance")
        counts = dict.fromkeys(names, Tolerance(share))
        return dataclasses.replace(settings, **counts, work_tolerance=share, time_tolerance=share)  # type: ignore[arg-type]

    def _ratios(self, key: str) -> Ratios:
        base, head = self._base.phases.get(key), self._head.phases.get(key)
        if not (base and head):
            return Ratios()
        return ratios_of(base.load, head.load, Lengths(base.steps, head.steps))

    def _for_as_much_data(self, key: str, pair: Pair) -> Pair:
        """A change fails by itself only if it costs more both for a step and for a sample."""
        if key == BETWEEN:
            more = data_growth(self._base, self._head) if self._is_current else 1.0
        elif key in _FED_BY:
            more = self._ratios(_FED_BY[key]).batch
        else:
            ratios = self._ratios(key)
            more = max(ratios.samples, ratios.samples / ratios.batch)
        if more <= 1:
            return pair
        phase = pair.phase._replace(per=f"{pair.phase.per}, scaled to the base's data")
        return Pair(phase, pair.base, scaled(pair.head, 1 / more))

    def _amounts(self, key: str, pair: Pair) -> Amounts:
        credit = {}
        if key == BETWEEN and self._main:
            pair = Pair(pair.phase, _as_conditional(pair.base), _as_conditional(pair.head))
            # What was done in each step may now be done once for each entry.
            steps = self._base.main.steps[0] / (pair.base.steps[0] + 1)
            credit = {table: max(self._main.saved(table), 0.0) * steps for table in COUNTS}
        runs = (pair.base.steps, pair.head.steps)
        lengths = Lengths(*([1] * len(own) if key == WHOLE else own for own in runs))
        moved = {t: self._moved_into_loop(key, t) | _unplaced_in_base(pair, t) for t in COUNTS}
        return Amounts(at_like_sizes(on_like_lines(pair), lengths), lengths, moved, credit)

    def _moved_into_loop(self, key: str, table: str) -> set[Origin]:
        """Occasional logging is part of a step unless another loop follows it, and a single
        validation is one-off work until it recurs. Neither is new work."""
        base, head = self._base.phases, self._head.phases
        if key in ONE_OFF or key not in head:
            return set()
        before, after = (
            {site for name in ONE_OFF if name in side for site in getattr(side[name], table)}
            for side in (base, head)
        )
        # Totals do not show whether another loop followed.
        is_late = BETWEEN in self._head.unmeasured and BETWEEN in base
        gone = (before - after).union(getattr(base[BETWEEN], table) if is_late else ())
        known = getattr(base[key], table) if key in base else None
        return {
            site
            for site, rate in (getattr(head[key], table).items() if gone else ())
            if site._replace(layer="") in gone
            and (known is None or not (rate.usual or site in known))
        }

    def _add_causes(self, key: str, pair: Pair, for_like_data: Pair, growth: GrownLayers) -> None:
        if not self._is_current or key not in self._base.phases:
            return
        earlier = [
            self._pair(k) for k in (LOADERS.get(key), STARTUP) if k in self._head.phases and k
        ]
        for cause in (
            *causes.hybridization(pair, growth.weighted),
            *causes.wider_types(pair, earlier),
            *causes.larger_input(pair),
            *causes.other_batch(pair, self._ratios(key), self._settings),
        ):
            cause.change.phase, cause.change.test = pair.phase.kind, pair.phase.test
            self.causes.append(cause)
        if self._base.held and self._head.held:
            leaks = compare_leaks(for_like_data, self._settings)
            self._leaks += leaks.of_phase(pair.phase).regressions
        self.growth.weighted.update(growth.weighted)
        self.growth.fed.update(growth.fed)

    def _is_timed(self, key: str) -> bool:
        """A test that is gone may have warmed something up for those after it."""
        return not self._head.is_suite or key not in self._after_a_removed_test

    @functools.cached_property
    def _after_a_removed_test(self) -> set[str]:
        return set(itertools.dropwhile(self._head.phases.__contains__, self._base.phases))
