"""Each process on its own, and which rank holds up the others."""

from __future__ import annotations

import statistics

from ..trace.events import Counter, Process
from ..units import duration
from .breakdown import DOMINANT, verdict
from .custom_ops import CustomOps
from .memory import Curve
from .results import MemoryUse, ProcessRow, ms
from .tally import OTHERS, Table, Tally
from .timeline import Timeline, Timing

STRAGGLER_RATIO = 1.25
STRAGGLER_MIN_MS = 1.0

_MAX_DEVICES = 256
_HELPER_ROLES = ("DataLoader worker", "server", "scheduler")


class ProcessAnalysis:
    """A `detailed` process gets finer time bins. Not all can, as a job may have thousands."""

    def __init__(self, pid: int, detailed: bool) -> None:
        self.timeline = Timeline(pid, resolution=8192 if detailed else 128)
        self.operators = Tally()
        self.custom_ops = CustomOps()
        self.curves: Table[str, Curve] = Table(
            lambda: Curve(600 if detailed else 32), OTHERS, _MAX_DEVICES
        )
        self._peak_rss: float | None = None

    def add_counter(self, counter: Counter) -> None:
        if counter.cat == "Device Storage":
            device = counter.name.replace("Memory: ", "", 1)
            self.curves[device].add(counter.ts, counter.args.bytes)
        elif counter.cat == "process" and counter.name == "RSS":
            self._peak_rss = max(self._peak_rss or 0.0, counter.args.bytes)

    def row(self, process: Process, timing: Timing, memory: dict[str, MemoryUse]) -> ProcessRow:
        return ProcessRow(
            process.pid,
            role=process.info.role,
            rank=process.info.rank,
            host=process.info.host,
            ended=process.last_recording.ended,
            status=process.last_recording.status,
            operators=self.operators.count,
            operator_ms=ms(self.operators.us),
            steps=timing.steps.count,
            median_step_ms=timing.steps.median_ms,
            breakdown=timing.breakdown,
            verdict=judge(timing)[0],
            peak_bytes=max((use.peak_bytes for use in memory.values()), default=None),
            peak_rss_bytes=None if self._peak_rss is None else int(self._peak_rss),
        )


def judge(timing: Timing) -> tuple[str, str]:
    time = timing.breakdown
    busy = time.share(time.engine_busy_ms)
    if timing.saw_python or busy >= DOMINANT:
        return verdict(time)
    return "mixed", (
        f"Operators ran {busy:.0%} of the time; this trace does not show what Python did."
    )


def main_process(rows: list[ProcessRow], timings: dict[int, Timing]) -> ProcessRow:
    """The one that trains, with the lowest rank; or else the one that did most."""

    def importance(row: ProcessRow) -> tuple[bool, bool, bool, int, float]:
        steps = timings[row.pid].steps
        return (
            row.role not in _HELPER_ROLES and row.breakdown.wall_ms > 0,
            steps.kind == "train",
            steps.measured > 0,
            -(row.rank or 0),
            row.breakdown.wall_ms - row.breakdown.python_ms,
        )

    return max(rows, key=importance)


def mark_stragglers(rows: list[ProcessRow], timings: dict[int, Timing]) -> list[str]:
    """Synchronous ranks all have the same step time, so compare it without communication."""
    own_ms = {
        row.pid: (row.breakdown.wall_ms - row.breakdown.communication_ms) / measured
        for row in rows
        if row.rank is not None
        and row.role not in _HELPER_ROLES
        and (measured := timings[row.pid].steps.measured)
    }
    sentences = []
    for row in rows:
        others = [time for pid, time in own_ms.items() if pid != row.pid]
        if row.pid not in own_ms or not others:
            continue
        usual = statistics.median(others)
        if own_ms[row.pid] > max(usual * STRAGGLER_RATIO, usual + STRAGGLER_MIN_MS):
            row.straggler = True
            host = f" on {row.host}" if row.host else ""
            sentences.append(
                f"Rank {row.rank}{host} (pid {row.pid}) is a straggler: apart from communication "
                f"its step takes {duration(own_ms[row.pid])}, against {duration(usual)} for the "
                f"other ranks. It is {row.verdict}; --rank {row.rank} shows it alone."
            )
    return sentences
