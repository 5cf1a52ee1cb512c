"""A strip that shows when each phase ran."""

from __future__ import annotations

from typing import NamedTuple

from ..analysis.results import PhaseRow
from .axis import Axis, Tick, time_label

_MAX_PIECES = 2000


class Segment(NamedTuple):
    """`phase` is its place among the summary's phases."""

    phase: int
    left: float
    width: float


class PhaseStrip(NamedTuple):
    pieces: list[Segment]
    x_ticks: list[Tick]


def phase_strip(phases: list[PhaseRow]) -> PhaseStrip:
    periods = [(*period, place) for place, p in enumerate(phases) for period in p.periods_ms]
    x = Axis(min((p[0] for p in periods), default=0), max((p[1] for p in periods), default=0))
    # The longest come first, so that a loop on another thread does not cover a shorter one.
    periods.sort(key=lambda period: period[0] - period[1])
    pieces = [
        Segment(place, x.place(start), round(x.place(end) - x.place(start), 2))
        for start, end, place in periods[:_MAX_PIECES]
    ]
    return PhaseStrip(pieces, x.ticks(time_label, least_gap=1e-3))
