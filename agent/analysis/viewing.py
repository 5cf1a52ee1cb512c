"""The command that cuts a window out of a trace that is too large for Perfetto in a browser."""

from __future__ import annotations

import math
import os
import statistics
from typing import Iterable, Iterator

from ..shell import command_line, operand
from ..units import size
from .phases import Phase
from .run import ProcessRun, Run
from .span_table import SpanTable
from .thread_steps import TRAIN

# A browser usually gives a page 2 GB, and Perfetto needs several times the text's size.
TOO_LARGE_BYTES = 500_000_000
WINDOW_BYTES = 50_000_000

_MAX_STEPS = 200
_SLOW_RATIO = 3.0


def about_the_size(run: Run, process: ProcessRun, main: Phase | None) -> Iterator[str]:
    """`main` is the phase of `process` that the summary is about."""
    trace = run.trace
    if trace.text_bytes <= TOO_LARGE_BYTES:
        return
    share = WINDOW_BYTES / trace.text_bytes
    what, flags = (main and _steps(process, main, share)) or _time(run, share)
    is_file = os.path.isfile(trace.path) and not trace.path.startswith("/dev/")
    path = trace.path if is_file else "profile.json"
    output = f"{os.path.basename(path).partition('.json')[0]}-window.json"
    command = command_line(["mxprof", "merge", operand(path), *flags, "-o", operand(output)])
    yield (
        f"With {size(trace.text_bytes)} of text, this trace is too large for Perfetto in a "
        f"browser. {'To' if is_file else f'Save it as {path}. Then, to'} cut out {what}: "
        f"`{command}`"
    )


def _steps(process: ProcessRun, main: Phase, share: float) -> tuple[str, list[str]] | None:
    """None where even one step is too large."""
    loop = main.loop
    if not loop or not (rows := loop.measured):
        return None
    slowest = max(rows, key=loop.durations.__getitem__)
    usual = statistics.median(loop.durations[rows.start : rows.stop])
    is_slow = loop.durations[slowest] > _SLOW_RATIO * usual
    middle, count = slowest if is_slow else rows[len(rows) // 2], min(_MAX_STEPS, len(rows))
    while count:
        first = min(max(middle - count // 2, rows.start), rows.stop - count)
        chosen = slice(first, first + count)
        period = min(loop.starts[chosen]), max(loop.finishes[chosen])
        if _span_count([process], *period) <= share * _span_count([process]):
            numbers = loop.numbers[chosen]
            flags = [] if loop.kind == TRAIN else ["--phase", loop.kind]
            what = "the steps around the slowest" if is_slow else "typical steps"
            return what, [*flags, "--steps", f"{min(numbers)}:{max(numbers) + 1}"]
        count //= 2
    return None


def _time(run: Run, share: float) -> tuple[str, list[str]]:
    """From the middle span on, since the middle of the time may be idle."""
    processes = run.processes.values()
    tables = [table for table in _tables(processes) if table]
    largest = max(tables, key=len, default=None)
    end = max(process.end for process in processes)
    start = largest.starts[len(largest) // 2] if largest else (run.start + end) / 2
    length, most = max(end - start, 1.0), share * _span_count(processes)
    length *= 1 if largest else share
    while length > 1 and _span_count(processes, start, start + length) > most:
        length /= 2
    digits = min(max(2 - math.floor(math.log10(length / 1e6)), 0), 6)
    unit = 10 ** (6 - digits)
    first = (start - run.start) // unit
    limits = (first, first + math.ceil(length / unit) + 1)
    return "a part from the middle", [
        "--time",
        ":".join(f"{limit * unit / 1e6:.{digits}f}" for limit in limits),
    ]


def _tables(processes: Iterable[ProcessRun]) -> Iterator[SpanTable]:
    for process in processes:
        yield from process.span_tables()


def _span_count(
    processes: Iterable[ProcessRun], start: float = -math.inf, end: float = math.inf
) -> int:
    return sum(table.position(end) - table.position(start) for table in _tables(processes))
