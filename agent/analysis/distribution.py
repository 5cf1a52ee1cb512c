"""Quantiles of a stream, in bounded memory."""

from __future__ import annotations

import bisect
import itertools
import math
from array import array
from typing import Callable, Iterable, Sequence

EXACT_UP_TO = 256
RELATIVE_ERROR = 0.01

_RATIO = (1 + RELATIVE_ERROR) / (1 - RELATIVE_ERROR)
_LOG_RATIO = math.log(_RATIO)
_SMALLEST = 1e-6


def quantiles(values: Iterable[float], *fractions: float) -> list[float]:
    """Exact ones, of at least one value."""
    ordered = sorted(values)
    return [_interpolate(ordered.__getitem__, len(ordered), fraction) for fraction in fractions]


def quantiles_of_bins(bins: Iterable[tuple[float, int]], *fractions: float) -> list[float]:
    """Each bin is a value and how often it occurs. There is at least one value."""
    values, counts = zip(*sorted(bins))
    ranks = list(itertools.accumulate(counts))

    def ranked(rank: int) -> float:
        return float(values[bisect.bisect_right(ranks, rank)])

    return [_interpolate(ranked, ranks[-1], fraction) for fraction in fractions]


def _interpolate(ranked: Callable[[int], float], count: int, fraction: float) -> float:
    position = fraction * (count - 1)
    low, high = ranked(math.floor(position)), ranked(math.ceil(position))
    return low + (high - low) * (position % 1)


class Distribution:
    """Exact for up to EXACT_UP_TO values; within RELATIVE_ERROR of a true quantile after that.

    Past that count, values are only counted, in buckets whose bounds grow by a fixed ratio.
    """

    __slots__ = ("_buckets", "_values", "count")

    def __init__(self) -> None:
        self.count = 0
        self._values = array("d")
        self._buckets: dict[int, int] = {}

    def extend(self, values: Sequence[float]) -> None:
        self.count += len(values)
        if len(self._values) + len(values) > EXACT_UP_TO:
            self._move_to_buckets(values)
        else:
            self._values.extend(values)

    def quantile(self, fraction: float) -> float | None:
        return _interpolate(self._ranked, self.count, fraction) if self.count else None

    def _ranked(self, rank: int) -> float:
        if not self._buckets:
            return sorted(self._values)[rank]
        self._move_to_buckets()
        for bucket in sorted(self._buckets):
            rank -= self._buckets[bucket]
            if rank < 0:
                break
        middle = _RATIO**bucket * (1 - RELATIVE_ERROR)
        return middle if middle > _SMALLEST * _RATIO else 0.0

    def _move_to_buckets(self, more: Sequence[float] = ()) -> None:
        values, start = sorted([*self._values, *more]), 0
        while start < len(values):
            bucket = math.ceil(math.log(max(values[start], _SMALLEST)) / _LOG_RATIO)
            end = bisect.bisect_right(values, _RATIO**bucket, start + 1)
            self._buckets[bucket] = self._buckets.get(bucket, 0) + end - start
            start = end
        self._values = array("d")
