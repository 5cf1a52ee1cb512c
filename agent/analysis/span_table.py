"""Spans in 32 bytes each, so that a whole run fits in memory."""

from __future__ import annotations

import bisect
import collections
import itertools
import operator
import struct
from typing import Container, Iterable, Iterator, MutableSequence, Sequence, Tuple, TypeVar, cast

from .periods import Periods

# The start, the duration, a number whose meaning depends on the table, and the site's number.
ROW = struct.Struct("=ddii8x")
# The same row with its last field: the id of its stack. Steps and errors have none.
ROW_WITH_STACK = struct.Struct("=ddiiq")
Row = Tuple[float, float, int, int]
T = TypeVar("T")

_ROWS_SORTED_AT_ONCE = 32_768


class SpanTable:
    """A view of packed rows. Each column is a sequence, and none is a copy."""

    __slots__ = ("data", "durations", "extras", "sites", "stacks", "starts")

    def __init__(self, data: bytes | bytearray | memoryview = b"") -> None:
        self.data = memoryview(data)
        floats, integers = self.data.cast("d"), self.data.cast("i")
        self.starts = cast(Sequence[float], floats[0::4])
        self.durations = cast(MutableSequence[float], floats[1::4])
        self.extras = cast(MutableSequence[int], integers[4::8])
        self.sites: Sequence[int] = integers[5::8]
        self.stacks: Sequence[int] = self.data.cast("q")[3::4]

    def __len__(self) -> int:
        return len(self.starts)

    def rows(self, first: int = 0, last: int | None = None) -> Iterator[Row]:
        return ROW.iter_unpack(self.data[first * ROW.size : last and last * ROW.size])

    def rows_with_stacks(
        self, first: int = 0, last: int | None = None
    ) -> Iterator[tuple[float, float, int, int, int]]:
        return ROW_WITH_STACK.iter_unpack(self.data[first * ROW.size : last and last * ROW.size])

    def end(self, row: int) -> float:
        return self.starts[row] + self.durations[row]

    def ends(self) -> Iterator[float]:
        return map(operator.add, self.starts, self.durations)

    def position(self, time: float) -> int:
        """The number of rows that start before `time`."""
        return bisect.bisect_left(self.starts, time)

    def starting_in(self, start: float, end: float) -> slice:
        return slice(self.position(start), self.position(end))

    def rows_in(self, start: float, end: float) -> Iterator[Row]:
        """Those that start in that time."""
        return self.rows(self.position(start), self.position(end))

    def bounds(self, start: float, end: float) -> tuple[int, int]:
        """Of the rows that start in that time, and the one before, which may reach into it."""
        return max(self.position(start) - 1, 0), self.position(end)

    def within(self, periods: Periods) -> SpanTable:
        """The rows that start in them."""
        near = periods.between(self.starts[0], self.starts[-1] + 1) if self else ()
        slices = itertools.starmap(self.starting_in, near)
        parts = [self.data[rows.start * ROW.size : rows.stop * ROW.size] for rows in slices]
        return SpanTable(parts[0] if len(parts) == 1 else b"".join(parts))

    def durations_by_site(self, rows: slice) -> dict[int, list[float]]:
        found = collections.defaultdict(list)
        for number, duration in zip(self.sites[rows], self.durations[rows]):
            found[number].append(duration)
        return found

    def at_sites(self, numbers: Container[int], column: Iterable[T]) -> Iterator[T]:
        """`column` has a value for each row."""
        return itertools.compress(column, map(numbers.__contains__, self.sites))

    def where(self, chosen: Iterable[object]) -> bytearray:
        return self._gather(itertools.compress(itertools.count(), chosen))

    def _gather(self, rows: Iterable[int]) -> bytearray:
        gathered, data, size = bytearray(), self.data, ROW.size
        for row in rows:
            gathered += data[row * size : (row + 1) * size]
        return gathered

    def sort(self) -> None:
        """By start, a piece at a time, since a trace is nearly in that order already."""
        starts, done, piece = self.starts, 0, _ROWS_SORTED_AT_ONCE
        while done < len(starts):
            last = min(done + piece, len(starts))
            first = bisect.bisect_right(starts, min(starts[done:last]), 0, done)
            if any(map(operator.ge, starts[first:last], starts[first + 1 : last])):
                # Of two that start together, the later in the file encloses the other.
                order = sorted(range(last - 1, first - 1, -1), key=starts.__getitem__)
                self.data[first * ROW.size : last * ROW.size] = self._gather(order)
            # Where pieces reach far back, larger ones keep the whole sort at n log n.
            done, piece = last, max(_ROWS_SORTED_AT_ONCE, 4 * (done - first))
