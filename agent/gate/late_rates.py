"""Carries the timeline's figures for one step on to the end of a full file."""

from __future__ import annotations

import collections
import math
from typing import Callable, Sequence

from msgspec.structs import replace

from ..analysis.run import Site
from .past_limit import LateWork
from .profile import Origin, Rate
from .rates import ABSENT

# Totals do not show whether spans came at once. So many of them, and in this share of the steps,
# are taken to recur.
_LEAST_SPANS, _LEAST_SHARE = 8, 0.02


class LateRates:
    """Of one phase's processes. `changed` gathers the lines whose work did not go on as before."""

    def __init__(self, lates: Sequence[LateWork], early_steps: float) -> None:
        self._lates, self._early = lates, early_steps
        self._late = sum(late.steps for late in lates) / len(lates)
        self._is_complete = all(late.is_complete for late in lates)
        # Where the timeline ends, and where the run does, each thread may be amid a step.
        self._edge_steps = 1 + max(late.threads for late in lates)
        self.changed: set[str] = set()

    def carried_on(
        self,
        table: dict[Origin, Rate],
        is_wanted: Callable[[Site], bool],
        key: Callable[[Site], Origin],
        amount: Callable[[Site], int],
    ) -> dict[Origin, Rate]:
        amounts: dict[Origin, float] = collections.defaultdict(float)
        largest: dict[Origin, int] = collections.defaultdict(int)
        for late in self._lates:
            for site, spans in late.spans.items():
                if spans.count and is_wanted(site) and (each := amount(site)):
                    amounts[key(site)] += spans.count * each / len(self._lates)
                    largest[key(site)] = max(largest[key(site)], each)
        return {
            site: self._whole(site, table.get(site, ABSENT), amounts[site], largest[site])
            for site in {**table, **amounts}
        }

    def _whole(self, site: Origin, rate: Rate, amount: float, one_span: float) -> Rate:
        steps, excess = self._early + self._late, amount - rate.mean * self._late
        edge = self._edge_steps * (rate.usual + rate.burst)
        if excess < 0 and not self._is_complete:
            return self.from_timeline(rate)
        mean, spread = rate.mean + excess / steps, edge / steps
        if abs(excess) <= edge + rate.noise * self._late:
            if not rate.burst or rate.per_size:
                return self.from_timeline(rate)
            noise = rate.noise * math.sqrt(self._early / steps)
            return replace(rate, mean=mean, noise=noise, spread=spread, levels=())
        self.changed.add(site.src)
        recurs = abs(excess) >= (one_span or rate.mean) * max(_LEAST_SPANS, _LEAST_SHARE * steps)
        burst = max(rate.burst, abs(excess) / (max(self._late, 1) if recurs else 1))
        noise = max(rate.noise, abs(excess) / steps / 4)
        return Rate(mean, rate.usual, burst, noise, spread, rate.erratic or recurs)

    def from_timeline(self, rate: Rate) -> Rate:
        """It is no surer for the steps that followed."""
        doubt = max(rate.noise, rate.burst / self._early)
        return replace(rate, spread=rate.spread + doubt, levels=())
