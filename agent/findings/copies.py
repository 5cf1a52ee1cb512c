"""Work that a blocking call does itself: copying to or from NumPy, and writing a checkpoint."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import Finding
from ..trace import kinds
from ..units import duration, plural
from .common import Subject, at, by_line

COPY_SHARE = 0.30
CHECKPOINT_SHARE = 0.20


def find(subject: Subject) -> Iterator[Finding]:
    yield from _copies(subject)
    yield from _checkpoints(subject)


def _copies(subject: Subject) -> Iterator[Finding]:
    time = subject.time
    lines = by_line(subject.evidence.own_work, lambda site: not kinds.writes_file(site.name))
    stake = min(sum(subject.recurring_ms(tally) for _, tally in lines), time.copy_ms)
    if time.share(stake) < COPY_SHARE:
        return
    yield Finding(
        "copies",
        f"Copying between NumPy and MXNet takes {time.share(time.copy_ms):.0%} of the time, "
        f"most{at(lines[0][0]) or ' of it in one place'}.",
        lines[0][0],
        evidence="Apart from waiting for operators, the copies took "
        + ", ".join(f"{duration(tally.us / 1000)}{at(src)}" for src, tally in lines[:3])
        + ".",
        remedy="Keep the data in NDArrays from step to step. Slice or reduce an array before "
        "asnumpy, and copy in only what has changed, in the smallest data type.",
        at_stake_ms=round(stake, 3),
    )


def _checkpoints(subject: Subject) -> Iterator[Finding]:
    time, work = subject.time, subject.evidence.own_work
    for src, tally in by_line(work, lambda site: kinds.writes_file(site.name))[:1]:
        stake = min(tally.us / 1000, time.python_ms + time.compute_ms)
        if tally.count > 1 and time.share(stake) >= CHECKPOINT_SHARE:
            site = next(s for s in work if s.args.src == src and kinds.writes_file(s.name))
            yield Finding(
                "checkpoints",
                f"Writing files with {site.args.via or site.name}{at(src)} takes "
                f"{time.share(stake):.0%} of the time.",
                src,
                evidence=f"{plural(tally.count, 'save')} took "
                f"{duration(tally.us / 1000 / tally.count)} each, without waits for other work.",
                remedy="Save less often, save only the parameters that change, or save to a "
                "faster disk.",
                at_stake_ms=round(stake, 3),
            )
