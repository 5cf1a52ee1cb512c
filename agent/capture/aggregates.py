"""The running totals in the layouts of the built-in profiler's `dumps()`."""

from __future__ import annotations

from typing import Collection, Dict, Iterable

from .json_text import to_json
from .native import Total

SORT_KEYS = ("Total", "Avg", "Min", "Max", "Count")  # in the order of MXNet's enum

_MEMORY = "Device Storage"
# Dispatches have the operators' names, so a script that reads the table would count them twice.
_CATEGORIES = ("operator", "Custom Operator", "MXNET_C_API", _MEMORY)

Statistics = Dict[str, Dict[str, Dict[str, float]]]


def gather(
    totals: Iterable[Total], domains: Collection[str], sort_by: str, ascending: bool
) -> Statistics:
    """By category and name."""
    rows = [
        (total.category, total.name, _figures(total))
        for total in totals
        if total.category in _CATEGORIES or total.category in domains
    ]
    rows.sort(key=lambda row: row[2].get(sort_by, row[2]["Max"]), reverse=not ascending)
    statistics: Statistics = {category: {} for category in sorted({row[0] for row in rows})}
    for category, name, figures in rows:
        statistics[category][name] = figures
    return statistics


def _figures(total: Total) -> dict[str, float]:
    # The built-in shows a counter, like bytes, in thousands.
    unit = 1e3 if total.is_counter else 1e6
    is_memory = total.category == _MEMORY
    figures: dict[str, float] = {"Count": total.calls}
    if not is_memory:
        figures["Total"] = (total.last if total.is_counter else total.sum) / unit
    average = total.last if is_memory else total.sum / total.calls
    return {**figures, "Min": total.min / unit, "Max": total.max / unit, "Avg": average / unit}


def as_json(statistics: Statistics) -> str:
    times = {category: rows for category, rows in statistics.items() if category != _MEMORY}
    memory = {category: rows for category, rows in statistics.items() if category == _MEMORY}
    document = {"Time": times, "Memory": memory, "Unit": {"Time": "ms", "Memory": "kB"}}
    return to_json(document, indent=" " * 4) + "\n"


def as_table(statistics: Statistics) -> str:
    lines = ["", "Profile Statistics:", "\tNote the difference in units for different entries."]
    for category, rows in statistics.items():
        unit = "Use  (kB)" if category == _MEMORY else "Time (ms)"
        headings = ["Total Count", *([] if category == _MEMORY else [unit])]
        headings += [f"{kind} {unit}" for kind in ("Min", "Max", "Avg")]
        lines += [category, "=" * 17, _line("Name", headings)]
        lines.append(_line("----", ["-" * len(heading) for heading in headings]))
        for name, figures in rows.items():
            count, *others = figures.values()
            lines.append(_line(name, [str(count), *(f"{value:.4f}" for value in others)]))
        lines.append("")
    return "\n".join(lines) + "\n"


def _line(name: str, cells: list[str]) -> str:
    return f"{name:<25}" + " ".join(f"{cell:>16}" for cell in cells)
