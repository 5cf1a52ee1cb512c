"""Which findings to show, and in what order: the likeliest cause first, and no mere symptom."""

from __future__ import annotations

from typing import Iterable

from ..analysis.finding import NOTE, Finding
from ..analysis.window import NOT_LOOPS

# Below these, a change would be lost in the noise between two runs.
MIN_STAKE_MS, MIN_STAKE_BYTES = 10.0, 1_000_000
# So much memory at stake weighs as much as all of the time.
_BYTES_LIKE_ALL_TIME = 100e6
# Nothing else matters until these are mended.
_FAILURES = ("out-of-memory", "worker-died", "stall")

_WAITING = ("starved-loader", "slow-python", "slow-iterations", "slow-startup")
_OF_OPERATORS = ("slow-operator", "dominant-operator", "slow-iterations")
_OF_PYTHON = ("slow-python", "not-hybridized", "tiny-operators", "launch-bound", "sync-every-step")
# For each cause, the kinds in which the same time shows again.
_SYMPTOMS = {
    "stall": _WAITING,
    "too-many-threads": ("dominant-operator",),
    "many-shapes": _OF_OPERATORS,
    "storage-fallback": _OF_OPERATORS,
    "dense-gradient": _OF_OPERATORS,
    "thread-per-request": _OF_OPERATORS,
    "slow-operator": ("dominant-operator",),
    "checkpoints": ("slow-iterations",),
    "starved-loader": ("slow-iterations",),
    "slow-iterations": ("slow-python",),
}
# For each cause, the findings that it comes before, whatever their stakes.
_CONSEQUENCES = {
    "slowdown": (*_OF_OPERATORS, *_OF_PYTHON, "starved-loader", "checkpoints", "copies"),
    "many-shapes": ("process-memory-growth", "pool-memory"),
    "queue-backlog": ("pool-memory",),
    "too-many-threads": _OF_PYTHON,
}


def ranked(findings: Iterable[Finding], wall_ms: float = 0.0) -> list[Finding]:
    """`wall_ms` is the time against which stakes of memory are weighed."""
    found = list(filter(_is_worthwhile, findings))
    found = [own for own in found if not any(_explains(other, own) for other in found)]

    def weight(finding: Finding) -> float:
        of_memory = min((finding.at_stake_bytes or 0) / _BYTES_LIKE_ALL_TIME, 1.0) * wall_ms
        # A busy machine slows the program's own faults too, and those it can mend.
        part = 0.5 if finding.kind == "cpu-starved" else 1.0
        return max(part * (finding.at_stake_ms or 0.0), of_memory)

    def order(finding: Finding) -> tuple[int, bool, float, bool]:
        consequences = [f for f in found if f.kind in _CONSEQUENCES.get(finding.kind, ())]
        is_failure = finding.kind in _FAILURES and finding.severity != NOTE
        failure = _FAILURES.index(finding.kind) if is_failure else len(_FAILURES)
        heaviest = max(map(weight, [finding, *consequences]))
        return failure, finding.severity == NOTE, -heaviest, not consequences

    return sorted(found, key=order)


def _is_worthwhile(finding: Finding) -> bool:
    if finding.at_stake_ms is None:
        return finding.at_stake_bytes is None or finding.at_stake_bytes >= MIN_STAKE_BYTES
    return finding.at_stake_ms >= MIN_STAKE_MS or (finding.at_stake_bytes or 0) >= MIN_STAKE_BYTES


def _is_part_of_slowdown(slowdown: Finding, finding: Finding) -> bool:
    """Those two would only say again that the line is slow, or that its steps are."""
    costs = slowdown.slowdown.costs if slowdown.slowdown else []
    most = max((cost.after_ms - cost.before_ms for cost in costs), default=0.0)
    lines = {slowdown.src, *(c.src for c in costs if 2 * (c.after_ms - c.before_ms) >= most)}
    return (
        finding.kind in ("slow-python", "slow-iterations")
        and (finding.function_src or finding.src) in lines - {None}
        and (slowdown.severity != NOTE or finding.severity == NOTE)
        and 2 * (slowdown.at_stake_ms or 0.0) >= (finding.at_stake_ms or 0.0)
    )


def _explains(cause: Finding, finding: Finding) -> bool:
    if (cause.kind, cause.src, cause.operators) == (finding.kind, finding.src, finding.operators):
        # One-off work holds a loop's first turn and the end of its last.
        is_same_place = finding.src is not None or finding.kind not in _OF_PYTHON
        return (
            is_same_place and finding.phase in NOT_LOOPS and cause.phase not in (*NOT_LOOPS, None)
        )
    if cause.kind == "slowdown":
        return _is_part_of_slowdown(cause, finding)
    if finding.kind not in _SYMPTOMS.get(cause.kind, ()):
        return False
    if cause.operators and finding.operators:
        return finding.operators[0] in cause.operators and cause.phase == finding.phase
    is_same_phase = cause.phase is None or (cause.phase, cause.phase_src) == (
        finding.phase,
        finding.phase_src,
    )
    return is_same_phase and 2 * (cause.at_stake_ms or 0.0) >= (finding.at_stake_ms or 0.0)
