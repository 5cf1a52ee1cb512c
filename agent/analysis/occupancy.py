"""When the engine had something running, in bounded memory."""

from __future__ import annotations

import collections

_FINEST_US = 8.0


class Occupancy:
    """Busy time in bins of equal width. The width doubles when there are over `limit` bins."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._width = _FINEST_US
        self._busy: dict[int, float] = collections.defaultdict(float)

    def add(self, intervals: list[tuple[float, float]]) -> None:
        """Takes (start, end) in any order. Time that workers share counts once."""
        if not intervals:
            return
        intervals.sort()
        covered_until = intervals[0][0]
        bin_end, in_bin, index = covered_until, 0.0, 0
        for start, end in intervals:
            if end <= covered_until:
                continue
            if start < covered_until:
                start = covered_until
            covered_until = end
            if end <= bin_end:
                in_bin += end - start
                continue
            if in_bin:
                self._busy[index] += in_bin
            index = self._spread(start, end)
            bin_end, in_bin = (index + 1) * self._width, 0.0
        if in_bin:
            self._busy[index] += in_bin

    def _spread(self, start: float, end: float) -> int:
        """Returns the bin in which the interval ends."""
        while len(self._busy) + (end - start) / self._width > self._limit:
            self._widen()
        width = self._width
        first, last = int(start // width), int(end // width)
        for index in range(first, last + 1):
            self._busy[index] += min(end, (index + 1) * width) - max(start, index * width)
        return last

    def _widen(self) -> None:
        narrow, self._busy = self._busy, collections.defaultdict(float)
        for index, busy in narrow.items():
            self._busy[index // 2] += min(busy, self._width)
        self._width *= 2

    def between(self, start: float, end: float) -> float:
        """Busy microseconds. A bin that is partly inside counts in proportion."""
        width = self._width
        first, last = int(start // width), int(end // width)
        indices = range(first, last + 1) if last - first < len(self._busy) else list(self._busy)
        total = 0.0
        for index in indices:
            overlap = min(end, (index + 1) * width) - max(start, index * width)
            if overlap > 0:
                total += min(self._busy.get(index, 0.0) / width, 1.0) * overlap
        return min(total, max(end - start, 0.0))

    def total(self) -> float:
        return sum(min(busy, self._width) for busy in self._busy.values())
