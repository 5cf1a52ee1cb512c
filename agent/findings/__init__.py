"""What is worth changing: each finding has evidence, a remedy and the time at stake.

benchmarks/remedies.py applies each remedy to an example and measures the gain.
"""

from __future__ import annotations

from typing import Iterable, Iterator

from ..analysis.phases import Phase
from ..analysis.processes import ProcessAnalysis
from ..analysis.results import Finding
from ..analysis.run import ProcessRun, Run
from ..analysis.window import NOT_LOOPS, STARTUP, Selection
from . import copies, custom_ops, dispatch, loaders, python, syncs
from .advice import advice
from .common import Subject, add_stack
from .memory import of_memory
from .onednn import of_reorders

__all__ = ["add_stack", "advice", "of_memory", "of_process", "of_reorders", "ranked"]

# Below this, a change would be lost in the noise between two runs.
MIN_STAKE_MS = 10.0

_FAMILIES = (syncs, loaders, dispatch, python, copies, custom_ops)
_PHASES_SEARCHED = 8
# Of the time after start-up, what a loop, and what one-off work, must take to be searched.
_LEAST_LOOP_SHARE, _LEAST_ONE_OFF_SHARE = 0.02, 0.2


def ranked(findings: Iterable[Finding]) -> list[Finding]:
    worthwhile = (f for f in findings if f.at_stake_ms is None or f.at_stake_ms >= MIN_STAKE_MS)
    return sorted(worthwhile, key=lambda finding: -(finding.at_stake_ms or 0.0))


def of_process(analysis: ProcessAnalysis, run: Run) -> list[Finding]:
    found = list(_of_phases(analysis, run))
    # One-off work holds a loop's first turn and the end of its last, and so shows the same causes.
    of_loops = {(f.kind, f.src) for f in found if f.phase not in NOT_LOOPS}
    return [f for f in found if f.phase not in NOT_LOOPS or (f.kind, f.src) not in of_loops]


def _of_phases(analysis: ProcessAnalysis, run: Run) -> Iterator[Finding]:
    whole = sum(phase.wall for phase in analysis.phases if phase.kind != STARTUP)
    for place, phase in enumerate(analysis.phases):
        least = whole * (_LEAST_LOOP_SHARE if phase.loop else _LEAST_ONE_OFF_SHARE)
        is_main = phase is analysis.main
        if not (is_main or (place < _PHASES_SEARCHED and phase.wall >= least)):
            continue
        # A single iteration is judged with the rest of the program's work.
        is_single = phase.loop and not phase.timing.steps.measured
        timing = analysis.timing if is_main and is_single else phase.timing
        subject = Subject(analysis.process, phase, *timing, _others(run, analysis.process, phase))
        for family in _FAMILIES if analysis.process.threads else ():
            for finding in family.find(subject):
                finding.phase, finding.phase_src = phase.kind, phase.src
                if not finding.stack:
                    add_stack(finding, [Selection(analysis.process, started=phase.periods)])
                yield finding


def _others(run: Run, process: ProcessRun, phase: Phase) -> list[ProcessRun]:
    others = (other for other in run.processes.values() if other is not process)
    return [other for other in others if phase.periods.between(other.start, other.end)]
