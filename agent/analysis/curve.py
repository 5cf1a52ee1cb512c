"""A counter over time."""

from __future__ import annotations

import bisect
import itertools
import operator
from array import array
from typing import Iterable, Iterator

from .periods import Period


class Curve:
    """It holds each value until the next, and is 0 before the first."""

    def __init__(self, samples: Iterable[tuple[float, float]] = ()) -> None:
        self.times, self.values = array("d"), array("d")
        for time, value in samples:
            self.add(time, value)

    def __len__(self) -> int:
        return len(self.times)

    def add(self, time: float, value: float) -> None:
        self.times.append(time)
        self.values.append(value)

    def sort(self) -> None:
        if any(map(operator.gt, self.times, itertools.islice(self.times, 1, None))):
            ordered = Curve(sorted(zip(self.times, self.values), key=operator.itemgetter(0)))
            self.times, self.values = ordered.times, ordered.values

    def split(self, time: float) -> Curve:
        """Takes out what comes after that time, and returns it."""
        place, later = bisect.bisect_right(self.times, time), Curve()
        later.times, later.values = self.times[place:], self.values[place:]
        del self.times[place:], self.values[place:]
        return later

    def at(self, time: float) -> float:
        place = bisect.bisect_right(self.times, time)
        return self.values[place - 1] if place else 0.0

    def between(self, start: float, end: float) -> array[float]:
        """The values that it has at some moment of that time."""
        first = max(bisect.bisect_right(self.times, start) - 1, 0)
        return self.values[first : bisect.bisect_right(self.times, end)] or array("d", [0.0])

    def within(self, periods: Iterable[Period]) -> Curve:
        """With the level at which each period begins."""
        part = Curve()
        for start, end in periods:
            first, last = bisect.bisect_left(self.times, start), bisect.bisect_left(self.times, end)
            if first:
                part.add(start, self.values[first - 1])
            part.times += self.times[first:last]
            part.values += self.values[first:last]
        return part

    def pieces(self, start: float, end: float) -> Iterator[tuple[float, float, float]]:
        """(start, end, value) of each part of that time in which it is level."""
        first, last = bisect.bisect_right(self.times, start), bisect.bisect_left(self.times, end)
        cuts = [start, *self.times[first:last], end]
        return zip(cuts, cuts[1:], [self.at(start), *self.values[first:last]])

    def integral(self, periods: Iterable[Period]) -> float:
        pieces = (piece for period in periods for piece in self.pieces(*period))
        return sum((end - start) * value for start, end, value in pieces)
