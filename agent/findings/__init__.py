"""What is worth changing: each finding has evidence, a remedy and what is at stake.

benchmarks/score_card.py checks them on programs whose causes are known.
"""

from __future__ import annotations

from typing import Iterable, Iterator

from ..analysis.finding import Finding
from ..analysis.phases import Phase
from ..analysis.processes import ProcessAnalysis
from ..analysis.results import MemoryUse
from ..analysis.run import Run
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

_OF_PYTHON = (syncs, loaders, dispatch, python, garbage, copies, custom_ops, slow_iterations)
_OF_ENGINE = (operators, gpus, sparse, shapes, threads, cores)
_PHASES_SEARCHED = 8
# Of the time after start-up, what a loop, and what one-off work, must take to be searched.
_LEAST_LOOP_SHARE, _LEAST_ONE_OFF_SHARE = 0.02, 0.2


def of_process(analysis: ProcessAnalysis, run: Run) -> Iterator[Finding]:
    whole = sum(phase.wall for phase in analysis.phases if phase.kind != STARTUP)
    families = (*(_OF_PYTHON if analysis.process.threads else ()), *_OF_ENGINE)
    for place, phase in enumerate(analysis.phases):
        least = whole * (_LEAST_LOOP_SHARE if phase.loop else _LEAST_ONE_OFF_SHARE)
        if phase is analysis.main or (place < _PHASES_SEARCHED and phase.wall >= least):
            subject = _subject(analysis, phase, run)
            yield from _in_phase(subject, (f for family in families for f in family.find(subject)))
    yield from stalls.of_process(analysis, run)
    yield from startup.of_process(analysis)


def of_memory(analysis: ProcessAnalysis, run: Run, uses: dict[str, MemoryUse]) -> Iterator[Finding]:
    if analysis.main:
        subject = _subject(analysis, analysis.main, run)
        yield from _in_phase(subject, memory.of_main_loop(subject, uses))


def _subject(analysis: ProcessAnalysis, phase: Phase, run: Run) -> Subject:
    others = [
        other
        for other in run.processes.values()
        if other is not analysis.process and phase.periods.between(other.start, other.end)
    ]
    return Subject(analysis.process, phase, *analysis.timed(phase), others)


def _in_phase(subject: Subject, findings: Iterable[Finding]) -> Iterator[Finding]:
    for finding in findings:
        finding.phase, finding.phase_src = subject.phase.kind, subject.phase.src
        if not finding.stack:
            add_stack(finding, [Selection(subject.process, started=subject.phase.periods)])
        yield finding
