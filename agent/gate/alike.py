"""Puts two sides' steps on one footing: as many samples, and inputs of one size."""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from ..analysis.iteration_sums import BETWEEN
from . import rates
from .profile import RATES, WORK, Load, Origin, PhaseWork, Profile, Rate, Times
from .rates import ABSENT, ROUNDING, Lengths
from .results import Pair

_LEAST_LEVELS, _LEAST_STEPS = 3, 6
# A fit has seven decimals in a baseline.
_FIT_ERROR = 1e-6


class Ratios(NamedTuple):
    """The head's over the base's: of the batch, and of the samples in a step."""

    batch: float = 1.0
    samples: float = 1.0


def ratios_of(base: Load, head: Load, lengths: Lengths) -> Ratios:
    if not (base.sizes[0] and head.sizes[0] and is_same_sample(base.sample, head.sample)):
        return Ratios()
    if base.batch and head.batch:
        batch, calls = head.batch / base.batch, head.calls / base.calls
        # Or else the model is applied to the same samples more often.
        has_more_data = batch != 1 or calls == head.batches / base.batches
        return Ratios(batch, batch * calls if has_more_data else batch)
    # Batches of varying size, as for a budget of tokens, are measured by their elements.
    size, batch = head.size.mean / (base.size.mean or math.inf), head.usual_batch / base.usual_batch
    is_batch = size and (batch - 1) / (size - 1 or math.inf) > 0.5
    is_other = is_batch and rates.certain_change(base.size, head.size, lengths)
    return Ratios(size, size) if is_other else Ratios()


def is_same_sample(one: str, other: str) -> bool:
    ones, others = one.split("x"), other.split("x")
    return len(ones) == len(others) and all(a == b or "*" in (a, b) for a, b in zip(ones, others))


def samples_in_entry(profile: Profile, key: str) -> float:
    """Of a loop, with its warm-up, each time that it is entered. 0 if there is no such loop."""
    work, gaps = profile.phases.get(key), profile.phases.get(BETWEEN)
    entries = gaps.steps[0] + 1 if gaps else 1
    return (work.steps[0] + 1) * (work.load.batch or 1) * work.load.batches / entries if work else 0


def data_growth(base: Profile, head: Profile) -> float:
    """How many times as much data an epoch has."""
    key = next(iter(head.phases))
    return samples_in_entry(head, key) / (samples_in_entry(base, key) or math.inf)


def scaled(work: PhaseWork, factor: float) -> PhaseWork:
    """Its amounts and its times."""

    def times(run: Times) -> Times:
        fields: dict[str, Any] = {}
        for name in Times.__struct_fields__:
            value = getattr(run, name)
            if isinstance(value, dict):
                fields[name] = {key: ms * factor for key, ms in value.items()}
            elif isinstance(value, float):
                fields[name] = value * factor
        return replace(run, **fields)

    def rate(own: Rate) -> Rate:
        return replace(rates.of_processes([own], factor), spread=own.spread * factor)

    tables = {name: {s: rate(own) for s, own in getattr(work, name).items()} for name in RATES}
    return replace(work, **tables, times=list(map(times, work.times)), load=Load())


def with_like_allocations(pair: Pair) -> Pair:
    """A full file has only those of its first steps, which may lack an epoch's short last batch,
    say. So the usual steps are compared, on the lines that have one and went on as they began."""
    sides = pair.base, pair.head
    if not any(side.is_full or side.changed for side in sides):
        return pair
    unknown = {s.src for side in sides for s, rate in side.allocated.items() if rate.erratic}
    unknown |= pair.base.changed | pair.head.changed

    def usual(work: PhaseWork) -> PhaseWork:
        known = ((site, rate) for site, rate in work.allocated.items() if site.src not in unknown)
        rows = {site: Rate(r.usual, r.usual, spread=r.spread) for site, r in known if r.usual}
        return replace(work, allocated=rows)

    return Pair(pair.phase, usual(pair.base), usual(pair.head))


def on_like_lines(pair: Pair) -> Pair:
    """An operator that left some lines and came to others is the same operator. So it is with a
    block that is hybridized, since its operators then have the line that calls it."""
    tables: tuple[dict[str, Any], ...] = ({}, {})
    for name in ("operators", "allocated", *WORK):
        sides = [dict(getattr(side, name)) for side in (pair.base, pair.head)]
        gone, come = (_only_in(*order) for order in (sides, sides[::-1]))
        for place in gone.keys() & come.keys():
            for table, sites in zip(sides, (gone[place], come[place])):
                table[come[place][0]] = rates.of_processes([table.pop(site) for site in sites], 1.0)
        tables[0][name], tables[1][name] = sides
    return Pair(pair.phase, replace(pair.base, **tables[0]), replace(pair.head, **tables[1]))


def _only_in(table: dict[Origin, Rate], other: dict[Origin, Rate]) -> dict[Origin, list[Origin]]:
    places = collections.defaultdict(list)
    for site in table:
        if site not in other and (site.name or site.layer):
            places[site._replace(src="")].append(site)
    return places


def at_like_sizes(pair: Pair, lengths: Lengths) -> Pair:
    """Which sequences a run happened to get is then no part of any difference."""
    size = _common_size(pair.base.load, pair.head.load, lengths)
    tables: tuple[dict[str, Any], ...] = ({}, {})
    for name in RATES:
        before, after = dict(getattr(pair.base, name)), dict(getattr(pair.head, name))
        for site in {**before, **after}:
            old, new = before.get(site, ABSENT), after.get(site, ABSENT)
            if old.burst or new.burst:
                better = _at_size(old, new, size, lengths) or _in_proportion(old, new)
                _put(site, before, after, better)
        tables[0][name], tables[1][name] = before, after
    return Pair(pair.phase, replace(pair.base, **tables[0]), replace(pair.head, **tables[1]))


def _put(
    site: Origin,
    before: dict[Origin, Rate],
    after: dict[Origin, Rate],
    both: tuple[Rate, Rate] | None,
) -> None:
    for table, rate in zip((before, after), both or ()):
        if site in table:
            table[site] = rate


def _common_size(base: Load, head: Load, lengths: Lengths) -> float:
    """0 where there is none, or where the inputs have really become longer or shorter."""
    (old_least, old_most, old_count, _), (least, most, count, _) = base.sizes, head.sizes
    low, high = max(old_least, least), min(old_most, most)
    # A line through two points says nothing of what lies between or beyond them.
    is_line_known = min(old_count, count) > 2 or base.sizes == head.sizes
    is_alike = is_line_known and is_same_sample(base.sample, head.sample)
    if low > high or not is_alike or rates.certain_change(base.size, head.size, lengths):
        return 0.0
    return min(max(base.size.mean, low), high)


def _at_size(old: Rate, new: Rate, size: float, lengths: Lengths) -> tuple[Rate, Rate] | None:
    if not size or any(rate.burst and not rate.per_size for rate in (old, new)):
        return None
    if old.residual + new.residual > rates.slack(old, new, lengths) > 0:
        return None

    def at_size(rate: Rate) -> Rate:
        if not rate.burst:
            return rate
        value = max(rate.fixed + rate.per_size * size, 0.0)
        doubt = rate.residual + _FIT_ERROR * (size + value)
        return Rate(value, value, spread=doubt, erratic=True)

    return at_size(old), at_size(new)


def _in_proportion(old: Rate, new: Rate) -> tuple[Rate, Rate] | None:
    """For the same steps in another order, each with a multiple of its count. Any may have been
    the warm-up, so each side can have one step that the other lacks."""
    before, after = (collections.Counter(dict(rate.levels)) for rate in (old, new))
    steps = sum(before.values())
    if min(len(before), len(after)) < _LEAST_LEVELS or steps != sum(after.values()):
        return None
    (*_, old_second, old_most), (*_, second, most) = sorted(before), sorted(after)
    for ratio in (1.0, most / old_most, second / old_most, most / old_second, second / old_second):
        exact = {round(level * ratio): n for level, n in before.items() if _is_whole(level * ratio)}
        if sum((collections.Counter(exact) & after).values()) >= max(steps - 1, _LEAST_STEPS):
            mean = old.mean * ratio
            return Rate(old.mean, old.mean, erratic=True), Rate(mean, mean, erratic=True)
    return None


def _is_whole(number: float) -> bool:
    return abs(number - round(number)) < ROUNDING * max(number / 1e9, 1.0)
