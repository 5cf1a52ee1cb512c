"""A loop that waits for its batches."""

from __future__ import annotations

from typing import Iterator

from ..analysis.results import Finding
from ..trace.kinds import Kind
from ..units import duration, plural
from .common import Subject, at, by_line

DATA_SHARE = 0.20

_LESS_WORK = "do the per-sample work once, before the loop."


def find(subject: Subject) -> Iterator[Finding]:
    time, calls = subject.time, subject.evidence.calls
    fetches = by_line(calls, lambda site: site.kind is Kind.FETCH)
    stake = min(sum(subject.recurring_ms(tally) for _, tally in fetches), time.data_ms)
    if time.share(stake) < DATA_SHARE:
        return
    src, tally = max(fetches, key=lambda line: subject.recurring_ms(line[1]))
    own = [site for site in calls if site.kind is Kind.FETCH and site.args.src == src]
    loader = max(own, key=lambda site: calls[site].us).name
    yield Finding(
        "starved-loader",
        f"The loop{at(src)} waits for data {time.share(time.data_ms):.0%} of the time.",
        src,
        evidence=f"Fetching {tally.count:,} batches took {duration(tally.us / 1000)}, "
        f"{duration(tally.us / 1000 / tally.count)} each, and the engine was busy "
        f"{time.share(time.engine_busy_ms):.0%} of the time.",
        remedy=_remedy(subject, loader),
        at_stake_ms=round(time.data_ms, 3),
    )


def _remedy(subject: Subject, loader: str) -> str:
    if loader == "PrefetchingIter":
        return f"The iterator prefetches already, so {_LESS_WORK}"
    if loader == "MXDataIter":
        return f"Give the iterator more preprocess_threads if cores are free, or {_LESS_WORK}"
    if loader != "DataLoader":
        return f"Wrap the {loader} in mx.io.PrefetchingIter, or {_LESS_WORK}"
    workers, cores = subject.workers, subject.process.process.info.cores
    if cores and workers >= cores:
        has = f"{plural(workers, 'worker')} on {plural(cores, 'core')}"
        return f"The loader has {has}. More help only if samples wait for I/O. Else {_LESS_WORK}"
    return f"Give the DataLoader more num_workers, or {_LESS_WORK}"
