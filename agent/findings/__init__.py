"""What is worth changing: each finding has evidence, a remedy and what is at stake.

benchmarks/score_card.py checks them on programs whose causes are known.
"""

from __future__ import annotations

import math
from typing import Iterable, Iterator

from ..analysis.cores import with_core_counters
from ..analysis.finding import Finding
from ..analysis.growth import marks_of
from ..analysis.phases import Phase
from ..analysis.processes import ProcessAnalysis
from ..analysis.reported import ReportedPhase
from ..analysis.results import MemoryUse, Steps
from ..analysis.run import Run
from ..analysis.step_ranges import later_ranges
from ..analysis.timing import Evidence, Timing
from ..analysis.window import STARTUP, Selection
from . import (
    copies,
    cores,
    custom_ops,
    dispatch,
    garbage,
    gpus,
    loaders,
    memory,
    operators,
    python,
    shapes,
    slow_iterations,
    slowdowns,
    sparse,
    stalls,
    startup,
    syncs,
    threads,
)
from .advice import advice
from .common import Subject, add_stack
from .onednn import of_reorders
from .out_of_memory import of_failure
from .ranking import ranked
from .whole_loop import for_whole_loop
from .workers import of_run

__all__ = [
    "add_stack",
    "advice",
    "of_failure",
    "of_memory",
    "of_process",
    "of_reorders",
    "of_run",
    "ranked",
]

_OF_PYTHON = (syncs, loaders, dispatch, python, garbage, copies, custom_ops)
_OF_ENGINE = (operators, gpus, sparse, shapes, threads)
_PHASES_SEARCHED = 8
# Of the time after start-up, what a loop, and what one-off work, must take to be searched.
_LEAST_LOOP_SHARE, _LEAST_ONE_OFF_SHARE = 0.02, 0.2


def of_process(analysis: ProcessAnalysis, run: Run, counted: Run) -> Iterator[Finding]:
    """The processes of `counted` have curves that go on to the end of a full file."""
    whole = sum(phase.wall for phase in analysis.reported if phase.kind != STARTUP)
    for place, phase in enumerate(() if analysis.process.has_unseen_queue else analysis.reported):
        least = whole * (_LEAST_LOOP_SHARE if phase.steps else _LEAST_ONE_OFF_SHARE)
        if phase is analysis.reported_main or (place < _PHASES_SEARCHED and phase.wall >= least):
            yield from _of_phase(analysis, phase, run, counted)
    yield from slowdowns.of_process(analysis, run)
    yield from stalls.of_process(analysis, run)
    yield from startup.of_process(analysis)


def _of_phase(
    analysis: ProcessAnalysis, whole: ReportedPhase, run: Run, counted: Run
) -> Iterator[Finding]:
    subject = _in_detail(analysis, whole, run)
    summed = _from_counters(analysis, whole, counted)
    if subject:
        families = (*(_OF_PYTHON if subject.process.threads else ()), *_OF_ENGINE)
        families += () if summed else (cores,)
        found = _in_phase(subject, (f for family in families for f in family.find(subject)))
        yield from found if analysis.late is None else for_whole_loop(found, subject, whole)
        if subject.process.threads:
            views = _with_slow_steps(analysis, whole, run)
            later = list(later_ranges(analysis, whole))
            for view, finding in slow_iterations.find(views, whole, later):
                yield from _in_phase(view, [finding])
    if summed:
        yield from _in_phase(summed, cores.find(summed))


def _in_detail(analysis: ProcessAnalysis, whole: ReportedPhase, run: Run) -> Subject | None:
    if not (seen := analysis.seen_in(whole)):
        return None
    process, phase = seen
    return _subject(analysis, phase, run.excerpts if process.is_excerpts and run.excerpts else run)


def _with_slow_steps(
    analysis: ProcessAnalysis, whole: ReportedPhase, run: Run
) -> Iterator[Subject]:
    """The loop in the timeline, and in the excerpts."""
    if whole.detail:
        yield _subject(analysis, whole.detail, run)
    for phase in analysis.late.all_in_excerpts if analysis.late is not None else ():
        if run.excerpts and phase.loop and phase.loop.key == whole.key:
            yield _subject(analysis, phase, run.excerpts)


def _from_counters(analysis: ProcessAnalysis, whole: ReportedPhase, counted: Run) -> Subject | None:
    """A phase that goes on past the timeline, as far as its counters of the cores do."""
    periods = with_core_counters(analysis.process, whole.periods)
    # What a GPU did meanwhile is not known there.
    if analysis.process.gpus or not periods.between(analysis.process.end, math.inf):
        return None
    timing = Timing(whole.time, Evidence(), whole.steps or Steps())
    phase = Phase(whole.kind, whole.src, periods, periods.total(), timing)
    return _subject(analysis, phase, counted)


def of_memory(
    analysis: ProcessAnalysis, run: Run, counted: Run, uses: dict[str, MemoryUse]
) -> Iterator[Finding]:
    """`counted` has the process and its helpers, with curves that go on to the end."""
    if not (main := analysis.reported_main):
        return
    subject = _in_detail(analysis, main, run)
    marks = marks_of(main.detail.loop if main.detail else None, later_ranges(analysis, main))
    helpers = [
        own
        for own in counted.processes.values()
        if own.is_helper and main.periods.between(own.start, own.end)
    ]
    whole = memory.WholeLoop(counted.processes[analysis.process.pid], helpers, marks, run.start)
    for finding in memory.of_main_loop(subject, whole, uses):
        finding.phase, finding.phase_src = main.kind, main.src
        yield finding


def _subject(analysis: ProcessAnalysis, phase: Phase, run: Run) -> Subject:
    process = run.processes.get(analysis.process.pid, analysis.process)
    others = [
        other
        for other in run.processes.values()
        if other is not process and phase.periods.between(other.start, other.end)
    ]
    return Subject(process, phase, *analysis.timed(phase), others)


def _in_phase(subject: Subject, findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        finding.phase, finding.phase_src = subject.phase.kind, subject.phase.src
        if not finding.stack:
            add_stack(finding, [Selection(subject.process, started=subject.phase.periods)])
        yield finding
