"""The table of Python functions, from the samples."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import CalleeRow, FunctionRow, Summary
from ..analysis.stacks import short_path
from ..units import plural
from .table import BLANK, Cell, Row, Section, text, time_ms, total_ms

# Most functions only pass the time on, and would crowd out those that spend it.
_LEAST_SHARE = 0.01
_FEW_ROWS = 10
_CALLEES_SHOWN = 3
_LEAST_CALLEE_SHARE = 0.1


def functions(summary: Summary) -> Iterator[Section]:
    shown = summary.functions
    lead = (
        f"Time spent running, from {plural(summary.samples, 'sample')} of all threads and "
        "processes. Under a function are its costliest calls into libraries."
    )
    if len(shown) > _FEW_ROWS:
        least = _LEAST_SHARE * sum(map(_spent_ms, shown))
        shown = [row for row in shown if _spent_ms(row) >= least]
        lead += " For functions with little time of their own, use --filter."
    waits_for_gil = any(row.gil_ms for row in shown)
    rows = [
        Row(
            [
                text(row.name),
                text(short_path(row.busiest_line or row.src or "")),
                text(row.owner),
                total_ms(row.self_ms),
                time_ms(row.total_ms),
                time_ms(row.asleep_ms),
                time_ms(row.gil_ms) if waits_for_gil else BLANK,
            ],
            [
                _callee(callee)
                for callee in row.callees[:_CALLEES_SHOWN]
                if callee.total_ms >= _LEAST_CALLEE_SHARE * row.own_ms
            ],
        )
        for row in shown
    ]
    columns = ["Function", "Busiest line", "Owner", "Self ms", "Total ms", "Asleep ms", "GIL ms"]
    yield Section("functions", "Python functions", lead, columns, "Total ms", rows)


def _spent_ms(row: FunctionRow) -> float:
    return row.own_ms + row.own_asleep_ms


def _callee(callee: CalleeRow) -> list[Cell]:
    place = text(short_path(callee.src or ""))
    return [text(callee.name), place, BLANK, BLANK, time_ms(callee.total_ms), BLANK, BLANK]
