"""What a reader must know before trusting the figures."""

from __future__ import annotations

import signal
from typing import Iterator

from ..trace import Process, Trace
from ..trace.events import POOLED_ROLES, SHARED_ROLE, UNKNOWN_END
from ..units import duration, plural
from .functions import Functions
from .phrases import at, count_processes
from .processes import ProcessAnalysis
from .results import ProcessRow, Summary
from .stacks import short_label
from .tables import Tables
from .window import STARTUP

LAUNCH_TIMES = (
    "GPU operators are marked launch only: their kernels were not timed, and no time of an "
    "operator, a layer or a line includes them. Record again without MXPROF_GPU_TIMES=0, with "
    "this release, and see whether the run warns of the driver."
)

_MAX_NAMED = 3
_AHEAD = 1.5
_NOTABLE_SHARE = 0.3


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
    if process.ended == "window":
        return "went on after the window"
    return f"{process.ended} {process.status}" if process.status else process.ended


def about_the_trace(trace: Trace, summary: Summary) -> Iterator[str]:
    if trace.torn:
        yield (
            "The file's last write was cut short. What the write before it left was read too, but "
            "counts and totals may be too low, and an interval or the excerpts may be missing. "
            if summary.run.timeline_ms is not None
            else "The file is cut short, and was read up to its last whole event. "
        ) + (f"`mxprof merge {trace.path} -o repaired.json` writes a valid copy.")
    if summary.run.source == "mxprof" and not trace.torn:
        yield from _about_ends(summary.processes)
    for call in summary.last_calls[:_MAX_NAMED]:
        yield (
            f"The last call of process {call.pid} was {call.name}{at(call.src)}, "
            f"{duration(call.before_end_ms)} before the "
            f"{'file ends' if trace.torn else 'last write'}. "
            + ("The calls that were open then are lost." if trace.torn else "No call was open.")
            + (f" Its thread was last seen in {_last_seen(call.stack)}." if call.stack else "")
        )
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
    if any(process.last_recording.shared_layers for process in trace.processes.values()):
        yield (
            "The program made too many models or layers to tell them all apart, so the later ones "
            'share rows, whose names have "*", "[...]" or "#251+". No time was lost. Reuse a model '
            "where you can."
        )
    if any(process.lost_stacks for process in trace.processes.values()):
        yield (
            "The tree of Python frames filled up, as it may in a deep recursion. Later stacks are "
            'shortened, under "(too many stacks)", so the total times of their callers are too '
            "low. Lines, operators and waits are exact."
        )
    if summary.run.shared_rows:
        yield (
            "The file had too little room for all its totals. The smallest lost their stack, then "
            'their layer and their line, and last their name, and share rows such as "(others)". '
            "The sums over all rows are exact. Raise MXPROF_MAX_SIZE to keep them apart."
        )
    for row in summary.processes:
        if row.role == SHARED_ROLE:
            yield (
                f"The file had no room for the figures of {count_processes(row.processes)}. They "
                f"share the row {row.role}, whose totals are in the tables. How they ended is not "
                "known."
            )
    if any(map(_is_of_first_release, trace.processes.values())):
        yield (
            "The timeline stops at MXPROF_MAX_SIZE. Counts and totals cover the whole run; "
            "phases, windows, quantiles, shapes and causes of waits cover the timeline only."
        )
    if summary.skipped_operators:
        yield (
            f"{plural(summary.skipped_operators, 'queued operator')} never ran, because the "
            "program ended first or an input had failed. End with mx.nd.waitall() to run them."
        )
    infos = [process.info for process in trace.processes.values()]
    if infos and all(info.settings.get("MXPROF_SAMPLE_RATE") == "0" for info in infos):
        yield "MXPROF_SAMPLE_RATE=0 switched sampling off, so no time is known by Python function."
    missing = (text for process in trace.processes.values() for text in process.info.missing)
    yield from dict.fromkeys(missing)


def _is_of_first_release(process: Process) -> bool:
    """Whether its file was full, and has no more than totals of the rest."""
    is_shared = process.is_shared or process.last_recording.ended == UNKNOWN_END
    has_history = process.truncated_ts is not None or process.intervals
    return process.truncated and not has_history and not is_shared


def about_the_limit(summary: Summary, main: ProcessAnalysis) -> Iterator[str]:
    late, until = main.late, duration(summary.run.timeline_ms or 0.0)
    if summary.run.timeline_ms is None or (late is not None and not late):
        return
    if late is None:
        yield (
            f"The timeline stops at MXPROF_MAX_SIZE, after {until}, and the file has no history of "
            "the rest. Counts and totals cover the whole run, and all else the timeline."
        )
        return
    if late.window.is_whole:
        yield (
            f"The file reached MXPROF_MAX_SIZE after {until}. Phases, step times, memory, counts "
            "and totals cover the whole run. Operators' quantiles and shapes, causes of waits, "
            "models and GPUs' use are of what it has in detail."
        )
    elif late.pieces:
        start, end = (duration((t - late.run_start) / 1000) for t in main.periods.extent())
        yield (
            f"The file reached MXPROF_MAX_SIZE after {until}. From then on a window has the "
            f"intervals that lie wholly inside it, so this one covers {start} to {end}. Tables and "
            "findings have only the timeline and what was kept in detail, so their counts and "
            "totals are lower than the window's."
        )
    for phase in summary.phases:
        if phase.steps and phase.steps.estimated:
            yield (
                f"An iteration of the loop{at(phase.src)} has several "
                "steps, and past the limit only those were timed. So its quantiles are estimates, "
                "and its count may be one."
            )
    for src in late.whole.uncounted_lines:
        yield (
            f"The iterations at {src} show only in detail. Past the limit they are not counted, "
            'and their time is under "other".'
        )


def _last_seen(stack: list[str]) -> str:
    return ", called from ".join(map(short_label, stack[: -_MAX_NAMED - 1 : -1]))


def _about_ends(processes: list[ProcessRow]) -> Iterator[str]:
    unusual = [
        process
        for process in processes
        if process.role not in POOLED_ROLES and process.ended in (None, "signal", "exception")
    ]
    for process in unusual[:_MAX_NAMED]:
        if process.ended is None:
            yield f"Process {process.label} is still running, or was killed without warning."
        else:
            cause = "an exception" if process.ended == "exception" else describe_end(process)
            yield f"Process {process.label} was ended by {cause}."
    if len(unusual) > _MAX_NAMED:
        yield f"{len(unusual) - _MAX_NAMED} more processes did not end normally."


def was_stopped(process: ProcessRow, summary: Summary) -> bool:
    is_pooled = process.role in POOLED_ROLES
    return summary.run.source == "mxprof" and not is_pooled and process.ended in (None, "signal")


def about_the_phases(summary: Summary) -> Iterator[str]:
    steps = summary.steps
    if steps.queueing_ms and steps.median_ms and steps.median_ms > _AHEAD * steps.queueing_ms:
        yield (
            f"Python ran ahead of the engine, and queued a step in {duration(steps.queueing_ms)}. "
            f"The times given are at the engine's pace, {duration(steps.median_ms)} a step."
        )
    if summary.verdict == "idle" and steps.threads == 1 and steps.sustained_ms:
        yield (
            f"With its sleep, a turn of the loop takes {duration(steps.sustained_ms)} on average. "
            "If it waits for files and not for requests, read them ahead in other threads."
        )
    loops = [phase for phase in summary.phases if phase.steps and phase.steps.measured]
    if any(phase.wall_ms < 0.99 * phase.breakdown.wall_ms - 1 for phase in loops):
        yield (
            "Loops ran at the same time on different threads, and share that time in the table "
            "of phases. A window on one of them also has what the others did meanwhile."
        )
        return
    rest = [phase for place, phase in enumerate(summary.phases) if place != summary.main_phase]
    work = sum(phase.breakdown.engine_busy_ms for phase in summary.phases)
    outside = sum(phase.breakdown.engine_busy_ms for phase in rest if phase.kind != STARTUP)
    if steps.measured and outside > _NOTABLE_SHARE * work:
        yield (
            f"The verdict is that of the main loop. {outside / work:.0%} of the engine's work "
            "came in later or other phases, which have verdicts of their own."
        )


def about_operators(tables: Tables) -> Iterator[str]:
    if tables.bulks.count:
        yield (
            f"The operator table lacks {duration(tables.bulks.us / 1000)} in "
            f"{plural(tables.bulks.count, 'bulked segment')}, whose operators the built-in "
            "profiler does not time. They are under Other spans."
        )
    if tables.has_cuda_graphs:
        yield (
            "A replayed CUDA graph is one operator. Those in it, and their layers, count only "
            "for their runs before the capture. Unset MXNET_ENABLE_CUDA_GRAPHS to see each."
        )
    if tables.has_launch_times:
        yield LAUNCH_TIMES


def about_functions(functions: Functions) -> Iterator[str]:
    if functions.samples_without_stack:
        yield (
            f"{functions.samples_without_stack:,} of {plural(functions.samples, 'sample')} of "
            "running Python have no stack, so the times of functions are too low. Raise "
            "MXPROF_MAX_SIZE, which left no room for them."
        )
