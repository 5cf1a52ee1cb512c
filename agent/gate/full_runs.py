"""Says which figures a full file can give, and refuses one that has too little for them."""

from __future__ import annotations

from typing import Iterable, Iterator, Sequence

from ..analysis.iteration_sums import BETWEEN, WHOLE, PhaseSums
from ..analysis.phases import Phases
from ..analysis.run import Run
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import OTHER, STARTUP, Window
from ..trace import TraceError, kinds
from ..trace.kinds import Kind
from ..units import plural
from .past_limit import LateWork, PastLimit

# Fewer cannot show which of a step's allocations are made once.
LEAST_STEPS = 3

_ONLY_TOTALS = "it has the work of some processes only as totals"
_PER_RUN = "or compare whole runs with --per run"


def refusal(run: Run, problem: str, way_out: str = "") -> TraceError:
    return TraceError(
        run.trace.path,
        f"the file is full, and {problem}; raise MXPROF_MAX_SIZE, or record less, as with "
        f"MXPROF_STEPS=:50{f', {way_out}' if way_out else ''}",
    )


def past_limits(run: Run, all_phases: Iterable[Phases], window: Window) -> dict[int, PastLimit]:
    """Of the processes that have a part of the window after the end of their timelines."""
    return {
        phases.process.pid: PastLimit(run, phases)
        for phases in all_phases
        if phases.process.process.truncated and not _is_in_timeline(run, phases, window)
    }


def _is_in_timeline(run: Run, phases: Phases, window: Window) -> bool:
    """The only window that can reach past it is that of all loops of one kind."""
    loops = [loop for loop in phases.loops if loop.kind == (window.phase or phases.main_kind)]
    last = max((loop.numbers[row] for loop in loops for row in loop.measured), default=0)
    if (
        window.period(run.start)[1] <= phases.process.end
        or (window.steps and window.steps.stop <= last)
        or (window.phase == STARTUP and phases.loops)
    ):
        return True
    intervals = phases.process.process.intervals
    later = {own.src for each in intervals for own in each.loops if own.kind == window.phase}
    is_of_loops = window.phase in (TRAIN, INFERENCE) and not (window.steps or window.time)
    if window.is_whole or (is_of_loops and (not window.src or later <= {window.src})):
        return False
    steps = f"--steps :{last} or " if last else ""
    seconds = (phases.process.end - run.start) // 1000 / 1000
    raise refusal(
        run,
        f"{window.describe()} reaches past the end of its timeline",
        f"or stay within {steps}--time :{seconds}",
    )


def check_processes(run: Run, pids: Iterable[int], is_by_step: bool, by_test: bool) -> None:
    """For a window that reaches past the timeline."""
    measured = {pid: run.trace.processes[pid] for pid in pids}
    if any(own.truncated and own.truncated_ts is None for own in measured.values()):
        raise refusal(run, _ONLY_TOTALS)
    for total in run.trace.totals:
        process, kind = run.processes[total.pid], kinds.classify(total.like())
        is_unseen = total.pid not in measured and (
            process.process.is_shared or not process.is_helper
        )
        if kind is Kind.TEST and by_test:
            raise refusal(run, "its later tests have no detail", _PER_RUN)
        if is_unseen and (kind is Kind.STEP or (kind in kinds.ENGINE and not is_by_step)):
            raise refusal(run, _ONLY_TOTALS)


def late_by_phase(
    run: Run, past: PastLimit, sums: dict[str, PhaseSums], of_all: dict[str, PhaseSums]
) -> dict[str, LateWork]:
    """Takes the phases out of `sums` that the timeline lacks too much of.

    `of_all` has the phases that a window leaves out, too.
    """
    main = next(iter(sums))
    if main == WHOLE:
        if past.process.process.shared_rows:
            raise refusal(run, "its totals share rows, so the work of whole runs is not known")
        return {WHOLE: past.add_to_whole(sums[WHOLE])}
    if not past.has_countable_steps:
        raise refusal(run, "only a timeline shows where this program's steps end", _PER_RUN)
    if sums[main].iterations < LEAST_STEPS:
        raise too_few_steps(run, main, sums[main].iterations)
    lates = past.by_phase(of_all)
    sums.pop(OTHER, None)
    if INFERENCE in sums and sums[INFERENCE].iterations < LEAST_STEPS and past.steps[INFERENCE]:
        del sums[INFERENCE]
    return {key: late for key, late in lates.items() if key in sums}


def check_as_first_release(run: Run, past: PastLimit, phases: Phases) -> None:
    """That release charged a step with all that came before it, which totals cannot show."""
    if len(past.steps) > 1 or any(past.entries.values()):
        problem = "its steps cannot be measured as those of mxprof 0.1 were"
        raise refusal(run, problem, "or record the base again")
    phases.loops = list(filter(None, map(past.whole_part, phases.loops)))


def notes(main: str, lates: Sequence[LateWork]) -> Iterator[str]:
    if main == WHOLE:
        yield (
            "A trace is full, so shapes are not compared, nor the allocations of lines that ran "
            "after the limit. Python's time is that of the timeline."
        )
        return
    yield (
        "A trace is full. Counts, work, the step's time, the peak and leaks cover the whole run. "
        "Allocations, shapes, loaders' workers and the times of parts are those of its timeline."
    )
    if not all(late.is_complete for late in lates):
        yield (
            "After the size limit, some work shares rows, never ran, or has no stack that shows "
            "its loop. A change of counts or work there may be missed. Raise MXPROF_MAX_SIZE, and "
            "end the program with mx.nd.waitall()."
        )


def too_few_steps(run: Run, kind: str, count: int) -> TraceError:
    steps = plural(count, f"whole {'training' if kind == TRAIN else kind} step")
    problem = f"its timeline has {steps} after warm-up, where the gate needs {LEAST_STEPS}"
    return refusal(run, problem, _PER_RUN)


def unmeasured(pasts: Sequence[PastLimit], measured: Sequence[str]) -> Iterator[str]:
    """The phases that the run has, or may have, and that `measured` lacks."""
    if INFERENCE not in measured and any(past.steps[INFERENCE] for past in pasts):
        yield INFERENCE
    if any(past.entries[measured[0]] for past in pasts):
        yield BETWEEN
    yield OTHER
