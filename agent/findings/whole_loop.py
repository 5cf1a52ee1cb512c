"""Carries what the detail of a full file shows over to the whole of its loop."""

from __future__ import annotations

from typing import Iterable, Iterator

from ..analysis.finding import Finding
from ..analysis.reported import ReportedPhase
from ..units import plural
from .common import Subject

# Their time is in one part of the breakdown, which shows whether they went on.
_PARTS = {"starved-loader": "data", "copies": "copy", "slow-python": "python"}


def for_whole_loop(
    findings: Iterable[Finding], seen: Subject, whole: ReportedPhase
) -> Iterator[Finding]:
    """So that their stakes can be weighed against those that were measured over the whole run."""
    steps, all_steps = seen.steps.measured, whole.steps.measured if whole.steps else 0
    if all_steps and not steps:  # its warm-up alone says nothing of the loop
        return
    for finding in findings:
        if all_steps > steps:
            finding.evidence += f" That is of {steps:,} of its {plural(all_steps, 'step')}"
            if finding.at_stake_ms:
                finding.at_stake_ms = round(finding.at_stake_ms * _scale(finding, seen, whole), 3)
                finding.evidence += ", and the stake is an estimate for all"
            finding.evidence += "."
        yield finding


def _scale(finding: Finding, seen: Subject, whole: ReportedPhase) -> float:
    assert whole.steps
    scales = [whole.steps.measured / seen.steps.measured]
    pairs = [(whole.time.wall_ms, seen.time.wall_ms)]
    if part := _PARTS.get(finding.kind):
        pairs.append((whole.time.parts()[part], seen.time.parts()[part]))
    return max(min(scales + [own / known for own, known in pairs if known > 0]), 1.0)
