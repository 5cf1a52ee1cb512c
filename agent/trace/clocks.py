"""Puts the traces of several hosts on one clock."""

from __future__ import annotations

import statistics
from typing import NamedTuple

from ..units import duration
from .events import Header, Span
from .kinds import completes_on_all_ranks_together

METHODS = ("auto", "wall", "communication", "start")

MIN_ANCHORS = 3
MAX_ANCHORS = 1000
# `auto` trusts an estimate whose steps agree this well, and applies it if it stands out of that.
MAX_SCATTER_US = 10_000.0
MIN_SKEW_US = 1000.0


class Anchors:
    """When each step's communication completed. In synchronous training all ranks share it."""

    def __init__(self) -> None:
        self.ends: dict[int, float] = {}
        self._pid: int | None = None

    def add(self, spans: list[Span]) -> None:
        for span in spans:
            if not span.args.is_async or not completes_on_all_ranks_together(span.name):
                continue
            self._pid = span.pid if self._pid is None else self._pid
            step = span.args.step
            if span.pid == self._pid and (step in self.ends or len(self.ends) < MAX_ANCHORS):
                self.ends[step] = span.ts + span.dur


class Clock(NamedTuple):
    header: Header
    anchors: Anchors


class Alignment(NamedTuple):
    """Add `shift_us` to a file's times. `how` is for the user."""

    shift_us: float
    how: str


def align(clocks: list[Clock], method: str) -> tuple[int | None, list[Alignment]]:
    """The wall-clock time of the joined trace's 0, and each file's place after it."""
    reference = next((clock for clock in clocks if clock.anchors.ends), None)
    reference = reference or next((c for c in clocks if c.header.origin_unix_ns), clocks[0])
    origin = reference.header.origin_unix_ns
    corrections: dict[str, tuple[float, str]] = {}
    if method in ("auto", "communication"):
        for clock in clocks:
            correction = _correction(reference, clock, forced=method == "communication")
            if correction:
                corrections.setdefault(clock.header.host, correction)
    alignments = []
    for clock in clocks:
        if method == "start":
            alignments.append(Alignment(0.0, "by its start"))
        elif clock is reference:
            alignments.append(Alignment(0.0, "the reference, by its wall clock"))
        else:
            own = _correction(reference, clock, True) if method == "communication" else None
            correction = own or corrections.get(clock.header.host)
            alignments.append(_place(reference.header, clock.header, correction))
    earliest = min(alignment.shift_us for alignment in alignments)
    shifted = [Alignment(round(a.shift_us - earliest, 3), a.how) for a in alignments]
    return None if origin is None else origin + round(earliest * 1000), shifted


def _wall_shift(reference: Header, header: Header) -> float | None:
    if reference.origin_unix_ns is None or header.origin_unix_ns is None:
        return None
    return (header.origin_unix_ns - reference.origin_unix_ns) / 1000


def _place(reference: Header, header: Header, correction: tuple[float, str] | None) -> Alignment:
    shift = _wall_shift(reference, header)
    if correction:
        return Alignment((shift or 0.0) + correction[0], correction[1])
    if shift is None:
        return Alignment(0.0, "by its start, for want of a wall-clock time")
    if header.host == reference.host:
        return Alignment(shift, "by the wall clock of the same host")
    return Alignment(shift, "by its wall clock, which is as exact as the hosts' time service")


def _correction(reference: Clock, clock: Clock, forced: bool) -> tuple[float, str] | None:
    """What to add to the host's wall clock, so that communication completes together."""
    steps = reference.anchors.ends.keys() & clock.anchors.ends.keys()
    if clock is reference or len(steps) < (1 if forced else MIN_ANCHORS):
        return None
    wall_shift = _wall_shift(reference.header, clock.header) or 0.0
    errors = [reference.anchors.ends[s] - clock.anchors.ends[s] - wall_shift for s in steps]
    skew = statistics.median(errors)
    scatter = statistics.median(abs(error - skew) for error in errors)
    trusted = (
        clock.header.host != reference.header.host
        and clock.header.job == reference.header.job
        and scatter < MAX_SCATTER_US
        and abs(skew) > MIN_SKEW_US + 3 * scatter
    )
    if not (forced or trusted):
        return None
    return skew, (
        f"by the ends of communication in {len(steps):,} steps, which put its wall clock "
        f"{duration(abs(skew) / 1000)} {'behind' if skew > 0 else 'ahead'} "
        f"(give or take {duration(scatter / 1000)})"
    )
