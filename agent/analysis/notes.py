"""What a reader must know before trusting the figures."""

from __future__ import annotations

import signal
from typing import Iterator

from ..trace import Trace
from ..units import duration, plural
from .results import ProcessRow, Summary
from .timeline import Timing

LAUNCH_TIMES = (
    "Inside GPU bulks, an operator's time is only that of its kernel launch. Set "
    "MXNET_EXEC_BULK_EXEC_TRAIN, _INFERENCE and _MAX_NODE_TRAIN to 0 to time the kernels."
)

_MAX_NAMED = 3


def describe_end(process: ProcessRow) -> str:
    if process.ended is None:
        return "running or killed"
    if process.ended == "signal" and process.status is not None:
        try:
            return signal.Signals(process.status).name
        except ValueError:
            return f"signal {process.status}"
    if process.ended == "left":
        return "moved to another file"
    return f"{process.ended} {process.status}" if process.status else process.ended


def about_the_trace(trace: Trace, summary: Summary) -> Iterator[str]:
    if trace.torn:
        yield (
            "The file is cut short, and was read up to its last whole event. "
            f"`mxprof merge {trace.path} -o repaired.json` writes a valid copy."
        )
    if summary.run.source == "mxprof" and not trace.torn:
        yield from _about_ends(summary.processes)
    if summary.dropped_events:
        yield (
            f"{plural(summary.dropped_events, 'event')} could not be written, so the figures may "
            "be too low. Record to a faster disk with free space."
        )
    if summary.lost_names:
        yield (
            f"{plural(summary.lost_names, 'name')} found the table of names full, and became "
            '"(too many names)". No event was lost. Reuse the names of tasks and blocks.'
        )
    if summary.run.truncated:
        yield (
            "The timeline stops at MXPROF_MAX_SIZE. Counts and totals cover the whole run; "
            "quantiles, shapes, causes of waits and the breakdown cover the timeline only."
        )
    if summary.skipped_operators:
        yield (
            f"{plural(summary.skipped_operators, 'queued operator')} never ran, because the "
            "program ended first or an input had failed. End with mx.nd.waitall() to run them."
        )
    missing = (text for process in trace.processes.values() for text in process.info.missing)
    yield from dict.fromkeys(missing)


def _about_ends(processes: list[ProcessRow]) -> Iterator[str]:
    # A pool ends its workers by signal as a matter of course.
    unusual = [
        process
        for process in processes
        if process.role not in ("DataLoader worker", "multiprocessing")
        and process.ended in (None, "signal", "exception")
    ]
    for process in unusual[:_MAX_NAMED]:
        if process.ended is None:
            yield f"Process {process.label} is still running, or was killed without warning."
        else:
            cause = "an exception" if process.ended == "exception" else describe_end(process)
            yield f"Process {process.label} was ended by {cause}."
    if len(unusual) > _MAX_NAMED:
        yield f"{len(unusual) - _MAX_NAMED} more processes did not end normally."


def about_the_steps(timing: Timing) -> Iterator[str]:
    steps = timing.steps
    if steps.sustained_ms and steps.median_ms and steps.backlog_ms > 2 * steps.sustained_ms:
        yield (
            f"Python ran ahead of the engine, which finished {duration(steps.backlog_ms)} after "
            f"the last step was queued. At the engine's pace a step takes "
            f"{duration(steps.sustained_ms)}."
        )
    if timing.share_of_work < 0.7:
        yield (
            f"{1 - timing.share_of_work:.0%} of the engine's work came after the last step, "
            "and the verdict does not cover it."
        )


def about_bulks(count: int, total_ms: float) -> str:
    return (
        f"The operator table lacks {duration(total_ms)} in {plural(count, 'bulked segment')}, "
        "whose operators the built-in profiler does not time. They are under Other spans."
    )
