"""Live bytes over time, the peak, and who held it."""

from __future__ import annotations

import bisect
import collections
from array import array
from typing import Sequence

from ..trace.events import DeviceMemory
from .distribution import Distribution
from .library_lines import heaviest
from .results import MemoryUse, OwnerRow, ms
from .run import ProcessRun
from .stacks import Stack
from .window import Selection

_BINS, _HELPERS_BINS = 600, 32
_SAMPLES_AT_ONCE = 2048
_FINEST_US = 250.0
_MAX_LAYERS_OF_OWNER = 5


class Curve:
    """One counter's samples, in order of time. It holds each value until the next."""

    def __init__(self, times: Sequence[float], values: Sequence[float]) -> None:
        self.times, self.values = times, values

    def peak(self) -> DeviceMemory:
        highest = max(self.values)
        return DeviceMemory(int(highest), self.times[self.values.index(highest)])

    def median(self) -> float | None:
        distribution = Distribution()
        for first in range(0, len(self.values), _SAMPLES_AT_ONCE):
            distribution.extend(self.values[first : first + _SAMPLES_AT_ONCE])
        return distribution.quantile(0.5)

    def points(self, origin: float, bins: int) -> list[tuple[float, int, int]]:
        """(ms, low, high) of each bin. A flat point marks the level of a quiet stretch."""
        times, points, first = self.times, [], 0
        width = max((times[-1] - times[0]) / bins, _FINEST_US)
        while first < len(times):
            start = times[0] + (times[first] - times[0]) // width * width
            last = bisect.bisect_left(times, start + width, first + 1)
            values = self.values[first:last]
            points.append((ms(start - origin), int(min(values)), int(max(values))))
            if last == len(times) or times[last] >= start + 2 * width:
                points.append((ms(start + width - origin), int(values[-1]), int(values[-1])))
            first = last
        return points

    def floors(self, start: float, end: float, pieces: int) -> list[float]:
        """The lowest value in each of equal pieces of a time; empty unless each has a sample."""
        cuts = (start + (end - start) * piece / pieces for piece in range(pieces + 1))
        rows = [bisect.bisect_left(self.times, cut) for cut in cuts]
        lows = [min(self.values[a:b]) for a, b in zip(rows, rows[1:]) if a < b]
        return lows if len(lows) == pieces else []


def curves_of(selection: Selection) -> dict[str, Curve]:
    """By device."""
    curves = {}
    for device, (times, values) in selection.process.memory.items():
        curve = Curve(times, values)
        curve = curve if selection.is_whole else _within(selection, curve)
        if curve.times:
            curves[device] = curve
    return curves


def _within(selection: Selection, whole: Curve) -> Curve:
    """With the level at which each period begins."""
    times, values = array("d"), array("d")
    for start, end in selection.periods():
        first, last = bisect.bisect_left(whole.times, start), bisect.bisect_left(whole.times, end)
        if first:
            times.append(start)
            values.append(whole.values[first - 1])
        times.extend(whole.times[first:last])
        values.extend(whole.values[first:last])
    return Curve(times, values)


def recorded_peaks(selection: Selection) -> dict[str, DeviceMemory]:
    """The writer's, by device, where they lie in the window."""
    recorded: dict[str, DeviceMemory] = {}
    for recording in selection.process.process.recordings.values():
        for device, memory in recording.memory.items():
            is_higher = device not in recorded or memory.peak_bytes > recorded[device].peak_bytes
            if is_higher and selection.includes(memory.peak_ts, memory.peak_ts):
                recorded[device] = memory
    return recorded


def memory_of_process(
    selection: Selection, curves: dict[str, Curve], run_start: float
) -> dict[str, MemoryUse]:
    """The writer's peak is exact and has owners. The counter stands in where the tail is lost,
    and in a window without that peak."""
    recorded = recorded_peaks(selection)
    uses, bins = {}, _HELPERS_BINS if selection.process.is_helper else _BINS
    for device in sorted({*recorded, *curves}):
        curve = curves.get(device)
        memory = recorded.get(device) or curves[device].peak()
        typical = curve.median() if curve else None
        uses[device] = MemoryUse(
            selection.process.pid,
            peak_bytes=memory.peak_bytes,
            peak_at_ms=ms(memory.peak_ts - run_start),
            typical_bytes=None if typical is None else min(int(typical), memory.peak_bytes),
            at_peak=_owners_by_line(selection.process, memory),
            curve=curve.points(run_start, bins) if curve else [],
        )
    return uses


def _owners_by_line(process: ProcessRun, memory: DeviceMemory) -> list[OwnerRow]:
    rows: dict[str | None, OwnerRow] = {}
    for owner in sorted(memory.at_peak, key=lambda owner: -owner.bytes):
        row = rows.setdefault(owner.src, OwnerRow(owner.src, 0, []))
        row.bytes += owner.bytes
        if owner.layer and owner.layer not in row.layers and len(row.layers) < _MAX_LAYERS_OF_OWNER:
            row.layers.append(owner.layer)
    stacks: dict[str | None, dict[Stack, float]] = collections.defaultdict(dict)
    for held in memory.stacks_at_peak:
        stack = process.stacks[held.stack]
        if stack and (user := process.attributions[stack].user):
            stacks[user.src][stack] = stacks[user.src].get(stack, 0) + held.bytes
    for src in rows.keys() & stacks:
        rows[src].stack, rows[src].library_line = heaviest(process.attributions, stacks[src])
    return sorted(rows.values(), key=lambda row: -row.bytes)
