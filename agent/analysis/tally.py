"""Counts and sums by key, in tables that cannot grow without bound."""

from __future__ import annotations

from typing import Callable, Dict, Hashable, TypeVar

from msgspec import Struct

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

MAX_ROWS = 20_000
OTHERS = "(others)"


class Tally(Struct, eq=False, gc=False):
    count: int = 0
    us: float = 0.0

    def add(self, count: int, us: float) -> None:
        self.count += count
        self.us += us


class Table(Dict[K, V]):
    """Makes a row for each new key. Once it is full, new keys share the row `overflow`."""

    def __init__(self, new_row: Callable[[], V], overflow: K, limit: int = MAX_ROWS) -> None:
        super().__init__()
        self._new_row, self._overflow, self._limit = new_row, overflow, limit

    def __missing__(self, key: K) -> V:
        if len(self) >= self._limit and key != self._overflow:
            return self[self._overflow]
        row = self[key] = self._new_row()
        return row


def largest_first(table: dict[K, Tally]) -> list[tuple[K, Tally]]:
    return sorted(table.items(), key=lambda item: -item[1].us)
