"""What a Python thread did in a period: waits, dispatch, copies, fetches or its own code."""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
import operator
from array import array
from typing import Iterable, NamedTuple, Optional, Tuple

from ..trace import kinds
from ..trace.kinds import Kind
from .batch_draws import Draw
from .loop_samples import LoopSamples
from .periods import Period, Periods, union
from .run import ROUNDING_US, ProcessRun, Site
from .span_table import SpanTable
from .tally import Tally

# MXNet's own Python (operator overloads, Block.__call__, freeing arrays) runs between the calls
# that are hooked, and waking a waiting thread takes a moment. Up to this much is dispatch.
FRONT_END_US = 200.0
# On a busy machine a thread that copies may get this small a share of a core.
_LEAST_CPU_SHARE = 0.25

_PARTS = ("compute", "dispatch", "data", "communication", "copy", "python", "idle", "unexplained")

# The lines of the MXNet calls before and after a period of plain Python.
Gap = Tuple[Optional[str], Optional[str]]
# A call's site, the number of its details, its time in the period, and its whole length.
_LoaderCall = Tuple[Site, int, float, float]


class _Gap(NamedTuple):
    """Plain Python between two calls. It had already lasted for `earlier` at `start`.

    `within` is the draw that both calls are part of.
    """

    before: Site | None
    after: Site | None
    start: float
    end: float
    earlier: float
    slept: float
    within: Draw | None = None


class Account:
    """Microseconds by what the thread did, and the calls and gaps behind them.

    `unexplained` is waiting that no operator and no work of the thread's own explains. `loading`
    is no part of the total: it is how long the engine worked for the loader. With `samples`, it
    tells the draws from a loader that is not MXNet's from other calls and other Python.
    """

    def __init__(self, samples: LoopSamples | None = None) -> None:
        self.samples = samples
        self.compute = self.dispatch = self.data = self.communication = 0.0
        self.copy = self.python = self.idle = self.unexplained = self.loading = 0.0
        self.is_engine_paced = False
        self.may_be_saturated = True
        self.calls: dict[Site, Tally] = collections.defaultdict(Tally)
        self.own_work: dict[Site, Tally] = collections.defaultdict(Tally)  # copying and saving
        self.gaps: dict[Gap, Tally] = collections.defaultdict(Tally)
        self.sleeps: dict[Gap, float] = collections.defaultdict(float)  # the part of `gaps`
        self.draws: dict[Draw, Tally] = collections.defaultdict(Tally)
        # When each thread was in each gap, and under None in a fetch. Only for sampled threads.
        self.periods: dict[tuple[int, Gap | None], array[float]] = collections.defaultdict(
            lambda: array("d")
        )

    @property
    def active(self) -> float:
        return float(sum(max(getattr(self, part), 0.0) for part in _PARTS if part != "idle"))

    def replace_part(self, part: Account, **times: float) -> None:
        """Takes out the time of some of its periods, and puts in how else that was spent."""
        for name in _PARTS:
            rest = max(getattr(self, name) - getattr(part, name), 0.0)
            setattr(self, name, rest + times.get(name, 0.0))


def in_pairs(times: array[float]) -> list[Period]:
    return list(zip(times[::2], times[1::2]))


class Accountant:
    def __init__(self, process: ProcessRun, loader_threads: list[int]) -> None:
        self._process, self._loader_threads = process, loader_threads
        self._enclosing: dict[int, list[int]] = {}

    def add(
        self, account: Account, thread: int, start: float, end: float, sleep_is_idle: bool
    ) -> None:
        """Each moment goes to the innermost call, except that a fetch keeps what is inside it."""
        calls, sites = self._process.calls(thread), self._process.sites
        asleep, tallies = self._process.details.asleep, account.calls
        first = self._first_row(thread, calls, start)
        cursor, outer, slept, dispatch = start, Kind.DISPATCH, 0.0, 0.0
        before = sites[calls.sites[first - 1]] if first else None
        after = None
        # A call or a gap that two periods share is counted in the first.
        last_end = calls.end(first - 1) if first else start
        in_fetches: list[_LoaderCall] = []
        in_draws: list[_LoaderCall] = []
        in_loader = in_fetches
        dispatches, model_call, wait = Kind.DISPATCH, Kind.MODEL_CALL, Kind.WAIT
        push = Kind.PUSH
        draw_finder = account.samples and account.samples.draw_finder
        draws = draw_finder.by_id if draw_finder else None
        draw: Draw | None = None
        is_sampled = thread in self._process.samples
        for call_start, length, details, number, stack in calls.rows_with_stacks(first):
            site = sites[number]
            kind = site.kind
            if details:
                slept += asleep[details]
            if kind is model_call:
                continue
            if call_start >= end:
                after = site
                break
            call_end, began_here = call_start + length, call_start >= start
            if call_end > end:
                call_end = end
            if call_end > cursor + ROUNDING_US or call_start >= cursor:
                gap, within = call_start - cursor, None
                if draws is not None:
                    last_draw, draw = draw, draws[stack]
                    within = draw if last_draw else None
                if gap > FRONT_END_US:
                    piece = _Gap(before, site, cursor, call_start, cursor - last_end, slept, within)
                    self._add_gap(account, thread, piece, sleep_is_idle)
                    gap = 0.0
                elif gap < 0.0:
                    call_start, gap = cursor, 0.0
                cursor = last_end = call_end
                outer, before, slept, in_loader = kind, site, 0.0, in_fetches
                if draw and kind is not Kind.FETCH:
                    us, outer, in_loader = call_end - call_start, Kind.FETCH, in_draws
                    account.data += us + gap
                    account.draws[draw].add(began_here, us + gap)
                    in_draws.append((site, details, us, length))
                    continue
                dispatch += gap
            else:
                gap, call_start = 0.0, max(call_start, start)
                if call_end <= call_start:
                    if cursor == start:
                        before, last_end = site, max(last_end, call_end)
                    continue
                if outer is Kind.FETCH:
                    in_loader.append((site, details, call_end - call_start, length))
                    continue
                if outer is Kind.COLLECTIVE and kind is dispatches:
                    account.communication -= call_end - call_start
                elif outer in (dispatches, push) and kind in (dispatches, wait):
                    dispatch -= call_end - call_start
                else:
                    continue
            us = call_end - call_start
            tally = tallies[site]
            tally.count += began_here
            tally.us += us + gap
            if kind is dispatches or kind is push:
                dispatch += us
            elif kind is wait:
                dispatch += self._add_wait(account, site, details, us, length, began_here)
            elif kind is Kind.FETCH:
                account.data += us
                if is_sampled:
                    account.periods[thread, None].extend((call_start, call_end))
            else:
                account.communication += us
        if end - cursor > FRONT_END_US:
            piece = _Gap(before, after, cursor, end, cursor - last_end, slept)
            self._add_gap(account, thread, piece, sleep_is_idle)
        else:
            dispatch += end - cursor
        account.dispatch += dispatch
        for in_loader in filter(None, (in_fetches, in_draws)):
            own, behind_others = self._loader_waits(in_loader, in_loader is in_draws)
            behind_others = min(behind_others, account.data)
            account.loading += own
            account.data -= behind_others
            account.compute += behind_others

    def _first_row(self, thread: int, calls: SpanTable, start: float) -> int:
        """The earliest call that may still be open at `start`."""
        row = calls.position(start)
        if not row:
            return 0
        if thread not in self._enclosing:
            self._enclosing[thread] = _outermost_with_calls_inside(calls, self._process.sites)
        enclosing = self._enclosing[thread]
        place = bisect.bisect_left(enclosing, row)
        return (
            enclosing[place - 1] if place and calls.end(enclosing[place - 1]) > start else row - 1
        )

    def _add_wait(
        self, account: Account, site: Site, number: int, us: float, length: float, count: int
    ) -> float:
        """`us` of the wait's `length` lie in the period. Returns those that were hand-over."""
        if us <= 0.0:
            return 0.0
        details, share, rest = self._process.details, us / length, us
        # Gluon's functions first copy the parameters that they save, with operators.
        saves_copies = site.args.via and site.args.via.endswith((".save_parameters", ".export"))
        for cause, cause_us in details.waited_for(number):
            cause_us = min(max(cause_us * share, 0.0), rest)
            rest -= cause_us
            part = "communication" if cause.communication else _part_of_operator(cause.name)
            if saves_copies and cause.src == site.args.src and part == "compute":
                account.python += cause_us
                account.own_work[site].us += cause_us
            elif part == "compute":
                account.compute += cause_us
            elif part == "communication":
                account.communication += cause_us
            else:
                account.copy += cause_us
                account.own_work[site].us += cause_us
        if rest <= FRONT_END_US * share:
            return rest
        rest -= FRONT_END_US * share
        is_copy = kinds.copies_numpy(site.name)
        if is_copy or kinds.writes_file(site.name):
            own, cpu = rest, details.cpu[number]
            if is_copy and cpu >= 0:  # the rest was a wait for the GIL, or for a core
                own = min(max(cpu - FRONT_END_US / 2, 0.0) * share / _LEAST_CPU_SHARE, rest)
            elif self._process.process.info.engine != "tap":  # no wait has causes
                own = min(max(cpu, 0.0) * share, rest)
            account.own_work[site].add(count, own)
            account.copy += own * is_copy
            account.python += own * (not is_copy)
            rest -= own
        account.unexplained += rest
        return FRONT_END_US * share

    def _loader_waits(
        self, calls: Iterable[_LoaderCall], is_any_code: bool = False
    ) -> tuple[float, float]:
        """How long a loader's calls waited for its own operators, and behind the model's.

        One that is not MXNet's `is_any_code`, and may well read the model's results.
        """
        calls = list(calls)
        own_lines = {site.args.src for site, *_ in calls if site.kind is Kind.DISPATCH}
        waited = behind_others = 0.0
        for site, number, us, length in calls:
            if site.kind is Kind.WAIT and length > 0:
                waited += us
                for cause, cause_us in self._process.details.waited_for(number):
                    is_unrelated = cause.why == "queued-behind" or site.name == kinds.NEXT_BATCH
                    is_others = (is_unrelated or is_any_code) and cause.src not in own_lines
                    # Under a library's loop, all operators have the same line.
                    if is_others or (is_any_code and kinds.is_of_model(cause.name)):
                        behind_others += max(cause_us, 0.0) * us / length
        return max(waited - behind_others, 0.0), behind_others

    def loading(self, start: float, end: float) -> float:
        """How long the engine worked for a loader's own threads."""
        total, sites = 0.0, self._process.sites
        for calls in map(self._process.calls, self._loader_threads):
            rows = calls.rows_in(start, end)
            total += self._loader_waits((sites[n], extra, us, us) for _, us, extra, n in rows)[0]
        return total

    def _add_gap(self, account: Account, thread: int, gap: _Gap, sleep_is_idle: bool) -> None:
        length = gap.end - gap.start
        slept = min(max(gap.slept, 0.0), length)
        data = min(slept, self._fetching.between(gap.start, gap.end).total()) if slept else 0.0
        idle = (slept - data) * sleep_is_idle
        before, after = (site.args.src if site else None for site in gap[:2])
        if thread in self._process.samples:
            account.periods[thread, (before, after)].extend((gap.start, gap.end))
        shares = {gap.within: 1.0} if gap.within else {}
        if account.samples and not shares:
            period = (gap.start, gap.end)
            shares = account.samples.shares_of_gap(thread, (before, after), period, sleep_is_idle)
        if shares:
            # The wait for a thread that fetches is among the draws, too.
            drawn = max((length - idle) * sum(shares.values()), data)
            for draw, share in shares.items():
                account.draws[draw].add(1, drawn * share / sum(shares.values()))
            data = drawn
        account.data += data
        account.idle += idle
        account.python += length - data - idle
        account.gaps[before, after].add(gap.earlier <= FRONT_END_US, length - data - idle)
        account.sleeps[before, after] += max(slept - data - idle, 0.0)

    @functools.cached_property
    def _fetching(self) -> Periods:
        """When a thread of the program's fetched batches for another, which sleeps if it waits."""
        sites = self._process.sites
        return union(
            (start, start + length)
            for calls in map(self._process.calls, self._loader_threads)
            for start, length, _, number in calls.rows()
            if sites[number].kind is Kind.FETCH
        )


@functools.lru_cache(maxsize=4096)
def _part_of_operator(name: str) -> str:
    if kinds.is_communication(name):
        return "communication"
    return "copy" if kinds.copies_with_host(name) else "compute"


def _outermost_with_calls_inside(calls: SpanTable, sites: list[Site]) -> list[int]:
    rows: list[int] = []
    overlaps_next = map(operator.gt, calls.ends(), calls.starts[1:])
    for row in itertools.compress(itertools.count(), overlaps_next):
        is_call = sites[calls.sites[row]].kind is not Kind.MODEL_CALL
        if is_call and not (rows and calls.end(row) <= calls.end(rows[-1])):
            rows.append(row)
    return rows
