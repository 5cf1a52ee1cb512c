"""Plain Python between two calls of MXNet."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import Finding
from ..units import duration, plural
from .common import Subject

PYTHON_SHARE = 0.30


def find(subject: Subject) -> Iterator[Finding]:
    time, gaps = subject.time, subject.evidence.gaps
    if not gaps:
        return
    after, before = gap = max(gaps, key=lambda gap: subject.recurring_ms(gaps[gap]))
    tally = gaps[gap]
    stake = min(subject.recurring_ms(tally), time.python_ms)
    if time.share(stake) < PYTHON_SHARE:
        return
    place = " and ".join(
        f"{word} {src}" for word, src in (("after", after), ("before", before)) if src
    )
    yield Finding(
        "slow-python",
        f"Python code {place or 'between MXNet calls'} takes {time.share(stake):.0%} of the time.",
        before or after,
        evidence=f"It ran {plural(tally.count, 'time')}, for "
        f"{duration(tally.us / 1000 / tally.count)} each, without a call to MXNet.",
        remedy="Move that code out of the loop, vectorise it, or run it in "
        f"{'other processes' if subject.steps.serving else 'DataLoader workers'}. "
        "cProfile or py-spy shows which function it is.",
        at_stake_ms=round(stake, 3),
    )
