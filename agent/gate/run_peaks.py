"""The peaks of one run. Each is that of the process which needed most of its device."""

from __future__ import annotations

import itertools
from typing import Iterable, Iterator

from ..analysis.memory import curves_of, memory_of_process
from ..analysis.run import ROUNDING_US, ProcessRun
from ..analysis.span_table import SpanTable
from ..analysis.window import Selection
from ..trace.events import Interval, Owner
from .profile import Origin, Peak
from .results import sums


def _highest(found: Iterable[tuple[str, Peak]]) -> dict[str, Peak]:
    return dict(sorted((row for row in found if row[1].lowest > 0), key=lambda row: row[1].lowest))


def observed_peaks(selections: Iterable[Selection], run_start: float) -> dict[str, Peak]:
    return _highest(row for selection in selections for row in _observed(selection, run_start))


def _observed(selection: Selection, run_start: float) -> Iterator[tuple[str, Peak]]:
    uses = memory_of_process(selection, {}, run_start) if selection.is_whole else {}
    uses = uses or memory_of_process(selection, curves_of(selection), run_start)
    for device, use in uses.items():
        # Only the run's own peak has owners, and it may be in one side's window alone.
        known = use.at_peak if selection.is_whole else []
        owners = {Origin(src=owner.src or ""): owner.bytes for owner in known}
        yield device, Peak(use.peak_bytes, use.peak_bytes, owners)


def held_peaks(selections: Iterable[Selection]) -> dict[str, Peak]:
    """Nothing where the trace has no such record, or the window has no steps."""
    return _highest(
        row
        for selection in selections
        if _has_order(selection.process)
        for row in (_held(selection) if selection.is_whole else _held_in_steps(selection))
    )


def peaks_of_tests(processes: Iterable[ProcessRun]) -> dict[str, Peak]:
    return {
        test: Peak(own.peak_bytes, own.peak_bytes, _by_line(own.lines))
        for process in filter(_has_order, processes)
        for test, own in process.held.test_peaks.items()
    }


def _has_order(process: ProcessRun) -> bool:
    """Only the tap knows when an operator was queued. The pooled engine puts each free at the end
    of its queue, so it may come too late to be sorted in."""
    info = process.process.info
    return info.engine == "tap" and info.settings.get("MXNET_ENGINE_TYPE") != "ThreadedEngine"


def _by_line(owners: Iterable[Owner]) -> dict[Origin, int]:
    sizes = sums((Origin(src=owner.src or ""), owner.bytes) for owner in owners)
    return {site: int(size) for site, size in sizes.items()}


def _held(selection: Selection) -> Iterator[tuple[str, Peak]]:
    for recording in selection.process.process.recordings.values():
        for device, memory in recording.memory.items():
            owners = _by_line(memory.held_at_peak or ())
            yield device, Peak(sum(owners.values()), sum(owners.values()), owners)


def _held_in_steps(selection: Selection) -> Iterator[tuple[str, Peak]]:
    """A step counts if the one before it ended in the same period of the window."""
    process, periods = selection.process, selection.periods()
    ends = sorted(itertools.chain(*(SpanTable(own).starts for own in process.steps.values())))
    whole = [
        end
        for start, end in zip(ends, ends[1:])
        if list(periods.between(start, end)) == [(start, end)]
    ]
    for device, curve in process.held.peaks.items() if whole else ():
        peak = int(max(curve.at(end + ROUNDING_US) for end in whole))
        yield device, Peak(peak, peak)


def with_late_peaks(held: dict[str, Peak], intervals: Iterable[Interval]) -> dict[str, Peak]:
    later = (
        (device, Peak(own.peak_bytes, own.peak_bytes))
        for interval in intervals
        for device, own in interval.held.items()
    )
    return _highest([*held.items(), *later])
