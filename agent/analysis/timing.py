"""Where the time of a loop, or of one-off work, went, and what recurred in it."""

from __future__ import annotations

import collections
import itertools
import operator
from array import array
from typing import Iterator, NamedTuple, TypeVar

from ..trace.kinds import Kind
from .accounting import Account, Accountant, Gap, in_pairs
from .batch_draws import Draw
from .breakdown import SATURATED, add_up, break_down
from .distribution import quantiles
from .loop_samples import LoopSamples
from .loops import Loop
from .periods import Periods, union
from .results import Breakdown, StepGroup, Steps, ms
from .run import ProcessRun, Site
from .span_table import SpanTable
from .tally import Tally

K = TypeVar("K")

MAX_STEP_GROUPS = 240
_THREADS_TRIED = 3
_MAX_LOADER_THREADS = 64


class Recurrence(Tally):
    """A sum over pieces of time: in how many it occurred, and the most that one of them had."""

    pieces: int = 0
    largest_us: float = 0.0


class Evidence:
    """The accounts of `pieces` groups of iterations, added up."""

    def __init__(self, samples: LoopSamples | None = None) -> None:
        self.pieces, self.samples, self.gil_share = 0, samples, 0.0
        self.calls: dict[Site, Recurrence] = collections.defaultdict(Recurrence)
        self.own_work: dict[Site, Recurrence] = collections.defaultdict(Recurrence)
        self.gaps: dict[Gap, Recurrence] = collections.defaultdict(Recurrence)
        self.sleeps: collections.Counter[Gap] = collections.Counter()
        self.draws: dict[Draw, Recurrence] = collections.defaultdict(Recurrence)
        self.periods: dict[tuple[int, Gap | None], array[float]] = {}

    def add(self, account: Account) -> None:
        self.pieces += 1
        _add_piece(self.calls, account.calls)
        _add_piece(self.own_work, account.own_work)
        _add_piece(self.gaps, account.gaps)
        self.sleeps.update(account.sleeps)
        _add_piece(self.draws, account.draws)
        for key, times in account.periods.items():
            self.periods.setdefault(key, array("d")).extend(times)

    def time_by_line(self) -> dict[str | None, float]:
        """Plain Python counts for no line."""
        lines: dict[str | None, float] = collections.defaultdict(float)
        for site, tally in self.calls.items():
            lines[site.args.src] += tally.us
        return lines


def _add_piece(sums: dict[K, Recurrence], piece: dict[K, Tally]) -> None:
    for key, tally in piece.items():
        known = sums[key]
        known.add(tally.count, tally.us)
        known.pieces += 1
        known.largest_us = max(known.largest_us, tally.us)


class Timing(NamedTuple):
    """`steps` is empty for one-off work."""

    time: Breakdown
    evidence: Evidence
    steps: Steps


class Timer:
    def __init__(self, process: ProcessRun) -> None:
        self.process, busiest = process, process.busiest_threads
        self._likely_threads = list(dict.fromkeys([*busiest[:_THREADS_TRIED], process.pid]))
        stepping = {*process.steps, *busiest[:1]}
        loader_threads = [thread for thread in busiest if thread not in stepping]
        self.accountant = Accountant(process, loader_threads[:_MAX_LOADER_THREADS])

    def of_loop(
        self, loop: Loop, periods: Periods, group_count: int, sleep_is_idle: bool
    ) -> Timing:
        """`periods` are those of its measured iterations, and of the waits for requests."""
        rows = loop.measured
        steps = Steps(len(loop), loop.kind, len(rows), serving=loop.is_serving)
        steps.entries, steps.threads = loop.entry_count, len(set(loop.threads))
        samples, gil_share = self._samples_of(loop, sleep_is_idle)
        evidence = Evidence(samples)
        evidence.gil_share = gil_share
        if loop.has_warm_up:
            first = Periods([(loop.starts[0], loop.finishes[0])])
            steps.warmup = self._of_rows(loop, range(1), first, sleep_is_idle, Evidence(samples))
        measured = slice(rows.start, rows.stop)
        if finished := loop.durations[measured] or loop.durations[: rows.stop]:
            times = map(ms, quantiles(finished, 0.5, 0.95, 0.99))
            steps.median_ms, steps.p95_ms, steps.p99_ms = times
        if not rows:
            return Timing(Breakdown(), evidence, steps)
        # A GPU works through a burst of batches without a pause, and yet the loader sets its pace.
        may_be_saturated = not self.process.gpus or (
            self.process.busy.time_within(periods) >= SATURATED * periods.total()
        )
        size, cut = -(-len(rows) // group_count), periods.starts[0] if periods else 0.0
        for first_row in rows[::size]:
            group = range(first_row, min(first_row + size, rows.stop))
            durations = loop.durations[group.start : group.stop]
            since, cut = cut, max(cut, *loop.finishes[group.start : group.stop])
            own = periods.between(since, cut)
            time = self._of_rows(
                loop, group, own, sleep_is_idle, evidence, gil_share, may_be_saturated
            )
            slowest = group[durations.index(max(durations))]
            steps.series.append(
                StepGroup(
                    *(loop.numbers[group[0]], len(group), time, loop.numbers[group[-1]]),
                    *(ms(sum(durations) / len(group)), ms(max(durations)), loop.numbers[slowest]),
                )
            )
        time = add_up(group.time for group in steps.series)
        steps.sustained_ms = round(time.wall_ms / len(rows), 6)
        steps.backlog_ms = ms(max(loop.finishes[rows[-1]] - loop.until[-1], 0.0))
        if not loop.is_serving:
            queueing = map(operator.sub, loop.until[measured], loop.since[measured])
            steps.queueing_ms = ms(quantiles(queueing, 0.5)[0])
        return Timing(time, evidence, steps)

    def _samples_of(self, loop: Loop, sleep_is_idle: bool) -> tuple[LoopSamples | None, float]:
        """With the share of the time in MXNet's calls that is really a wait for the GIL."""
        if not (loop.draw_finder or self.process.samples):
            return None, 0.0
        measured = loop.select(loop.measured) if 0 < len(loop.measured) < len(loop) else loop
        periods = measured.periods_by_thread(measured.starts, measured.finishes)
        samples, trial = LoopSamples(self.process, loop.draw_finder, periods), Account()
        gil_us = 0.0 if sleep_is_idle else samples.gil_us_in_mxnet
        if not (samples.draws or gil_us):
            return samples, 0.0
        trial.samples = samples
        for thread, own in periods.items():
            for start, end in own:
                self.accountant.add(trial, thread, start, end, sleep_is_idle)
        gaps = {key: in_pairs(times) for key, times in trial.periods.items() if key[1]}
        samples.learn(gaps.items(), sleep_is_idle)
        return samples, gil_us and gil_us / max(trial.dispatch + trial.unexplained, gil_us)

    def _of_rows(
        self,
        loop: Loop,
        rows: range,
        periods: Periods,
        sleep_is_idle: bool,
        evidence: Evidence,
        gil_share: float = 0.0,
        may_be_saturated: bool = True,
    ) -> Breakdown:
        own, account = slice(rows.start, rows.stop), Account(evidence.samples)
        account.may_be_saturated = may_be_saturated
        thread_periods = list(_by_thread(loop, own))
        for thread, start, end in thread_periods:
            self._add(account, thread, start, end, sleep_is_idle)
        if gil_share:
            move_gil_waits(account, gil_share)
        concurrency = 1.0
        if len({thread for thread, _, _ in thread_periods}) > 1:
            begins = map(operator.sub, loop.finishes[own], loop.durations[own])
            in_flight = Periods(zip(begins, loop.finishes[own])).total()
            concurrency = max(sum(loop.durations[own]) / in_flight, 1.0) if in_flight else 1.0
        account.is_engine_paced = loop.finishes[rows[-1]] > loop.until[rows[-1]]
        return self._break_down(periods, account, evidence, concurrency)

    def of_work(self, periods: Periods, sleep_is_idle: bool) -> Timing:
        """As the thread that did most in those periods saw them."""
        process, accounts = self.process, []
        for thread in self._likely_threads:
            accounts.append(Account())
            for start, end in periods:
                self._add(accounts[-1], thread, start, end, sleep_is_idle)
        account = min(accounts, key=lambda account: account.python + account.idle)
        if not process.threads:  # a trace of MXNet's own profiler
            account = Account()
            busy, gpus = process.busy.time_within(periods), process.gpus
            account.compute = gpus.working.time_within(periods) if gpus else busy
            account.copy, account.python = busy - account.compute, periods.total() - busy
        account.is_engine_paced = True
        evidence = Evidence()
        return Timing(self._break_down(periods, account, evidence), evidence, Steps())

    def _add(
        self, account: Account, thread: int, start: float, end: float, sleep_is_idle: bool
    ) -> None:
        """While GPUs hold the thread up, the time goes by what they did, and not by what it did."""
        self.accountant.add(account, thread, start, end, sleep_is_idle)
        gpus = self.process.gpus
        if not gpus or not gpus.is_timed:
            return
        awaited, meanwhile = gpus.awaited(thread).between(start, end), Account(account.samples)
        for period in awaited:
            self.accountant.add(meanwhile, thread, *period, sleep_is_idle)
        kernels, traffic, copies, on_host, launching = gpus.divide(awaited)
        loading = min(on_host, meanwhile.data)
        account.replace_part(
            meanwhile,
            compute=kernels + on_host - loading,
            data=loading,
            communication=traffic,
            copy=copies,
            dispatch=launching,
        )

    def _break_down(
        self, periods: Periods, account: Account, evidence: Evidence, concurrency: float = 1.0
    ) -> Breakdown:
        for start, end in periods if account.data else ():
            account.loading += self.accountant.loading(start, end)
        evidence.add(account)
        return break_down(self.process, periods, account, concurrency)


def move_gil_waits(account: Account, share: float) -> None:
    """They are not the cost of queueing, but that of the thread which holds the GIL."""
    us = share * (account.dispatch + account.unexplained)
    account.dispatch *= 1 - share
    account.unexplained *= 1 - share
    if account.samples and account.samples.loader_holds_gil:
        account.data += us
        account.draws[account.samples.usual_draw].add(1, us)
    else:
        account.python += us


def _by_thread(loop: Loop, rows: slice) -> Iterator[tuple[int, float, float]]:
    """Iterations that follow each other on a thread, as one (thread, start, end)."""
    threads, starts, finishes = loop.threads[rows], loop.starts[rows], loop.finishes[rows]
    if starts[1:] == finishes[:-1] and len(set(threads)) == 1:
        yield threads[0], starts[0], finishes[-1]
        return
    by_thread = sorted(zip(threads, starts, finishes))
    for thread, own in itertools.groupby(by_thread, operator.itemgetter(0)):
        yield from ((thread, *period) for period in union(row[1:] for row in own))


def working_period(process: ProcessRun) -> Periods:
    """From the first dispatch to the last operator."""
    operators, tables = SpanTable(process.operators), list(map(SpanTable, process.threads.values()))
    firsts = (
        next((row[0] for row in calls.rows() if process.sites[row[3]].kind is Kind.DISPATCH), None)
        for calls in tables
    )
    first_operator = operators.starts[0] if operators else process.end
    start = min((first for first in firsts if first is not None), default=first_operator)
    end = max(operators.ends(), default=start)
    if end <= start:
        end = max((max(calls.ends(), default=start) for calls in tables), default=start)
    return process.recorded.between(start, end)
