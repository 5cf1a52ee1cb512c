"""Live bytes over time, the peak, and who held it."""

from __future__ import annotations

import collections

from msgspec import Struct

from ..trace.events import DeviceMemory, Process
from .distribution import Distribution
from .results import MemoryUse, OwnerRow, ms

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
        if value > self.peak:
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


def memory_of_process(process: Process, curves: dict[str, Curve]) -> dict[str, MemoryUse]:
    """The writer's peak is exact and has owners. The counter stands in where the tail is lost."""
    recorded: dict[str, DeviceMemory] = {}
    for recording in process.recordings.values():
        for device, memory in recording.memory.items():
            if device not in recorded or memory.peak_bytes > recorded[device].peak_bytes:
                recorded[device] = memory
    uses = {}
    for device in sorted({*recorded, *curves}):
        curve = curves.get(device) or Curve(1)
        memory = recorded.get(device) or DeviceMemory(int(curve.peak), curve.peak_ts)
        typical = curve.samples.quantile(0.5)
        uses[device] = MemoryUse(
            process.pid,
            peak_bytes=memory.peak_bytes,
            peak_at_ms=ms(memory.peak_ts),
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
