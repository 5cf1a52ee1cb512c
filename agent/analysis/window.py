"""The part of a run that --phase, --steps and --time choose."""

from __future__ import annotations

import functools
import math
import sys
from typing import Iterator, NamedTuple

from .periods import Periods
from .run import ProcessRun
from .span_table import SpanTable

STARTUP, OTHER = "startup", "other"
NOT_LOOPS = (STARTUP, OTHER)


class Window(NamedTuple):
    """`time` is in seconds from the run's start. `src` narrows `phase` to one loop."""

    phase: str | None = None
    steps: range | None = None
    time: tuple[float, float] | None = None
    src: str | None = None

    @property
    def is_whole(self) -> bool:
        return self == Window()

    def chooses(self, kind: str, src: str | None) -> bool:
        return self.phase in (None, kind) and self.src in (None, src)

    def period(self, run_start: float) -> tuple[float, float]:
        start, end = self.time or (-math.inf, math.inf)
        return run_start + start * 1e6, run_start + end * 1e6

    def describe(self) -> str:
        """As the flags that choose it."""
        flags = [f"--phase {self.phase}{f'@{self.src}' if self.src else ''}"] if self.phase else []
        if self.steps:
            start, stop, stride = self.steps.start, self.steps.stop, self.steps.step
            last = "" if stop == sys.maxsize else stop
            flags.append(f"--steps {start}:{last}{f':{stride}' if stride > 1 else ''}")
        if self.time:
            limits = (f"{limit:.15g}" if limit < math.inf else "" for limit in self.time)
            flags.append(f"--time {':'.join(limits)}")
        return " ".join(flags)


def window_around(start: float, end: float, run_start: float) -> Window:
    """In whole milliseconds."""
    start, end = math.floor((start - run_start) / 1000), math.ceil((end - run_start) / 1000)
    return Window(time=(start / 1000, end / 1000))


class Selection(NamedTuple):
    """A process's spans that were queued or called in `queued`, and started in `started`.

    None leaves nothing out.
    """

    process: ProcessRun
    queued: Periods | None = None
    started: Periods | None = None

    @property
    def is_whole(self) -> bool:
        return self.queued is None and self.started is None

    def includes(self, queued: float, started: float) -> bool:
        return (self.queued is None or queued in self.queued) and (
            self.started is None or started in self.started
        )

    def periods(self) -> Periods:
        """When Python's part of the window ran."""
        limits = [own for own in (self.queued, self.started) if own is not None]
        return functools.reduce(Periods.__and__, limits or [Periods([(-math.inf, math.inf)])])

    def queued_rows(self, data: bytearray) -> SpanTable:
        """Of a table of the engine's work."""
        table = SpanTable(data)
        if self.is_whole:
            return table
        return SpanTable(
            table.where(map(self.includes, self.process.queue_times(table), table.starts))
        )

    def called_rows(self, data: bytearray) -> SpanTable:
        table = SpanTable(data)
        for periods in (self.queued, self.started):
            table = table if periods is None else table.within(periods)
        return table

    def tables(self) -> Iterator[SpanTable]:
        """All its spans but for steps, the engine's first."""
        process = self.process
        # Rows are in order of start, so choosing by that alone is far quicker.
        yield (self.called_rows if self.queued is None else self.queued_rows)(process.operators)
        yield from map(self.called_rows, (*process.threads.values(), process.others))
