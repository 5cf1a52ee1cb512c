"""Work that a blocking call does itself: copying to or from NumPy, and writing a checkpoint."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator

from ..analysis.finding import Finding
from ..analysis.gpu_work import is_host_copy
from ..analysis.operator_runs import total_ms
from ..analysis.phrases import at
from ..analysis.run import Site, is_saving
from ..units import duration
from .common import Subject, by_line

COPY_SHARE = 0.30
CHECKPOINT_SHARE = 0.20


def find(subject: Subject) -> Iterator[Finding]:
    yield from _copies(subject)
    yield from _checkpoints(subject)


def _copies(subject: Subject) -> Iterator[Finding]:
    time = subject.time
    lines = by_line(subject.evidence.own_work, lambda site: not is_saving(site))
    stake = min(sum(subject.recurring_ms(tally) for _, tally in lines), time.copy_ms)
    if time.share(stake) < COPY_SHARE:
        return
    with_gpus = total_ms(runs for runs in subject.operators if is_host_copy(runs.site))
    # Copies with a GPU have a finding of their own, which knows their bytes.
    if time.share(min(with_gpus, time.copy_ms)) >= COPY_SHARE:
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
    time, evidence, saves = subject.time, subject.evidence, subject.saves()
    lines: dict[str | None, float] = collections.defaultdict(float)
    for site, tally in evidence.own_work.items():
        lines[site.args.src] += tally.us if is_saving(site) else 0
    for gap in subject.gaps_in_saving():
        lines[gap[0]] += evidence.gaps[gap].us
    stake = min(sum(lines.values()) / 1000, time.python_ms + time.copy_ms)
    if time.share(stake) >= CHECKPOINT_SHARE and _count(subject, saves.values()) > 1:
        costliest = [(saves[src], lines[src]) for src in sorted(saves, key=lambda s: -lines[s])[:3]]
        site = costliest[0][0]
        yield Finding(
            "checkpoints",
            f"Writing files with {site.args.via or site.name}{at(site.args.src)} takes "
            f"{time.share(stake):.0%} of the time.",
            site.args.src,
            evidence="Without waits for other work, saving took "
            + ", ".join(f"{duration(us / 1000)}{at(own.args.src)}" for own, us in costliest)
            + ".",
            remedy="Save less often, save only the parameters that change, or save to a faster "
            "disk.",
            at_stake_ms=round(stake, 3),
        )


def _count(subject: Subject, sites: Iterable[Site]) -> int:
    """A call may begin while the engine still runs the step before, and so in another phase."""
    wanted, process = {site.number for site in sites}, subject.process
    return sum(
        number in wanted and bool(subject.periods.between(start, start + us))
        for calls in map(process.calls, process.threads)
        for start, us, _, number in calls.rows()
    )
