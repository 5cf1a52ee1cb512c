"""Live bytes over time, the peak, and who held it."""

from __future__ import annotations

import bisect
import collections

from ..trace import kinds
from ..trace.events import DeviceMemory
from .curve import Curve
from .distribution import Distribution
from .library_lines import heaviest
from .results import MemoryUse, OwnerRow, ms
from .run import ProcessRun
from .stacks import Stack
from .window import Selection

HOST = "cpu/0"

_BINS, _HELPERS_BINS = 600, 32
_SAMPLES_AT_ONCE = 2048
_FINEST_US = 250.0
_MAX_LAYERS_OF_OWNER = 5


def peak_of(curve: Curve) -> DeviceMemory:
    highest = max(curve.values)
    return DeviceMemory(int(highest), curve.times[curve.values.index(highest)])


def _median(curve: Curve) -> float | None:
    distribution = Distribution()
    for first in range(0, len(curve), _SAMPLES_AT_ONCE):
        distribution.extend(curve.values[first : first + _SAMPLES_AT_ONCE])
    return distribution.quantile(0.5)


def _evenly(selection: Selection, curve: Curve) -> Curve:
    """Most samples of a full file are of its start, so its median goes by time."""
    periods = selection.periods().between(curve.times[0], selection.process.end)
    step = periods.total() / _BINS
    counts = ((start, max(round((end - start) / step), 1), end) for start, end in periods)
    times = (
        start + (end - start) * n / count for start, count, end in counts for n in range(count)
    )
    return Curve((time, curve.at(time)) for time in times) or curve


def _points(curve: Curve, origin: float, bins: int) -> list[tuple[float, int, int]]:
    """(ms, low, high) of each bin. A flat point marks the level of a quiet period."""
    times, points, first = curve.times, [], 0
    width = max((times[-1] - times[0]) / bins, _FINEST_US)
    while first < len(times):
        start = times[0] + (times[first] - times[0]) // width * width
        last = bisect.bisect_left(times, start + width, first + 1)
        values = curve.values[first:last]
        points.append((ms(start - origin), int(min(values)), int(max(values))))
        if last == len(times) or times[last] >= start + 2 * width:
            points.append((ms(start + width - origin), int(values[-1]), int(values[-1])))
        first = last
    return points


def within(selection: Selection, curve: Curve) -> Curve:
    return curve if selection.is_whole else curve.within(selection.periods())


def pool_of(process: ProcessRun, device: str) -> Curve:
    return process.counters[kinds.POOL] if device == HOST else process.pools.get(device, Curve())


def curves_of(selection: Selection) -> dict[str, Curve]:
    """By device."""
    curves = {device: within(selection, own) for device, own in selection.process.memory.items()}
    return {device: curve for device, curve in curves.items() if curve}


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
        memory = recorded.get(device) or peak_of(curves[device])
        pool = within(selection, pool_of(selection.process, device))
        reserved = max([*pool.values, memory.peak_reserved_bytes if selection.is_whole else 0])
        is_coarse = bool(selection.process.process.intervals)
        typical = _median(_evenly(selection, curve) if is_coarse else curve) if curve else None
        uses[device] = MemoryUse(
            selection.process.pid,
            peak_bytes=memory.peak_bytes,
            peak_at_ms=ms(memory.peak_ts - run_start),
            typical_bytes=None if typical is None else min(int(typical), memory.peak_bytes),
            at_peak=_owners_by_line(selection.process, memory),
            curve=_points(curve, run_start, bins) if curve else [],
            peak_reserved_bytes=int(reserved) if pool or reserved else None,
            reserved_curve=_points(pool, run_start, bins) if pool and device != HOST else [],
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
