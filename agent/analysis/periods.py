"""A set of moments, as sorted periods that do not overlap."""

from __future__ import annotations

import bisect
import itertools
import operator
from array import array
from typing import Iterable, Iterator, Tuple

Period = Tuple[float, float]


class Periods:
    __slots__ = ("ends", "starts")

    def __init__(self, by_start: Iterable[Period] = ()) -> None:
        starts, ends = self.starts, self.ends = array("d"), array("d")
        covered_until = float("-inf")
        for start, end in by_start:
            if end <= covered_until or end <= start:
                continue
            if start > covered_until or not ends:
                starts.append(start)
                ends.append(end)
            else:
                ends[-1] = end
            covered_until = end

    def __iter__(self) -> Iterator[Period]:
        return zip(self.starts, self.ends)

    def __len__(self) -> int:
        return len(self.starts)

    def __contains__(self, time: float) -> bool:
        place = bisect.bisect_right(self.starts, time)
        return place > 0 and time < self.ends[place - 1]

    def start_around(self, time: float) -> float:
        """Of the period in which that moment lies, or else the moment itself."""
        return self.starts[bisect.bisect_right(self.starts, time) - 1] if time in self else time

    def extent(self) -> Period:
        return (self.starts[0], self.ends[-1]) if self else (0.0, 0.0)

    def total(self) -> float:
        return float(sum(map(operator.sub, self.ends, self.starts)))

    def between(self, start: float, end: float) -> Periods:
        part = Periods()
        first, last = bisect.bisect_right(self.ends, start), bisect.bisect_left(self.starts, end)
        if first < last and start < end:
            part.starts, part.ends = self.starts[first:last], self.ends[first:last]
            part.starts[0], part.ends[-1] = max(part.starts[0], start), min(part.ends[-1], end)
        return part

    def time_within(self, others: Iterable[Period]) -> float:
        return sum(self.between(start, end).total() for start, end in others)

    def __and__(self, other: Periods) -> Periods:
        return Periods(piece for start, end in self for piece in other.between(start, end))

    def __or__(self, other: Periods) -> Periods:
        return union(self, other) if self and other else self or other

    def __sub__(self, other: Periods) -> Periods:
        return Periods(piece for start, end in self for piece in other._gaps(start, end))

    def _gaps(self, start: float, end: float) -> Iterator[Period]:
        inside = self.between(start, end)
        return zip([start, *inside.ends], [*inside.starts, end])


def union(*periods: Iterable[Period]) -> Periods:
    return Periods(sorted(itertools.chain(*periods)))
