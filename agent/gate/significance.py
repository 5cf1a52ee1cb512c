"""A t-test for a few runs a side, with the machine's slowness in each run as a covariate."""

from __future__ import annotations

import math
import statistics
from typing import NamedTuple, Sequence

# The chance of any false alarm that a comparison may take, shared among all of its tests.
FALSE_ALARM_RATE = 0.01
MAX_RUNS = 100

# Three runs can agree by luck. So each test's variance leans on the usual variance of all tests,
# as if that came from this many more degrees of freedom, and is never taken to be below 1%.
_PRIOR_FREEDOM = 4
_LEAST_VARIANCE = 0.01**2
# Operators feel a slow machine unequally: one may lose twice as much as another. This is the
# standard deviation of that response, as a share of the expected one.
_RESPONSE_DOUBT = 0.5


class Drift(NamedTuple):
    """The machine's log slowness: the head's less the base's, and its squares within the sides.

    `response` is by how much a log time rises with it; `doubt` is that response's prior variance.
    """

    between: float = 0.0
    within: float = 0.0
    response: float = 0.0
    doubt: float = 1.0


class Estimate(NamedTuple):
    """The difference of two means net of drift, and the variance of one run."""

    difference: float
    variance: float
    freedom: int
    base_runs: int
    head_runs: int
    drift: Drift

    @property
    def error(self) -> float:
        variance, drift = max(self.variance, _LEAST_VARIANCE), self.drift
        of_response = 1 / (drift.within / variance + 1 / drift.doubt)
        of_means = variance * (1 / self.base_runs + 1 / self.head_runs)
        return math.sqrt(of_means + of_response * drift.between**2)

    @property
    def p_value(self) -> float:
        """One-sided: the chance of so large a rise without any change."""
        return upper_tail(self.difference / self.error, self.freedom)

    def leaning_on(self, usual_variance: float) -> Estimate:
        freedom = self.freedom + _PRIOR_FREEDOM
        variance = (self.freedom * self.variance + _PRIOR_FREEDOM * usual_variance) / freedom
        return self._replace(variance=variance, freedom=freedom)

    def least_difference(self, level: float) -> float:
        """The smallest difference that is significant at `level`."""
        low, high = 0.0, 1e4
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if upper_tail(middle, self.freedom) > level else (low, middle)
            )
        return high * self.error

    def runs_needed(self, level: float) -> int:
        """How many runs a side would make this difference significant, up to MAX_RUNS."""
        had = self.base_runs + self.head_runs
        for runs in range(min(self.base_runs, self.head_runs) + 1, MAX_RUNS):
            more = self._replace(
                freedom=max(self.freedom + 2 * runs - had, 1),
                base_runs=runs,
                head_runs=runs,
                drift=self.drift._replace(within=self.drift.within * 2 * runs / had),
            )
            if more.p_value <= level:
                return runs
        return MAX_RUNS


def estimate(
    logs: Sequence[float], slowness: Sequence[float], split: int, expected_response: float
) -> Estimate:
    """Both sequences have the base's runs up to `split`, and then the head's.

    The response to the machine's slowness is fitted within the sides, and leans on
    `expected_response` as far as the runs leave it open.
    """
    (rise, ys), (between, xs) = _centred(logs, split), _centred(slowness, split)
    within, product = sum(x * x for x in xs), sum(x * y for x, y in zip(xs, ys))
    doubt = max(_RESPONSE_DOUBT * expected_response, 1e-6) ** 2

    def squares(response: float) -> float:
        return sum((y - response * x) ** 2 for x, y in zip(xs, ys))

    freedom = len(logs) - 2
    noise = max(squares(product / within if within else 0.0) / (freedom - 1), _LEAST_VARIANCE)
    weight = noise / doubt
    response = (product + weight * expected_response) / (within + weight)
    fitted = within / (within + weight)
    return Estimate(
        rise - response * between,
        squares(response) / (freedom - fitted),
        round(freedom - fitted),
        split,
        len(logs) - split,
        Drift(between, within, response, doubt),
    )


def _centred(values: Sequence[float], split: int) -> tuple[float, list[float]]:
    """The head's mean less the base's, and each value less the mean of its side."""
    base, head = statistics.fmean(values[:split]), statistics.fmean(values[split:])
    return head - base, [value - (base if i < split else head) for i, value in enumerate(values)]


def upper_tail(t: float, freedom: int) -> float:
    """P(T > t), from the finite series that holds for whole degrees of freedom."""
    angle = math.atan(t / math.sqrt(freedom))
    cosine, is_odd = math.cos(angle), freedom % 2
    term, total = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        total += term
        term *= cosine**2 * (power + 1) / (power + 2)
    total *= math.sin(angle)
    central = 2 / math.pi * (angle + total) if is_odd else total
    return min(max((1 - central) / 2, 0.0), 1.0)
