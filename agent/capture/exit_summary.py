"""The few lines on stderr at exit, about this process and its children."""

from __future__ import annotations

import shlex
from typing import Any, Iterator

from ..originals import copy_function, os
from ..reports.escape import printable, shorten
from ..units import duration, plural
from ..variables import current_folder
from . import native, run_totals
from .messages import say
from .output import Output
from .steps import StepCounter

_quote = copy_function(shlex.quote)
_OPERATORS_SHOWN = 5
_NAME_WIDTH = 40
_STAYED_PAUSED = "MXPROF_START=paused is set, and mx.profiler.set_state('run') was never called."


def show(
    output: Output, engine: str, missing: list[str], steps: StepCounter, stayed_paused: bool
) -> None:
    health = native.health()  # first, since it brings the totals up to now
    sums, operators = run_totals.sums(), run_totals.operators()
    if stayed_paused and not (operators or sums.waits.count):  # a child may have recorded
        caveats = [_STAYED_PAUSED]
    else:
        caveats = [*_children(sums), *_caveats(engine, missing, steps, bool(sums.children))]
    if health.launches:
        caveats.append(f"These leave out {plural(health.launches, 'GPU operator')}: launch only.")
    lines = [*_operators(operators, sums), _waits(sums), *caveats, *_files(output, health, sums)]
    say("".join(f"mxprof: {printable(line)}\n" for line in lines))


def _operators(rows: list[run_totals.OperatorTotal], sums: Any) -> Iterator[str]:
    all_ns = sum(row.ns for row in rows)
    count = sum(row.calls for row in rows)
    where = f"process {os.getpid()}" + " and its children" * bool(sums.children)
    yield f"{plural(count, 'operator')} ran for {duration(all_ns / 1e6)} in {where}"
    top = sorted(rows, key=lambda row: -row.ns)[:_OPERATORS_SHOWN]
    names = [shorten(row.name, _NAME_WIDTH) for row in top]
    for name, row in zip(names, top):
        yield (
            f"  {name:<{max(map(len, names))}} {duration(row.ns / 1e6):>10} "
            f"{row.ns / (all_ns or 1):>4.0%}  x{row.calls:,}"
        )


def _waits(sums: Any) -> str:
    def spent(total: Any, noun: str) -> str:
        return f"{duration(total.ns / 1e6)} in {plural(total.count, noun)}"

    parts = [f"blocked for {spent(sums.waits, 'call')}"]
    if sums.fetches.count:
        parts.append(f"waited for data for {spent(sums.fetches, 'batch')}")
    if sums.custom_python.count:
        parts.append(f"ran CustomOps for {spent(sums.custom_python, 'call')}")
    return "Python " + ", ".join(parts) + " (summed over the processes)" * bool(sums.children)


def _children(sums: Any) -> Iterator[str]:
    if sums.unended_children == 1:
        yield "1 child is still running or was killed, so its latest work may be missing."
    elif sums.unended_children:
        yield (
            f"{sums.unended_children:,} children are still running or were killed, "
            "so their latest work may be missing."
        )


def _caveats(
    engine: str, missing: list[str], steps: StepCounter, has_children: bool
) -> Iterator[str]:
    if engine == "builtin":
        yield "Operator times come from MXNet's built-in profiler."
    yield from missing
    found = steps.trained or steps.inferred
    if steps.window is not None and found <= steps.window.start:
        # Each process counts its own steps.
        had = f"{'this process' if has_children else 'the run'} had {plural(found, 'step')}"
        yield f"MXPROF_STEPS starts at step {steps.window.start}, but {had}."


def _files(output: Output, health: Any, sums: Any) -> Iterator[str]:
    paths = output.paths()
    counts = f"{plural(health.dropped + sums.dropped, 'event')} dropped"
    skipped, lost_names = health.skipped + sums.skipped, health.lost_names + sums.lost_names
    if skipped:
        counts += f", {plural(skipped, 'operator')} skipped by the engine"
    if lost_names:
        counts += f", {plural(lost_names, 'name')} lost"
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
