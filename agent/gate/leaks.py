"""Memory that grows with each iteration."""

from __future__ import annotations

import operator
from typing import Mapping, Sequence

from .. import units
from ..analysis.held import Held
from ..analysis.phrases import at
from ..analysis.run import ROUNDING_US
from . import rates
from .late_leaks import final_leak
from .profile import Origin, Rate
from .results import Change, Outcome, Pair
from .settings import Settings

_PARTS = 3
# Where sizes vary, two runs of one leak keep different amounts.
_LEAST_RISE = 0.25


def kept_by_line(held: Held, ends: Sequence[float], sizes: Mapping[int, int]) -> dict[Origin, Rate]:
    """What each line holds more after each step. `ends` and `sizes` are by step."""
    kept: dict[Origin, Rate] = {}
    in_order = [sizes[step] for step in sorted(sizes)]
    for (_, src), curve in held.lines.items() if len(ends) > _PARTS else ():
        levels = [curve.at(end + ROUNDING_US) for end in ends] if len(curve) > 1 else []
        rate = _growth(list(map(operator.sub, levels[1:], levels)), in_order)
        if rate.erratic:  # A full file of the same program would show this.
            rate = Rate(max(rate.mean, final_leak(list(enumerate(levels)))), erratic=True)
        if rate.mean > 0:
            kept[Origin(src=src)] = rates.of_processes(
                [rate, kept.get(Origin(src=src), rates.ABSENT)], 1.0
            )
    return kept


def _growth(gains: list[float], sizes: list[int]) -> Rate:
    """It is steady if each part of the run gains, and little is ever given back. Otherwise it has
    the fastest part's, which is what a shorter run may show of a buffer that fills."""
    rises = sum(gain > 0 for gain in gains)
    # Each bucket's buffers come in a few lots, as its passes first need them.
    if rises < max(2, len(gains) / 2 if len(set(sizes)) > 2 else 0):
        return rates.ABSENT
    if rises < rates.STEADY_SHARE * len(gains) or sizes == sorted(sizes):
        # A new shape may get its own buffers, and a longer input takes more room, once.
        firsts = {size: step for step, size in reversed(list(enumerate(sizes)))}.values()
        for place in {step + lag for step in firsts for lag in (-1, 0)} & {*range(len(gains))}:
            gains[place] = min(gains[place], 0.0)
    cuts = [len(gains) * part // _PARTS for part in range(_PARTS + 1)]
    means = [sum(gains[start:end]) / (end - start) for start, end in zip(cuts, cuts[1:])]
    if min(means) > 0 and 2 * sum(gains) > sum(gain for gain in gains if gain > 0):
        # The first steps also make what is made once.
        mean = sum(gains[cuts[1] :]) / (len(gains) - cuts[1])
        return Rate(mean, mean)
    return Rate(max(means), erratic=True) if sum(gains) > 0 else rates.ABSENT


def compare_leaks(pair: Pair, settings: Settings) -> Outcome:
    """The total decides, since a line that leaks may have been edited."""
    before, after = pair.base.kept, pair.head.kept
    leaks = {site: rate.mean for site, rate in after.items() if not rate.erratic}
    rises = {site: leak - before.get(site, rates.ABSENT).mean for site, leak in leaks.items()}
    gone = sum(rate.mean for site, rate in before.items() if site not in after and not rate.erratic)
    rises = {site: rise for site, rise in rises.items() if rise > _LEAST_RISE * leaks[site]}
    # A base that is too short to show a leak cannot show that it had none.
    if min(pair.base.steps) <= _PARTS or sum(rises.values()) - gone <= settings.leak_tolerance:
        return Outcome()
    changes = []
    for site in sorted(rises, key=lambda site: -rises[site]):
        old, new = leaks[site] - rises[site], leaks[site]
        was = f", where the base keeps {units.size(old)}" if old else ""
        message = (
            f"a leak: arrays made{at(site.src)} are kept, {units.size(new)} more {pair.phase.per}"
            f"{was}"
        )
        changes.append(
            Change("leak", site.src or "arrays", site.src or None, old, new, "bytes", message)
        )
    first, *others = changes
    first.consequences = others
    return Outcome([first])
