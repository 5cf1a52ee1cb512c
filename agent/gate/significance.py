"""Student's t-test for a few runs a side. The standard library has no t distribution."""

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


class Estimate(NamedTuple):
    """The difference of two means, and the variance of one run."""

    difference: float
    variance: float
    freedom: int
    base_runs: int
    head_runs: int

    @property
    def error(self) -> float:
        variance = max(self.variance, _LEAST_VARIANCE)
        return math.sqrt(variance * (1 / self.base_runs + 1 / self.head_runs))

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
        prior = self.freedom - (self.base_runs + self.head_runs - 2)
        for runs in range(min(self.base_runs, self.head_runs) + 1, MAX_RUNS):
            more = self._replace(freedom=2 * runs - 2 + prior, base_runs=runs, head_runs=runs)
            if more.p_value <= level:
                return runs
        return MAX_RUNS


def estimate(base: Sequence[float], head: Sequence[float]) -> Estimate:
    base_mean, head_mean = statistics.fmean(base), statistics.fmean(head)
    squares = sum((x - base_mean) ** 2 for x in base) + sum((x - head_mean) ** 2 for x in head)
    freedom = len(base) + len(head) - 2
    return Estimate(head_mean - base_mean, squares / freedom, freedom, len(base), len(head))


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
