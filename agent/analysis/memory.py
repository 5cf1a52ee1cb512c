"""Live bytes over time, the peak, and who held it."""

from __future__ import annotations

import bisect
import collections
from typing import Iterable

from msgspec import Struct

from ..trace.events import DeviceMemory
from .distribution import Distribution
from .results import MemoryUse, OwnerRow, ms
from .window import Selection

_BINS, _HELPERS_BINS = 600, 32
_FINEST_US = 250.0
_MAX_LAYERS_OF_OWNER = 5


class _Bin(Struct, gc=False):
    low: float
    high: float
    last_ts: float
    last: float

    def add(self, low: float, high: float, last_ts: float, last: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        if last_ts >= self.last_ts:
            self.last_ts, self.last = last_ts, last


class Curve:
    """One counter, in at most `limit` bins that keep their extremes. Samples come in any order."""

    def __init__(self, limit: int) -> None:
        self.peak = self.peak_ts = 0.0
        self.samples = Distribution()
        self._limit = limit
        self._width = _FINEST_US
        self._bins: dict[int, _Bin] = {}

    def add(self, ts: float, value: float) -> None:
        if (value, -ts) > (self.peak, -self.peak_ts):
            self.peak, self.peak_ts = value, ts
        self.samples.extend((value,))
        self._put(int(ts // self._width), _Bin(value, value, ts, value))
        while len(self._bins) > self._limit:
            narrow, self._bins = self._bins, {}
            self._width *= 2
            for index, content in narrow.items():
                self._put(index // 2, content)

    def _put(self, index: int, new: _Bin) -> None:
        known = self._bins.setdefault(index, new)
        if known is not new:
            known.add(new.low, new.high, new.last_ts, new.last)

    def points(self) -> list[tuple[float, int, int]]:
        """(ms, low, high); a flat point marks the level at which a quiet stretch stays."""
        points = []
        for index in sorted(self._bins):
            content = self._bins[index]
            points.append((ms(index * self._width), int(content.low), int(content.high)))
            if index + 1 not in self._bins:
                points.append((ms((index + 1) * self._width), int(content.last), int(content.last)))
        return points

    def floors(self, start: float, end: float, pieces: int) -> list[float]:
        """The lowest value in each of equal pieces of a time; empty unless each has a sample."""
        lows: dict[int, list[float]] = collections.defaultdict(list)
        for content in self._bins.values():
            if start <= content.last_ts < end:
                lows[int((content.last_ts - start) / (end - start) * pieces)].append(content.low)
        return [min(lows[piece]) for piece in sorted(lows)] if len(lows) == pieces else []


def curves_of(selection: Selection, run_start: float) -> dict[str, Curve]:
    """By device, on a clock that starts with the run."""
    process, curves = selection.process, {}
    for device, (times, values) in process.memory.items():
        samples: Iterable[tuple[float, float]] = zip(times, values)
        if not selection.is_whole:
            samples = _within(selection, sorted(samples))
        curve = Curve(_HELPERS_BINS if process.is_helper else _BINS)
        for time, value in samples:
            curve.add(time - run_start, value)
        if curve.samples.count:
            curves[device] = curve
    return curves


def _within(selection: Selection, samples: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """With the level at which each period begins, since a counter holds until it changes."""
    periods = [own for own in (selection.queued, selection.started) if own is not None]
    kept = [sample for sample in samples if selection.includes(sample[0], sample[0])]
    for start in (periods[0] & periods[-1]).starts:
        place = bisect.bisect_left(samples, (start,))
        kept += [(start, samples[place - 1][1])] if place else []
    return kept


def memory_of_process(
    selection: Selection, curves: dict[str, Curve], run_start: float
) -> dict[str, MemoryUse]:
    """The writer's peak is exact and has owners. The counter stands in where the tail is lost,
    and in a window without that peak."""
    recorded: dict[str, DeviceMemory] = {}
    for recording in selection.process.process.recordings.values():
        for device, memory in recording.memory.items():
            is_higher = device not in recorded or memory.peak_bytes > recorded[device].peak_bytes
            if is_higher and selection.includes(memory.peak_ts, memory.peak_ts):
                recorded[device] = memory
    uses = {}
    for device in sorted({*recorded, *curves}):
        curve = curves.get(device) or Curve(1)
        memory = recorded.get(device) or DeviceMemory(int(curve.peak), curve.peak_ts + run_start)
        typical = curve.samples.quantile(0.5)
        uses[device] = MemoryUse(
            selection.process.pid,
            peak_bytes=memory.peak_bytes,
            peak_at_ms=ms(memory.peak_ts - run_start),
            typical_bytes=None if typical is None else min(int(typical), memory.peak_bytes),
            at_peak=_owners_by_line(memory),
            curve=curve.points(),
        )
    return uses


def _owners_by_line(memory: DeviceMemory) -> list[OwnerRow]:
    rows: dict[str | None, OwnerRow] = {}
    for owner in sorted(memory.at_peak, key=lambda owner: -owner.bytes):
        row = rows.setdefault(owner.src, OwnerRow(owner.src, 0, []))
        row.bytes += owner.bytes
        if owner.layer and owner.layer not in row.layers and len(row.layers) < _MAX_LAYERS_OF_OWNER:
            row.layers.append(owner.layer)
    return sorted(rows.values(), key=lambda row: -row.bytes)
