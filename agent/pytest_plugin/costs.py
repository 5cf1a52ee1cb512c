"""What a test cost, by source line, and whether that is within its budgets."""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from .. import quantities, units
from ..capture import native
from ..capture.native import lib
from ..originals import time
from ..reports.escape import printable

_TIMEOUT_SECONDS = 300
_LINES_SHOWN = 10


class LineCost(NamedTuple):
    src: str
    operators: int
    operator_ms: float
    blocking_calls: int  # unlike the gate's syncs, with the calls that copy data in
    blocked_ms: float
    bytes_at_peak: int
    launches: int


def _number(value: float) -> str:
    return f"{value:,.0f}"


_BUDGETS: dict[str, tuple[str, Callable[[float], str]]] = {
    "max_blocking_calls": ("blocking_calls", _number),
    "max_syncs": ("blocking_calls", _number),  # its first name
    "max_ops": ("operators", _number),
    "max_memory": ("bytes_at_peak", units.size),
    "max_operator_ms": ("operator_ms", units.duration),
}


def wait_for_operators(tests: list[int]) -> bool:
    """Only watches: waitall would raise other tests' errors here. False if time runs out."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    for test in tests:
        while lib.mxp_test_pending(test):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.002)
    return True


def by_line(test: int) -> list[LineCost]:
    rows = native.fetch_rows("struct mxp_line_cost", lambda *room: lib.mxp_test_costs(test, *room))
    return [
        LineCost(
            native.text_of(row.src) or "(unknown line)",
            *(row.operators, row.operator_ns / 1e6, row.syncs, row.blocked_ns / 1e6),
            row.bytes_at_peak,
            row.launches,
        )
        for row in rows
    ]


def total(lines: list[LineCost], field: str) -> float:
    return float(sum(getattr(line, field) for line in lines))


def read_budgets(positional: tuple[Any, ...], given: Mapping[str, Any]) -> dict[str, float]:
    """Raises a ValueError that says what is wrong with the mark."""
    known = ", ".join(_BUDGETS)
    if positional:
        raise ValueError(f"the mxprof mark takes only keywords: {known}")
    budgets = {}
    for name, value in given.items():
        if name not in _BUDGETS:
            raise ValueError(f"the mxprof mark has no budget {name}. It has {known}")
        limit = value
        if name == "max_memory" and isinstance(value, str):
            with contextlib.suppress(ValueError):
                limit = round(quantities.size(value))
        if isinstance(limit, (int, float)) and not isinstance(limit, bool) and limit >= 0:
            budgets[name] = limit
        elif value is not None:
            example = ', or a size such as "200MB"' if name == "max_memory" else ""
            raise ValueError(f"{name}={value!r} must be a number, 0 or more{example}")
    return budgets


def overruns(lines: list[LineCost], budgets: Mapping[str, float]) -> Iterator[str]:
    """Raises a ValueError where a budget cannot be checked."""
    if "max_operator_ms" in budgets and total(lines, "launches"):
        raise ValueError(
            "max_operator_ms cannot be checked: the test's GPU operators are launch only. Unset "
            "MXPROF_GPU_TIMES, or see the warning about the driver"
        )
    for name, limit in budgets.items():
        field, show = _BUDGETS[name]
        used = total(lines, field)
        if used <= limit:
            continue
        yield f"over budget: {name} is {show(limit)}, but the test used {show(used)}"
        shares = sorted(((getattr(line, field), line.src) for line in lines), reverse=True)
        for share, src in shares[:_LINES_SHOWN]:
            if share:
                yield f"  {show(share):>10}  {printable(src)}"
