"""Blocking calls by source line, with what they waited for."""

from __future__ import annotations

import collections
from typing import Optional, Tuple

from msgspec import field

from ..trace import kinds
from ..trace.kinds import Kind
from .attribution import Attributions
from .library_lines import heaviest
from .results import CauseRow, WaitRow, ms
from .run import ProcessRun, Site
from .span_table import SpanTable
from .stacks import Stack
from .tally import OTHERS, Table, Tally, largest_first

MAX_CAUSES_OF_LINE = 200
MAX_CALLS_OF_LINE = 16
REST = "rest"

# The blocking call, and the MXNet function through which the user's line reached it.
_Call = Tuple[str, Optional[str]]


class _Line(Tally):
    custom: str | None = None
    off_timeline_us: float = 0.0
    stacks: dict[Stack, float] = field(default_factory=lambda: collections.defaultdict(float))
    calls: Table[_Call, Tally] = field(
        default_factory=lambda: Table(Tally, (OTHERS, None), MAX_CALLS_OF_LINE)
    )
    causes: Table[tuple[str, str | None, str], Tally] = field(
        default_factory=lambda: Table(Tally, (OTHERS, None, "depends-on"), MAX_CAUSES_OF_LINE)
    )


class Waits:
    def __init__(self) -> None:
        self._lines: Table[str | None, _Line] = Table(_Line, OTHERS)
        self._attributions: Attributions | None = None

    def add(self, site: Site, count: int, us: float, is_off_timeline: bool) -> None:
        line, call = self._lines[site.args.src], (site.name, site.args.via)
        if is_off_timeline:  # such sums do not say through which function
            call = next((known for known in line.calls if known[0] == site.name), call)
            line.off_timeline_us += us
        line.add(count, us)
        line.calls[call].us += us
        line.custom = line.custom or site.args.custom

    def add_stack(self, process: ProcessRun, src: str | None, number: int, us: float) -> None:
        if stack := process.stacks[number]:
            self._lines[src].stacks[stack] += us
            self._attributions = process.attributions

    def add_causes_and_stacks(self, process: ProcessRun, calls: SpanTable) -> None:
        sites, details = process.sites, process.details
        causes = {
            number: self._lines[sites[number].args.src].causes
            for number in set(calls.sites)
            if sites[number].kind is Kind.WAIT
        }
        stacks: dict[tuple[int, int], float] = collections.defaultdict(float)
        for _, length, extra, number, stack in calls.at_sites(causes, calls.rows_with_stacks()):
            stacks[number, stack] += length
            for cause, us in details.waited_for(extra):
                causes[number][cause.name, cause.src, cause.why].us += us
        for (number, stack), us in stacks.items():
            self.add_stack(process, sites[number].args.src, stack, us)

    def rows(self, has_launch_times: bool) -> list[WaitRow]:
        rows = [_row(src, line, has_launch_times) for src, line in self._lines.items()]
        for row, line in zip(rows, self._lines.values()):
            if self._attributions is not None:
                row.stack, row.library_line = heaviest(self._attributions, line.stacks)
        return sorted(rows, key=lambda row: -row.total_ms)


def _row(src: str | None, line: _Line, has_launch_times: bool) -> WaitRow:
    calls = [call for call, _ in largest_first(line.calls)]
    causes = [
        CauseRow(name, cause_src, ms(tally.us), why)
        for (name, cause_src, why), tally in largest_first(line.causes)
    ]
    rest_us = line.us - line.off_timeline_us - sum(tally.us for tally in line.causes.values())
    rest = "(untimed kernels, and the rest)" if has_launch_times else _rest_of(calls[0][0])
    for name, us in ((rest, rest_us), (_OFF_TIMELINE, line.off_timeline_us)):
        causes += [CauseRow(name, None, ms(us), REST)] if ms(us) > 0 else []
    return WaitRow(
        src,
        line.count,
        ms(line.us),
        longest_call=" via ".join(filter(None, calls[0])),
        calls=list(dict.fromkeys(name for name, _ in calls)),
        via=list(dict.fromkeys(via for _, via in calls if via)),
        custom=line.custom,
        off_timeline_ms=ms(line.off_timeline_us),
        waited_for=causes,
    )


_OFF_TIMELINE = "(after the timeline stopped)"


def _rest_of(call: str) -> str:
    if kinds.writes_file(call):
        return "(writing the file)"
    return (
        "(copying, wake-up and the rest)" if kinds.copies_numpy(call) else "(wake-up and the rest)"
    )
