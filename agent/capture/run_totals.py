"""The sums that a process shares with its children, for the summary at exit."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import __version__, variables
from ..originals import os
from .identity import Run
from .native import encode, fetch_rows, ffi, lib


class OperatorTotal(NamedTuple):
    name: str
    calls: int
    ns: int


def _key(run: Run) -> bytes:
    """A child may have another release of mxprof, whose table differs."""
    return encode(f"{run.id} {__version__}")


def create(run: Run) -> None:
    os.environ[variables.TOTALS] = str(lib.mxp_create_run_totals(_key(run)))


def join(run: Run) -> None:
    """A forked child need not: it has its parent's."""
    table = os.environ.get(variables.TOTALS, "")
    if table.isdecimal() and len(table) <= 10 and int(table) < 2**31:
        lib.mxp_join_run_totals(int(table), _key(run))


def sums() -> Any:
    result = ffi.new("struct mxp_run_totals *")
    lib.mxp_run_totals(result)
    return result


def operators() -> list[OperatorTotal]:
    return [
        OperatorTotal(ffi.string(row.name).decode("utf-8", "replace"), row.sum.count, row.sum.ns)
        for row in fetch_rows("struct mxp_operator_total", lib.mxp_run_operators)
    ]
