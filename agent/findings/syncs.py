"""Waits that make Python and the engine take turns."""

from __future__ import annotations

from typing import Iterator

from ..analysis.finding import NOTE, WARNING, Finding
from ..analysis.phrases import at
from ..analysis.run import Site, calls_model, is_read, is_saving
from ..analysis.thread_steps import TRAIN
from ..trace import kinds
from ..trace.kinds import Kind
from ..units import duration, plural
from .common import MIN_TIMES, Subject, by_line

SYNC_SHARE, _WARNING_SHARE = 0.10, 0.20
_CALLS_SEARCHED = 20_000
_MOST = 0.9


def find(subject: Subject) -> Iterator[Finding]:
    steps, time, evidence = subject.steps, subject.time, subject.evidence
    # A server has to read what it answers with.
    if steps.measured < MIN_TIMES or steps.serving or not time.engine_busy_ms:
        return
    if subject.process.has_launch_times:
        return
    trains = steps.kind == TRAIN

    def can_wait(site: Site) -> bool:
        # A model that reads a value while it predicts, as a search does, needs it at once.
        return is_read(site) and not is_saving(site) and (trains or not site.args.layer)

    # Inference has to read each result once, and a step may call its model several times.
    results = max((t.count for site, t in evidence.calls.items() if calls_model(site)), default=0)
    least = steps.measured * _MOST if trains else max(steps.measured, results) * (1 + _MOST)
    regular = [
        (src, tally)
        for src, tally in by_line(evidence.calls, can_wait)
        if tally.count >= least
        and tally.pieces >= _MOST * evidence.pieces
        and not subject.is_in_library(src)
    ]
    # Without the sync, Python could do its own work while the engine does this step's.
    blocked_ms = min(sum(tally.us for _, tally in regular) / 1000, time.compute_ms)
    idle_ms = time.wall_ms - time.engine_busy_ms - time.communication_ms
    # A step's operators cannot hide another step's long pause.
    times = [group.time for group in steps.series] or [time]
    overlap_ms = sum(min(t.compute_ms, t.dispatch_ms + t.data_ms + t.python_ms) for t in times)
    stake = min(blocked_ms, idle_ms, overlap_ms)
    if not regular or time.share(stake) < SYNC_SHARE:
        return
    src, tally = regular[0]
    own = [site for site in evidence.calls if site.args.src == src and can_wait(site)]
    site = max(own, key=lambda site: evidence.calls[site].us)
    other_lines = [line for line, _ in regular[1:4] if line]
    others = f" Each step also waits at {', '.join(other_lines)}." if other_lines else ""
    yield Finding(
        "sync-every-step",
        f"{' via '.join(filter(None, (site.name, site.args.via)))}{at(src)} waits for the engine "
        "in every step, so Python and the engine take turns.",
        src,
        evidence=f"{plural(tally.count, 'wait')} in {plural(steps.measured, 'step')} took "
        f"{duration(tally.us / 1000)}, and the engine stood idle for "
        f"{time.share(time.wall_ms - time.engine_busy_ms):.0%} of the time.{others}",
        remedy=_remedy(subject, site),
        at_stake_ms=round(stake, 3),
        # A wait in each step also keeps the queue short, which is worth a little time.
        severity=WARNING if time.share(stake) >= _WARNING_SHARE else NOTE,
    )


def _remedy(subject: Subject, site: Site) -> str:
    if (site.args.via or "").endswith("clip_global_norm"):
        return "Pass check_isfinite=False to clip_global_norm, which then reads nothing."
    if subject.steps.kind == TRAIN and _comes_between_predictions(subject, site):
        return (
            "If the next input depends on this value, as on an agent's action, it cannot be read "
            "later: choose for several environments in one call, so that each wait serves more "
            "work. If it is only logged, keep it as an NDArray until the end."
        )
    return (
        "Keep running values as NDArrays and read them every few steps, or read a step's result "
        "only after the next step is queued."
    )


def _comes_between_predictions(subject: Subject, read: Site) -> bool:
    """Whether a forward pass mostly comes before it, and another one before any backward pass."""
    process, (start, end) = subject.process, subject.periods.extent()
    between = others = 0
    for calls in map(process.calls, process.busiest_threads[:1]):
        rows = calls.sites[calls.starting_in(start, end)][:_CALLS_SEARCHED]
        is_after_forward, reads = False, 0
        for site in map(process.sites.__getitem__, rows):
            if site is read:
                reads += is_after_forward
                others += not is_after_forward
            elif site.name in kinds.BACKWARD_CALLS:
                is_after_forward, reads, others = False, 0, others + reads
            elif site.kind is Kind.MODEL_CALL and not site.name.lower().rstrip(
                "0123456789"
            ).endswith("loss"):
                is_after_forward, reads, between = True, 0, between + reads
    return between > others
