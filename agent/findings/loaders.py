"""A loop that waits for its batches."""

from __future__ import annotations

import collections
from typing import Iterator, NamedTuple

from ..analysis.accounting import in_pairs
from ..analysis.drawing import Draw
from ..analysis.feeders import LOADER_WORKER, Feeder, find_feeders, waits_for_others
from ..analysis.hot_functions import Activity, HotFunction, hot_functions
from ..analysis.results import Finding
from ..analysis.samples import Sampled, sampled_in, time_of
from ..analysis.stacks import MXNET, USER
from ..trace.events import GIL
from ..trace.kinds import Kind
from ..units import duration, plural
from . import naming
from .common import Subject, at, by_line

DATA_SHARE = 0.20
_MOST = 0.5

_LESS_WORK = "do the per-sample work once, before the loop."


class _Loading(NamedTuple):
    """Who makes the batches: the `feeders`, or else the loop's own thread."""

    hot: list[HotFunction]
    feeders: list[Feeder]
    holds_gil: bool


def find(subject: Subject) -> Iterator[Finding]:
    time, calls, draws = subject.time, subject.evidence.calls, subject.evidence.draws
    fetches = by_line(calls, lambda site: site.kind is Kind.FETCH)
    fetch_ms = sum(subject.recurring_ms(tally) for _, tally in fetches)
    draw_ms = sum(map(subject.recurring_ms, draws.values()))
    if time.share(min(fetch_ms + draw_ms, time.data_ms)) < DATA_SHARE:
        return
    loading = _loading(subject)
    function, loader, draw = naming.named(loading.hot), None, None
    if fetch_ms >= draw_ms:
        src, tally = max(fetches, key=lambda line: subject.recurring_ms(line[1]))
        own = [site for site in calls if site.kind is Kind.FETCH and site.args.src == src]
        loader = max(own, key=lambda site: calls[site].us).name
        took = f"Fetching {tally.count:,} batches took {duration(tally.us / 1000)}, "
        took += f"{duration(tally.us / 1000 / tally.count)} each"
    else:
        draw = max(draws, key=lambda draw: (bool(draw.asker), draws[draw].us))
        user = subject.process.attributions[draw.asker].user
        src, us = user.src if user else subject.phase.src, sum(t.us for t in draws.values())
        took = f"Drawing batches{_source(draw)} took about {duration(us / 1000)}, "
        took += f"{duration(us / 1000 / max(subject.steps.measured, 1))} a step"
    where = _where(subject, loading.feeders)
    cause = ""
    if function:
        cause = f", {'most' if function.share >= _MOST else 'partly'} in {naming.place(function)}"
        cause += f" in {where}" if where else ""
    finding = Finding(
        "starved-loader",
        f"The loop{at(src)} waits for data {time.share(time.data_ms):.0%} of the time{cause}.",
        src,
        evidence=f"{took}, and the engine was busy {time.share(time.engine_busy_ms):.0%} of the "
        f"time.{naming.evidence(loading.hot, f'in {where}' if where else 'in the loader')}"
        + " That thread holds the GIL, so the loop's own calls wait for it too."
        * loading.holds_gil,
        remedy=_remedy(subject, loader, loading, function),
        at_stake_ms=round(time.data_ms, 3),
    )
    naming.point_at(finding, function, subject.process.attributions)
    if draw and draw.asker:
        library = subject.process.attributions[draw.asker].library
        finding.stack = finding.stack or draw.asker.labels()
        finding.library_line = library.label if library else finding.library_line
    yield finding


def _source(draw: Draw) -> str:
    is_known = draw.loader and draw.loader.owner == USER and draw.loader.name.isidentifier()
    return f" from {draw.loader.name}" if draw.loader and is_known else ""


def _loading(subject: Subject) -> _Loading:
    process, loop = subject.process, subject.evidence.samples
    own: list[Sampled] = []
    threads = set(loop.periods if loop else ())
    for (thread, gap), times in subject.evidence.periods.items():
        if gap is None:
            threads.add(thread)
            fetching = sampled_in(process, thread, in_pairs(times))
            own += (s for s in fetching if not (loop and loop.drawing and loop.drawing.of(s.stack)))
    own += loop.draws if loop else ()
    holds_gil = bool(loop and loop.loader_holds_gil)
    waits = [sample for sample in own if waits_for_others(sample)]
    feeders: list[Feeder] = []
    if holds_gil or time_of(s for s in own if s.state == GIL) + time_of(waits) > _MOST * time_of(
        own
    ):
        children = [p for p in subject.others if p.process.info.parent_pid == process.pid]
        # Under a fork server, a worker is no child of the loop's process.
        helpers = children or [p for p in subject.others if p.process.info.rank is None]
        stacks = [sample.stack for sample in waits if sample.stack]
        feeders = find_feeders([process, *helpers], subject.phase.periods, threads, stacks)
        # Where the loop only waits, its own frames say nothing of the cause.
        own = [sample for feeder in feeders for sample in feeder.samples]
    hot = hot_functions(own, process.attributions, subject.is_loop, may_be_loop=False)
    return _Loading(hot, feeders, holds_gil)


def _where(subject: Subject, feeders: list[Feeder]) -> str:
    times: dict[str, float] = collections.defaultdict(float)
    for process, _, samples in feeders:
        if process is subject.process:
            place = "another thread"
        elif process.process.info.role == LOADER_WORKER:
            place = "the DataLoader's workers"
        else:
            place = "another process"
        times[place] += time_of(samples)
    return max(times, key=times.__getitem__, default="")


def _remedy(
    subject: Subject, loader: str | None, loading: _Loading, function: HotFunction | None
) -> str:
    activity = function.activity if function and function.share >= _MOST else None
    if loading.holds_gil:
        return f"Load in processes and not in threads, or {_LESS_WORK}"
    if function and activity is Activity.CALLS_MXNET:
        if function.function.owner == MXNET:
            return (
                "The loader calls MXNet for each sample. Keep the dataset in NumPy arrays, or "
                "slice whole batches from it."
            )
        return (
            "Small operators cost more to queue than to run. Where it can be done, apply them to "
            "whole batches and not to each sample."
        )
    if loader:
        return _remedy_of_mxnets(subject, loader)
    if function and function.function.owner != USER:
        return "That is a library's loader, so look among its options for workers or a cache."
    if loading.feeders:
        return f"Give the loader more threads or processes, or {_LESS_WORK}"
    if activity is Activity.SLEEPS:
        return "Let other threads read ahead, or keep the data in memory or on a faster disk."
    return f"Make the batches in other processes, as DataLoader workers do, or {_LESS_WORK}"


def _remedy_of_mxnets(subject: Subject, loader: str) -> str:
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
