"""Places values along one side of a chart, in percent, so that it fits any screen."""

from __future__ import annotations

import math
from typing import Callable, NamedTuple


class Tick(NamedTuple):
    position: float
    label: str


class Axis(NamedTuple):
    """Maps values from `low` to `high` on to 0 to 100, from the left or from the bottom."""

    low: float
    high: float

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / ((self.high - self.low) or 1.0), 2)

    def ticks(self, label: Callable[[float], str], least_gap: float = 1e-6) -> list[Tick]:
        """Few enough for their labels to fit a phone."""
        rough = max((self.high - self.low) / 4.5, least_gap)
        power = 10 ** math.floor(math.log10(rough))
        gap = next((m * power for m in (1, 2, 5) if m * power >= rough), 10 * power)
        numbers = range(math.ceil(self.low / gap), math.floor(self.high / gap) + 1)
        return [Tick(self.place(number * gap), label(number * gap)) for number in numbers]


def time_label(ms: float) -> str:
    return f"{ms / 1000:.8g} s" if ms >= 1000 else f"{ms:g} ms"
