"""Plain Python between two calls of MXNet."""

from __future__ import annotations

from typing import Iterator

from ..analysis.accounting import Gap
from ..analysis.results import Finding
from ..units import duration, plural
from .common import Subject

PYTHON_SHARE = 0.30
_LEAST_SHARE_OF_PLACE = 0.10
_MOSTLY = 0.6


def find(subject: Subject) -> Iterator[Finding]:
    time, gaps = subject.time, subject.evidence.gaps
    saving = subject.gaps_in_saving()
    recurring = {
        gap: subject.recurring_ms(tally) for gap, tally in gaps.items() if gap not in saving
    }
    places = [gap for gap, ms in recurring.items() if time.share(ms) >= _LEAST_SHARE_OF_PLACE]
    places.sort(key=recurring.__getitem__, reverse=True)
    stake = min(sum(map(recurring.__getitem__, places)), time.python_ms)
    if time.share(stake) < PYTHON_SHARE:
        return
    (after, before), tally = places[0], gaps[places[0]]
    asleep = subject.evidence.sleeps[places[0]] / tally.us
    others = f" The thread slept for {asleep:.0%} of that." if asleep >= _MOSTLY else ""
    others += "".join(
        f" Another {time.share(recurring[gap]):.0%} goes to code {_between(gap)}."
        for gap in places[1:]
    )
    yield Finding(
        "slow-python",
        f"Python code {_between(places[0])} takes "
        f"{time.share(min(recurring[places[0]], stake)):.0%} of the time.",
        before or after,
        evidence=f"It ran {plural(tally.count, 'time')}, for "
        f"{duration(tally.us / 1000 / tally.count)} each, without a call to MXNet.{others}",
        remedy=f"{_remedy(subject, places[0], asleep)} cProfile or py-spy shows the function.",
        at_stake_ms=round(stake, 3),
    )


def _between(gap: Gap) -> str:
    if gap[0] and gap[0] == gap[1]:
        return f"between the MXNet calls of {gap[0]}"
    sides = (f"{word} {src}" for word, src in zip(("after", "before"), gap) if src)
    return " and ".join(sides) or "between MXNet calls"


def _remedy(subject: Subject, gap: Gap, asleep: float) -> str:
    if all(map(subject.is_in_library, gap)):
        return "That line calls a library's loop, so look among its options for workers or a cache."
    if asleep >= _MOSTLY:
        return "Unless it waits for requests, let another thread do that waiting ahead of time."
    where = "other processes" if subject.steps.serving else "DataLoader workers"
    return f"Move that code out of the loop, vectorise it, or run it in {where}."
