"""Blocking calls by source line, with what they waited for."""

from __future__ import annotations

from typing import Optional, Tuple

from ..trace.events import Span, SpanSum
from .results import CauseRow, WaitRow, ms
from .tally import OTHERS, Table, Tally, largest_first

MAX_CAUSES_OF_LINE = 200
MAX_CALLS_OF_LINE = 16

# The blocking call, and the MXNet function through which the user's line reached it.
_Call = Tuple[str, Optional[str]]


class _Line(Tally):
    __slots__ = ("calls", "causes", "custom", "off_timeline_us")

    def __init__(self) -> None:
        super().__init__()
        self.custom: str | None = None
        self.off_timeline_us = 0.0
        self.calls: Table[_Call, Tally] = Table(Tally, (OTHERS, None), MAX_CALLS_OF_LINE)
        self.causes: Table[tuple[str, str | None, str], Tally] = Table(
            Tally, (OTHERS, None, "depends-on"), MAX_CAUSES_OF_LINE
        )


class Waits:
    def __init__(self) -> None:
        self._lines: Table[str | None, _Line] = Table(_Line, OTHERS)

    def add(self, spans: list[Span]) -> None:
        for span in spans:
            args = span.args
            line = self._count(args.src, (span.name, args.via), args.custom, 1, span.dur)
            for cause in args.waited_for:
                line.causes[cause.name, cause.src, cause.why].us += cause.us

    def add_total(self, total: SpanSum) -> None:
        known = (call for call in self._lines[total.src].calls if call[0] == total.name)
        call = next(known, (total.name, None))  # Totals do not say through which function.
        line = self._count(total.src, call, total.custom, total.count, total.total_us)
        line.off_timeline_us += total.total_us

    def _count(
        self, src: str | None, call: _Call, custom: str | None, count: int, us: float
    ) -> _Line:
        line = self._lines[src]
        line.add(count, us)
        line.calls[call].us += us
        line.custom = line.custom or custom
        return line

    def rows(self) -> list[WaitRow]:
        rows = [_row(src, line) for src, line in self._lines.items()]
        return sorted(rows, key=lambda row: -row.total_ms)


def _row(src: str | None, line: _Line) -> WaitRow:
    calls = [call for call, _ in largest_first(line.calls)]
    return WaitRow(
        src,
        line.count,
        ms(line.us),
        longest_call=" via ".join(filter(None, calls[0])),
        calls=list(dict.fromkeys(name for name, _ in calls)),
        via=list(dict.fromkeys(via for _, via in calls if via)),
        custom=line.custom,
        off_timeline_ms=ms(line.off_timeline_us),
        waited_for=[
            CauseRow(name, cause_src, ms(tally.us), why)
            for (name, cause_src, why), tally in largest_first(line.causes)
        ],
    )
