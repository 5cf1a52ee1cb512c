"""Tables of what Python called: its waits, its lines and its other spans."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import CauseRow, LibraryLineRow, LineRow, Summary, WaitRow
from ..analysis.stacks import short_path
from ..analysis.waits import REST
from .table import (
    BLANK,
    UNKNOWN,
    Cell,
    Row,
    Section,
    count,
    first_details,
    library_detail,
    text,
    total_ms,
    with_rest,
)

_OPERATORS_SHOWN = 3
_LEAST_CAUSE_SHARE = 0.01
_LIBRARY_LINES_SHOWN = 6


def waits(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                text(row.src or "(unknown line)"),
                text(_call(row)),
                count(row.count),
                total_ms(row.total_ms),
            ],
            [*library_detail(row.library_line), *_causes(row)],
        )
        for row in summary.waits
    ]
    yield Section(
        "waits",
        "Waits",
        "Where Python blocked, and under each line what it waited for.",
        ["Line", "Call", "Count", "Total ms"],
        "Total ms",
        rows,
    )


def _call(wait: WaitRow) -> str:
    others = ", and others" if len(wait.calls) > 1 or len(wait.via) > 1 else ""
    inside = f" in {wait.custom}" if wait.custom else ""
    return f"{wait.longest_call}{inside}{others}"


def _causes(wait: WaitRow) -> list[list[Cell]]:
    """The largest, and one row for the others, so that they add up to the wait."""
    shown: list[list[Cell]] = []
    others: list[list[Cell]] = []
    for place, cause in enumerate(wait.waited_for):
        has_room = place < _OPERATORS_SHOWN or cause.why == REST
        is_large = cause.total_ms >= _LEAST_CAUSE_SHARE * wait.total_ms
        cells = [text(_name_cause(cause)), text(cause.src), BLANK, total_ms(cause.total_ms)]
        (shown if has_room and is_large else others).append(cells)
    return with_rest(shown, others)


def _name_cause(cause: CauseRow) -> str:
    if cause.why == REST:
        return cause.name.strip("()")
    return f"{'queued behind' if cause.why == 'queued-behind' else 'for'} {cause.name}"


def lines(summary: Summary) -> Iterator[Section]:
    knows_lines = summary.run.engine == "tap"
    lead = "An operator counts for the line of your own code that queued it, whenever it ran."
    if summary.custom_ops:
        lead += " The line that calls a CustomOp includes the lines of its body."
    if any(row.library_lines for row in summary.lines):
        lead += " Under a line are its parts in the library that it calls."

    def cells(row: LineRow | LibraryLineRow, src: str) -> list[Cell]:
        return [
            text(src),
            text(row.function),
            count(row.operators) if knows_lines else UNKNOWN,
            total_ms(row.operator_ms) if knows_lines else UNKNOWN,
            *map(total_ms, (row.dispatch_ms, row.blocked_ms, row.data_ms)),
        ]

    rows = []
    for row in summary.lines:
        parts = [cells(part, short_path(part.src or "")) for part in row.library_lines]
        rows.append(Row(cells(row, row.src), first_details(parts, _LIBRARY_LINES_SHOWN)))
    yield Section(
        "lines",
        "Source lines",
        lead,
        ["Line", "Function", "Operators", "Operator ms", "Dispatch ms", "Blocked ms", "Data ms"],
        "Operator ms" if knows_lines else "Blocked ms",
        rows,
    )


def other_spans(summary: Summary) -> Iterator[Section]:
    rows = [
        Row([text(row.name), text(row.category), count(row.count), total_ms(row.total_ms)])
        for row in summary.other_spans
    ]
    columns = ["Span", "Category", "Count", "Total ms"]
    yield Section("spans", "Other spans", "", columns, "Total ms", rows)
