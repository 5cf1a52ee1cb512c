"""Counts for one step, and when two of them really differ."""

from __future__ import annotations

import collections
import math
import statistics
from typing import Mapping, NamedTuple, Sequence

from msgspec.structs import replace

from .profile import Rate

ABSENT = Rate()
ROUNDING = 1e-5

STEADY_SHARE = 0.75

_STANDARD_ERRORS = 4
# MXNet makes its workspaces during the first few steps.
_STEPS_TO_SETTLE = 8
_EXACT = 1e-9
# A line that leaves more than this share of the range unexplained is of no use.
_LEAST_FIT = 0.25
_MAX_LEVELS = 64


class Lengths(NamedTuple):
    """The measured steps of each run of the two sides."""

    base: Sequence[int]
    head: Sequence[int]

    @property
    def are_equal(self) -> bool:
        return len({*self.base, *self.head}) == 1


def of_steps(counts: Sequence[int], steps: int) -> Rate:
    """`counts` may leave out the steps that have none."""
    zeros = steps - len(counts)
    ordered = sorted(counts)
    mean = sum(ordered) / steps
    middle = (steps - 1) // 2 - zeros
    burst = ordered[-1] - (0 if zeros else ordered[0])
    squares = sum((count - mean) ** 2 for count in ordered) + zeros * mean**2
    error = math.sqrt(squares / (steps - 1) / steps) if burst else 0.0
    usual = ordered[middle] if middle >= 0 else 0
    is_erratic = (ordered.count(usual) if usual else zeros) < STEADY_SHARE * steps
    return Rate(mean, usual, burst, min(_STANDARD_ERRORS * error, burst), erratic=is_erratic)


def with_pattern(rate: Rate, counts: Mapping[int, float], sizes: Mapping[int, int]) -> Rate:
    """Adds what explains how it varies. Both are by step."""
    if not rate.burst:
        return rate
    if sizes:
        size = statistics.fmean(sizes.values())
        points = [(own - size, counts.get(step, 0) - rate.mean) for step, own in sizes.items()]
        slope = sum(x * y for x, y in points) / sum(x * x for x, _ in points)
        residual = max(abs(y - slope * x) for x, y in points)
        residual *= residual > _EXACT * rate.mean
        if residual < _LEAST_FIT * rate.burst:
            fixed = rate.mean - slope * size
            fixed *= abs(fixed) > _EXACT * rate.mean
            rate = replace(rate, fixed=fixed, per_size=slope, residual=residual)
        if rate.per_size and not residual:
            return rate
    levels = sorted(collections.Counter(map(int, counts.values())).items())
    return replace(rate, levels=tuple(levels)) if 2 < len(levels) <= _MAX_LEVELS else rate


def of_sizes(fixed: float, per_size: float, size: Rate) -> Rate:
    """Of a count that follows the size exactly."""
    mean, usual = (max(fixed + per_size * own, 0.0) for own in (size.mean, size.usual))
    burst, noise, spread = (abs(per_size) * own for own in (size.burst, size.noise, size.spread))
    return Rate(mean, usual, burst, noise, spread, size.erratic, fixed, per_size)


def of_processes(rates: Sequence[Rate], weight: float) -> Rate:
    if len(rates) == weight == 1:
        return rates[0]
    return Rate(
        weight * sum(rate.mean for rate in rates),
        weight * sum(rate.usual for rate in rates),
        weight * sum(rate.burst for rate in rates),
        weight * sum(rate.noise for rate in rates),
        erratic=any(rate.erratic for rate in rates),
    )


def of_runs(rates: Sequence[Rate], runs: Sequence[int]) -> Rate:
    """Each of `rates` stands for the number of runs that `runs` gives."""
    mean = sum(rate.mean * count for rate, count in zip(rates, runs)) / sum(runs)
    spread = max(abs(rate.mean - mean) + rate.spread for rate in rates)
    combined = Rate(
        mean if spread > ROUNDING else rates[0].mean,
        statistics.median_low(rate.usual for rate in rates),
        max(rate.burst for rate in rates),
        max(rate.noise for rate in rates),
        spread if spread > ROUNDING else 0.0,
        any(rate.erratic or rate.usual != rates[0].usual for rate in rates),
        levels=rates[0].levels,
    )
    best = min(rates, key=lambda rate: rate.residual)
    worst = max(rate.residual for rate in rates)
    # An exact line through two sizes is luck, unless the other runs have it too.
    if all(rate.per_size for rate in rates) and (worst == 0 or best.residual):
        return replace(combined, fixed=best.fixed, per_size=best.per_size, residual=2 * worst)
    return combined


def certain_change(base: Rate, head: Rate, lengths: Lengths) -> float:
    """The change of the mean, or 0 where the runs' lengths or chance could explain it."""
    change = head.mean - base.mean
    if abs(change) > slack(base, head, lengths) + ROUNDING:
        return change
    # A few unusual steps must not hide a change to all the others.
    is_settled = min(*lengths.base, *lengths.head) >= _STEPS_TO_SETTLE
    return head.usual - base.usual if is_settled and not (base.erratic or head.erratic) else 0.0


def slack(base: Rate, head: Rate, lengths: Lengths) -> float:
    slack = base.spread + head.spread
    if max(*lengths.base, *lengths.head) == 1:
        slack *= _STANDARD_ERRORS  # Without steps, a few runs are all that shows the chance.
    if not slack and lengths.are_equal and min(map(len, lengths)) > 1:
        return 0.0  # Runs that repeat exactly are not random.
    base_steps, head_steps = min(lengths.base), min(lengths.head)
    for rate, steps, other, other_steps in (
        (base, base_steps, head, head_steps),
        (head, head_steps, base, base_steps),
    ):
        # Periodic work: where a run stops decides whether it has one burst more or less.
        edge = rate.burst / steps
        if other.burst:
            slack += max(edge, rate.noise)
        else:
            # The other run may be too short to have seen any burst.
            slack += edge + (rate.burst / other_steps if other_steps < steps else 0.0)
    return slack
