"""Filters, sorts and cuts the tables of a summary."""

from __future__ import annotations

import fnmatch
from typing import Any, Callable, TypeVar

import msgspec

from ..analysis.results import Summary

Row = TypeVar("Row")

# For each order, the fields that mean it. A table with none of them keeps its own order.
ORDERS = {
    "total": (),
    "count": ("count", "operators", "exec_count", "iterations"),
    "median": ("median_ms",),
    "p95": ("p95_ms",),
    "forward": ("forward_ms",),
    "backward": ("backward_ms",),
    "blocked": ("blocked_ms",),
    "self": ("self_ms",),
    "name": ("name", "src"),
}
TABLES = (
    "operators",
    "layers",
    "lines",
    "functions",
    "waits",
    "copies",
    "custom_ops",
    "onednn",
    "other_spans",
    "models",
)


def select(summary: Summary, pattern: str | None, order: str, top: int | None) -> Summary:
    """`pattern` is looked for in each row's name or line, in any case. `*` and `?` are wild."""
    matches = _matcher(pattern or "")
    tables = {
        table: _sorted([row for row in getattr(summary, table) if matches(row)], order)[:top]
        for table in TABLES
    }
    return msgspec.structs.replace(summary, **tables)


def _name(row: Any) -> str:
    return str(getattr(row, "name", None) or getattr(row, "src", None) or "")


def _matcher(pattern: str) -> Callable[[object], bool]:
    # Brackets are common in names (`test_fit[cpu]`), so they stand for themselves.
    glob = f"*{pattern.lower().replace('[', '[[]')}*"
    return lambda row: fnmatch.fnmatchcase(_name(row).lower(), glob)


def _sorted(rows: list[Row], order: str) -> list[Row]:
    if order == "name":
        return sorted(rows, key=_name)
    for field in ORDERS[order]:
        if rows and hasattr(rows[0], field):
            return sorted(rows, key=lambda row: -(getattr(row, field) or 0))
    return rows
