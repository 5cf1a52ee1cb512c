"""A loop that waits for its batches."""

from __future__ import annotations

import collections
from typing import Iterator, NamedTuple

from ..analysis.accounting import in_pairs
from ..analysis.feeders import Feeder, find_feeders, waits_for_engine, waits_for_others
from ..analysis.finding import Finding
from ..analysis.hot_functions import Activity, HotFunction, hot_functions
from ..analysis.phrases import at
from ..analysis.run import ProcessRun
from ..analysis.samples import Sampled, sampled_in, time_of
from ..analysis.stacks import MXNET, USER, Inherited, Stack
from ..analysis.timing import Recurrence
from ..trace.events import GIL, LOADER_WORKER
from ..trace.kinds import Kind
from ..units import duration, plural
from . import naming
from .common import Subject, by_line

DATA_SHARE = 0.20
_MOST = 0.5
# With fewer calls of MXNet for each batch, a function does not make them for each sample.
_MANY_CALLS = 16

_GATHERING = tuple(f"mxnet/gluon/data/{name}.py" for name in ("dataset", "dataloader", "batchify"))
_WORKING = (Activity.RUNS, Activity.CALLS_MXNET)
_LESS_WORK = "do the per-sample work once, before the loop."


class _Source(NamedTuple):
    """It has MXNet's `loader`, by name, or else the frame that asks another for batches."""

    src: str | None
    took: str
    loader: str | None = None
    asker: Stack | None = None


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
    source = _of_fetches(subject, fetches) if fetch_ms >= draw_ms else _of_draws(subject)
    loading, attributions = _loading(subject), subject.process.attributions
    function, where = naming.named(loading.hot), _where(subject, loading.feeders)
    evidence = f"{source.took}, and the engine was busy {time.share(time.engine_busy_ms):.0%} of "
    evidence += f"the time.{naming.evidence(loading.hot, where or 'in the loader')}"
    if loading.holds_gil:
        evidence += " That thread holds the GIL, so the loop's own calls wait for it too."
    finding = Finding(
        "starved-loader",
        f"The loop{at(source.src)} waits for data {time.share(time.data_ms):.0%} of the time"
        f"{_cause(subject, loading, function, where) if function else ''}.",
        source.src,
        evidence,
        _remedy(subject, source.loader, loading, function),
        at_stake_ms=round(time.data_ms, 3),
    )
    naming.point_at(finding, function, attributions)
    if source.asker:
        library = attributions[source.asker].library
        finding.stack = finding.stack or source.asker.labels()
        finding.library_line = library.label if library else finding.library_line
    yield finding


def _of_fetches(subject: Subject, fetches: list[tuple[str | None, Recurrence]]) -> _Source:
    calls = subject.evidence.calls
    src, tally = max(fetches, key=lambda line: subject.recurring_ms(line[1]))
    own = [site for site in calls if site.kind is Kind.FETCH and site.args.src == src]
    return _Source(
        src,
        f"Fetching {tally.count:,} batches took {duration(tally.us / 1000)}, "
        f"{duration(tally.us / 1000 / tally.count)} each",
        loader=max(own, key=lambda site: calls[site].us).name,
    )


def _of_draws(subject: Subject) -> _Source:
    draws = subject.evidence.draws
    asker, loader = max(draws, key=lambda draw: (bool(draw.asker), draws[draw].us))
    user = subject.process.attributions[asker].user
    total_ms = sum(tally.us for tally in draws.values()) / 1000
    name = f" from {loader.name}" if loader and loader.owner == USER else ""
    return _Source(
        user.src if user else subject.phase.src,
        f"Drawing batches{name} took about {duration(total_ms)}, "
        f"{duration(total_ms / max(subject.steps.measured, 1))} a step",
        asker=asker,
    )


def _loading(subject: Subject) -> _Loading:
    process, loop = subject.process, subject.evidence.samples
    own, holds_gil = _samples_in_loader(subject), bool(loop and loop.loader_holds_gil)
    waits = [sample for sample in own if waits_for_others(sample)]
    waiting_us = time_of(waits) + time_of(sample for sample in own if sample.state == GIL)
    feeders: list[Feeder] = []
    if holds_gil or waiting_us > _MOST * time_of(own):
        children = [p for p in subject.others if p.process.info.parent_pid == process.pid]
        # Under a fork server, a worker is no child of the loop's process.
        helpers = children or [p for p in subject.others if p.process.info.rank is None]
        threads = {sample.thread for sample in own if sample.thread} | set(process.steps)
        stacks = [sample.stack for sample in waits if sample.stack]
        feeders = find_feeders([process, *helpers], subject.phase.periods, threads, stacks)
        # Where the loop only waits, its own frames say nothing of the cause.
        own = [sample for feeder in feeders for sample in feeder.samples]
    hot = hot_functions(own, process.attributions, subject.is_loop, may_be_loop=False)
    return _Loading(hot, feeders, holds_gil)


def _samples_in_loader(subject: Subject) -> list[Sampled]:
    """Those of the loop's own threads."""
    evidence, loop = subject.evidence, subject.evidence.samples
    samples = list(loop.draws if loop else ())
    for (thread, gap), times in evidence.periods.items():
        for sample in sampled_in(subject.process, thread, in_pairs(times)) if gap is None else ():
            if not (loop and loop.draw_of(sample)):
                samples.append(sample)
    # A loader that waits behind the model's operators is not to blame for them.
    fetches = (tally for site, tally in evidence.calls.items() if site.kind is Kind.FETCH)
    measured_us = sum(tally.us for tally in (*fetches, *evidence.draws.values()))
    behind_model_us = measured_us - 1000 * subject.time.data_ms
    if behind_model_us > _MOST * time_of(filter(waits_for_engine, samples)):
        return [sample for sample in samples if not waits_for_engine(sample)]
    return samples


def _cause(subject: Subject, loading: _Loading, function: HotFunction, where: str) -> str:
    part, place = "most" if function.share >= _MOST else "partly", naming.place(function)
    awaited = _awaited_operator(subject, loading, function)
    cause = f"for {awaited} and other operators, in {place}" if awaited else f"in {place}"
    return f", {part} {cause} {where}".rstrip()


def _calls_under(
    subject: Subject, loading: _Loading, function: HotFunction
) -> Iterator[tuple[ProcessRun, float, int]]:
    """The duration and the details of each call of MXNet that the function made in the phase."""
    is_under = Inherited(False, lambda outer, frame: outer or frame.function == function.function)
    for process in {feeder.process for feeder in loading.feeders} or [subject.process]:
        for calls in map(process.calls, process.threads):
            for start, us, details, number, stack in calls.rows_with_stacks():
                is_call = process.sites[number].kind in (Kind.DISPATCH, Kind.WAIT)
                if is_call and is_under[process.stacks[stack]] and start in subject.phase.periods:
                    yield process, us, details


def _awaited_operator(subject: Subject, loading: _Loading, function: HotFunction) -> str | None:
    """A function that waits for the engine is rarely slow in itself."""
    if function.activity is not Activity.WAITS_FOR_ENGINE:
        return None
    times: dict[str, float] = collections.defaultdict(float)
    whole = 0.0
    for process, us, details in _calls_under(subject, loading, function):
        whole += us
        for cause, cause_us in process.details.waited_for(details):
            times[cause.name] += cause_us
    return max(times, key=times.__getitem__) if sum(times.values()) > _MOST * whole > 0 else None


def _where(subject: Subject, feeders: list[Feeder]) -> str:
    times: dict[str, float] = collections.defaultdict(float)
    for process, _, samples in feeders:
        if process is subject.process:
            place = "in another thread"
        elif process.process.info.role == LOADER_WORKER:
            place = "in the DataLoader's workers"
        else:
            place = "in another process"
        times[place] += time_of(samples)
    return max(times, key=times.__getitem__, default="")


def _remedy(
    subject: Subject, loader: str | None, loading: _Loading, function: HotFunction | None
) -> str:
    activity = function.activity if function and function.share >= _MOST else None
    if loading.holds_gil:
        return f"Load in processes and not in threads, or {_LESS_WORK}"
    if function and activity and function.function.name == "rebuild_ndarray":
        return (
            "The loop itself receives each array from the workers, at a fixed cost. Use larger "
            "batches. If the data is in arrays already, slice whole batches, without workers."
        )
    gathering = [hot for hot in loading.hot if hot.function.path.endswith(_GATHERING)]
    if (
        loader == "DataLoader"
        and sum(h.share for h in gathering if h.activity in _WORKING) >= _MOST
    ):
        return (
            "The loader takes the samples out of its arrays one by one, and joins them again. "
            "Slice whole batches from the arrays. Workers would only add the cost of sending them."
        )
    calling = [hot for hot in loading.hot if hot.activity is Activity.CALLS_MXNET]
    in_mxnets = sum(hot.share for hot in calling if hot.function.owner == MXNET)
    if function and loader == "DataLoader" and not loading.feeders and in_mxnets >= _MOST:
        return (
            "The loader calls MXNet for each sample. Keep the dataset in NumPy arrays, slice whole "
            "batches from it, or transform whole batches."
        )
    if function and activity is Activity.CALLS_MXNET:
        count = sum(1 for _ in _calls_under(subject, loading, function))
        if (each := count // max(subject.steps.measured, 1)) >= _MANY_CALLS:
            return (
                f"It calls MXNet {each:,} times{' a step' * bool(subject.steps.measured)}. Apply "
                "those operators to whole batches and not to each sample."
            )
    if loader == "DataLoader" and activity is Activity.SLEEPS:
        return "Give the DataLoader more num_workers. They mostly wait, so they need no free core."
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
