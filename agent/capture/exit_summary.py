"""The few lines on stderr at exit, from this process's running totals."""

from __future__ import annotations

import shlex
from typing import Iterator

from ..originals import copy_function, os
from ..reports.escape import printable, shorten
from ..units import duration, plural
from ..variables import current_folder
from . import native
from .messages import say
from .output import Output
from .steps import StepCounter
from .tap import Tap

_quote = copy_function(shlex.quote)
_OPERATORS_SHOWN = 5
_NAME_WIDTH = 40
_STAYED_PAUSED = "MXPROF_START=paused is set, and mx.profiler.set_state('run') was never called."


def show(output: Output, tap: Tap, steps: StepCounter, stayed_paused: bool) -> None:
    totals = native.totals(native.lib.TOTALS_PROCESS)
    caveats = [_STAYED_PAUSED] if stayed_paused else _caveats(tap, steps)
    lines = [*_operators(totals), *_waits(totals), *caveats, *_files(output)]
    say("".join(f"mxprof: {printable(line)}\n" for line in lines))


def _operators(totals: list[native.Total]) -> Iterator[str]:
    # An asynchronous operator's span, and a CustomOp's Python, cover other operators.
    rows = [
        row
        for row in totals
        if row.category in ("operator", "Custom Operator")
        and not (row.is_async or row.is_counter or row.name.endswith("::pure_python"))
    ]
    all_ns = sum(row.sum for row in rows)
    count = sum(row.calls for row in rows)
    yield f"{plural(count, 'operator')} ran for {duration(all_ns / 1e6)} in process {os.getpid()}"
    top = sorted(rows, key=lambda row: -row.sum)[:_OPERATORS_SHOWN]
    names = [shorten(row.name, _NAME_WIDTH) for row in top]
    for name, row in zip(names, top):
        yield (
            f"  {name:<{max(map(len, names))}} {duration(row.sum / 1e6):>10} "
            f"{row.sum / (all_ns or 1):>4.0%}  x{row.calls:,}"
        )


def _waits(totals: list[native.Total]) -> Iterator[str]:
    def spent(rows: list[native.Total], noun: str) -> str:
        calls = plural(sum(row.calls for row in rows), noun)
        return f"{duration(sum(row.sum for row in rows) / 1e6)} in {calls}"

    parts = [f"blocked for {spent([row for row in totals if row.category == 'blocking'], 'call')}"]
    if data := [row for row in totals if row.category == "data"]:
        parts.append(f"waited for data for {spent(data, 'request')}")
    if custom := [row for row in totals if row.name.endswith("::pure_python")]:
        parts.append(f"ran CustomOps for {spent(custom, 'call')}")
    yield "Python " + ", ".join(parts)


def _caveats(tap: Tap, steps: StepCounter) -> Iterator[str]:
    if tap.engine == "builtin":
        yield "Operator times come from MXNet's built-in profiler."
    yield from tap.missing
    found = steps.trained or steps.inferred
    if steps.window is not None and found <= steps.window.start:
        had = plural(found, "step")
        yield f"MXPROF_STEPS starts at step {steps.window.start}, but the run had {had}."


def _files(output: Output) -> Iterator[str]:
    health, paths = native.health(), output.paths()
    counts = f"{plural(health.dropped, 'event')} dropped"
    if health.skipped:
        counts += f", {plural(health.skipped, 'operator')} skipped by the engine"
    if health.lost_names:
        counts += f", {plural(health.lost_names, 'name')} lost"
    if health.truncated:
        counts += ", timeline cut at MXPROF_MAX_SIZE"
    if not paths:
        yield f"no trace was written ({counts})"
        return
    shown = [
        _short(path) + (" (replacing an earlier file)" if has_replaced else "")
        for path, has_replaced in paths.items()
    ]
    others = f" and {len(shown) - 3} more" if len(shown) > 3 else ""
    yield f"wrote {', '.join(shown[-3:])}{others}; {counts}"
    latest = _quote(_short(list(paths)[-1]))
    yield f"next: `mxprof summary {latest}`, or open it at https://ui.perfetto.dev"


def _short(path: str) -> str:
    here = os.path.join(current_folder(), "")
    return path[len(here) :] if path.startswith(here) else path
