"""Refuses traces whose figures are too low, and sides that were recorded in different ways."""

from __future__ import annotations

from typing import Container

from ..analysis.phrases import count_processes
from ..errors import UserError
from ..trace import Process, Trace, TraceError
from ..units import plural
from .profile import Capture, Profile

_PER_RUN = "compare whole runs with --per run"
_SAME_SETTINGS = "record both with the same settings"


def check_whole(trace: Trace) -> None:
    if trace.torn:
        raise TraceError(
            trace.path, "the file is cut short, so work is missing from it; record the run again"
        )
    if trace.dropped_events:
        raise TraceError(
            trace.path,
            f"the capture dropped {plural(trace.dropped_events, 'event')}, so its figures are too "
            "low; record the run again, to a faster disk with free space",
        )
    summed = {total.pid for total in trace.totals}
    is_crowded = any(process.is_shared for process in trace.processes.values())
    for pid, process in trace.processes.items():
        has_history = process.truncated_ts is not None or (is_crowded and process.truncated)
        if (process.truncated or pid in summed) and not has_history:
            raise TraceError(
                trace.path,
                "part of the timeline is missing, because of a stalled disk, or of MXPROF_MAX_SIZE "
                "in an earlier mxprof; record the run again",
            )


def check_ends(trace: Trace, measured: Container[int]) -> None:
    if trace.is_builtin:  # It does not say how a process ended.
        return
    for pid, process in trace.processes.items():
        # Pools and launchers end their helpers by signal as a matter of course.
        is_needed = pid in measured and process.info.role != "multiprocessing"
        problem = _bad_end(process) if is_needed or process.info.role == "main" else None
        if problem:
            raise TraceError(
                trace.path,
                f"the run is unfinished: process {pid} {problem}; record a run that ends normally",
            )


def _bad_end(process: Process) -> str | None:
    recording = process.last_recording
    if recording.ended is None:
        return "is still running, or was killed"
    if recording.ended == "signal":
        return f"was ended by signal {recording.status}"
    if recording.ended == "exception":
        return "was ended by an exception"
    return f"exited with status {recording.status}" if recording.status else None


def check_alike(first: Profile, second: Profile, whole_runs_chosen: bool) -> None:
    if first.window != second.window:
        one, other = (f"is of {side.window or 'the whole run'}" for side in (first, second))
        raise UserError(
            f"{first.sources[0]} {one}, but {second.sources[0]} {other}; give `mxprof baseline` "
            "and `mxprof diff` the same --phase, --steps and --time"
        )
    # The first release found other steps, which first_release.py makes up for.
    is_mixed = first.is_of_first_release != second.is_of_first_release
    has_other_steps = is_mixed and first.capture.step_kind != second.capture.step_kind
    for describe, remedy in (
        (_engine, "record both with the same MXPROF_ENGINE and the same build of MXNet"),
        (_mode, _SAME_SETTINGS),
        (_python_calls, _SAME_SETTINGS),
        (_memory, _SAME_SETTINGS),
        (_steps, f"give both at least two steps of one kind, or {_PER_RUN}"),
        (_processes, f"run as many on both sides, or {_PER_RUN}"),
        (_window, _SAME_SETTINGS),
    ):
        one, other = describe(first.capture), describe(second.capture)
        if one != other and not (has_other_steps and describe in (_steps, _processes, _window)):
            raise UserError(
                f"the runs were captured in different ways: {first.sources[0]} {one}, but "
                f"{second.sources[0]} {other}; {remedy}"
            )
    steps = [side.main.steps[0] for side in (first, second)]
    is_whole = first.capture.per == second.capture.per == "run" and not first.window
    if is_whole and steps[0] != steps[1] and not (whole_runs_chosen or is_mixed):
        raise UserError(
            f"{first.sources[0]} has {plural(steps[0], 'step')} and {second.sources[0]} has "
            f"{steps[1]}, and their work cannot be divided by step; record equal runs, "
            f"or {_PER_RUN}"
        )


def _engine(capture: Capture) -> str:
    if capture.engine == "mxnet":
        return "was written by MXNet's own profiler"
    return f"has operator times from the engine `{capture.engine}`"


def _mode(capture: Capture) -> str:
    return f"has the MXNET_PROFILER_MODE mask {capture.mode}"


def _python_calls(capture: Capture) -> str:
    return "has Python's calls" if capture.python_calls else "has none of Python's calls"


def _memory(capture: Capture) -> str:
    return "has memory events" if capture.memory else "has no memory events"


def _steps(capture: Capture) -> str:
    if capture.per != "step":
        return "is measured as a whole run" if capture.per == "run" else "is measured test by test"
    return f"is measured by {'training' if capture.step_kind == 'train' else 'inference'} step"


def _processes(capture: Capture) -> str:
    return f"has steps in {count_processes(capture.processes)}"


def _window(capture: Capture) -> str:
    return f"was limited by {capture.window}" if capture.window else "was recorded throughout"
