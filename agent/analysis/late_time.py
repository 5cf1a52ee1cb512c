"""Divides the time of a full file's intervals among loops and one-off work, and breaks it down."""

from __future__ import annotations

import collections
import functools
import math
from typing import Iterable, Iterator, NamedTuple

from msgspec.structs import astuple, replace

from ..trace import kinds
from ..trace.events import ASLEEP, RUNNING, STATES, Interval, LoopSums
from ..trace.kinds import Category
from .accounting import Account
from .breakdown import EngineTime, divide
from .late_loops import LateLoop, find_late_loops
from .periods import Period, Periods, union
from .phases import Phases
from .results import Breakdown
from .timing import move_gil_waits

# An engine sets the pace where the loop's thread is through in this share of the time.
_AHEAD = 0.9


class Piece(NamedTuple):
    """What one loop, or all else, took in one interval. A long step reaches back before it.

    `wall` is less than that of `time` where loops ran at once. `periods` have that length, but
    their order within an interval is not known.
    """

    interval: Interval
    loop: LateLoop | None
    sums: LoopSums | None
    wall: float
    periods: Periods
    time: Breakdown
    is_startup: bool = False

    @property
    def extent(self) -> Period:
        start, end = self.periods.extent() if self.periods else (self.interval.start,) * 2
        return min(start, self.interval.start), max(end, self.interval.until) if self.loop else end


class _Slot:
    """An interval's time that no loop has taken yet."""

    def __init__(self, interval: Interval) -> None:
        self.interval, self.start = interval, interval.start
        self.free = min(max(interval.recorded_us, 0.0), interval.until - interval.start)
        self.busy = min(max(interval.busy_us, 0.0), self.free)

    def take(self, us: float, from_start: bool) -> Period:
        us = min(us, self.free)
        self.free -= us
        start = self.start + self.free * (not from_start)
        self.start += us * from_start
        return start, start + us


class LateTime:
    """One process past the end of its timeline. `pieces` are in order of time.

    The first of its steps there began in the timeline, which keeps the time up to `timeline_end`.
    """

    def __init__(self, timeline: Phases, excerpts: Phases | None) -> None:
        self.timeline, self.excerpts, self.process = timeline, excerpts, timeline.process
        self.loops = find_late_loops(timeline, excerpts)
        last_finish = max((max(loop.finishes) for loop in timeline.loops), default=None)
        since = self.process.end if last_finish is None else min(last_finish, self.process.end)
        unused = self.process.recorded.start_around(self.process.end - 1)
        since = min(max(since, unused), self.process.end)
        self._slots = [_Slot(Interval(since, self.process.end, self.process.end - since))]
        self._slots += map(_Slot, self.process.process.intervals)
        pieces = [*self._pieces_of_loops(), *self._other_pieces()]
        self.pieces = sorted(pieces, key=lambda piece: piece.interval.start)
        self.timeline_end = since + self._slots[0].free

    @property
    def uncounted_lines(self) -> list[str]:
        """Of loops that go on without steps, as one does that serves with bare operators."""
        counted = {(sums.kind, sums.src) for slot in self._slots for sums in slot.interval.loops}
        loops = self.excerpts.loops if self.excerpts else []
        return [own.src for own in loops if own.src and (own.kind, own.src) not in counted]

    @functools.cached_property
    def _sums(self) -> dict[float, dict[LateLoop, list[LoopSums]]]:
        """By the start of their interval. A loop's own come before those of its parts."""
        found: dict[float, dict[LateLoop, list[LoopSums]]] = collections.defaultdict(dict)
        for loop in self.loops:
            for interval, sums in (*loop.history, *loop.parts):
                found[interval.start].setdefault(loop, []).append(sums)
        return found

    def _pieces_of_loops(self) -> Iterator[Piece]:
        begun, reach = {loop.key for loop in self.timeline.loops}, 0
        paces: dict[LateLoop, float] = {}
        for place, interval in enumerate(self.process.process.intervals, 1):
            if not (loops := self._sums.get(interval.start)):
                continue
            # A loop's first step counts for nothing, so it has no time from before.
            has_begun = any(loop.key in begun for loop in loops)
            slots = self._slots[reach if has_begun else place : place + 1]
            room, busy = sum(own.free for own in slots), sum(own.busy for own in slots)
            wanted = _wanted(loops, room, has_begun and not reach)
            ending = [loop for loop in loops if loop.history[-1].interval is interval]
            # What is left of a loop's last interval is most likely the program's end.
            for loop in ending:
                own = sum(sums.us for sums in loops[loop]) * (not loop.has_threads)
                usual = loops[loop][0].count * paces.get(loop, room)
                wanted[loop] = min(wanted[loop], max(own, usual))
            share = min(room / (sum(wanted.values()) or 1.0), 1.0)
            # An interval lists its loops as they came, and its time is taken from the end.
            order = {loop: -interval.loops.index(own[0]) for loop, own in loops.items()}
            for loop in sorted(order, key=order.__getitem__):
                us = wanted[loop]
                has_all = us >= room or loop.has_threads
                own_busy = min(busy if has_all else sum(s.busy_us for s in loops[loop]), us)
                ends_here = loop.key in begun and loop in ending
                periods = union(_take(slots, us * share, own_busy, ends_here))
                time = self._of_loop(interval, loop, loops[loop], us, own_busy)
                sums = loop.sums_by_start.get(interval.start)
                paces[loop] = us / sums.count if sums and sums.count else paces.get(loop, room)
                yield Piece(interval, loop, sums, us * share, periods, time)
            begun.update(loop.key for loop in loops)
            reach = place

    def _of_loop(
        self, interval: Interval, loop: LateLoop, all_sums: list[LoopSums], wall: float, busy: float
    ) -> Breakdown:
        account = _account_of(all_sums, loop.is_serving)
        if loop.evidence.draws:
            _move_draws(account, interval, loop)
        if loop.evidence.gil_share:
            account.samples = loop.evidence.samples
            move_gil_waits(account, loop.evidence.gil_share)
        account.is_engine_paced = account.active < _AHEAD * wall
        if not loop.is_serving:
            account.unexplained += max(wall - account.active, 0.0)
        concurrency = interval.calls_us / interval.in_calls_us if interval.in_calls_us > 0 else 1.0
        traffic = sum(own.us for own in interval.costs if kinds.is_communication(own.name))
        engine = EngineTime(wall, busy, busy, min(traffic, wall))
        return divide(
            self.process, engine, account, max(concurrency, 1.0) if loop.has_threads else 1.0
        )

    def _other_pieces(self) -> Iterator[Piece]:
        """What the loops' sums leave of an interval's costs tells what else its thread did."""
        stepping = (slot.interval.start for slot in self._slots if slot.interval.loops)
        first_step = -math.inf if self.process.steps else next(stepping, math.inf)
        for slot in self._slots[1:]:
            interval, wall = slot.interval, slot.free
            if wall <= 0:
                continue
            in_loops = [sums for own in self._sums.get(interval.start, {}).values() for sums in own]
            loops, account = _account_of(in_loops, True), Account()
            waited = loops.compute + loops.communication + loops.copy + loops.unexplained
            if in_loops:  # a call that is longer than the interval began in one of its loops
                costs = (cost for cost in interval.costs if cost.us <= interval.recorded_us)
                interval = replace(interval, costs=tuple(costs))
            account.data = max(_cost(interval, Category.FETCH) - loops.data, 0.0)
            account.dispatch = max(
                _cost(interval, Category.DISPATCH, Category.KVSTORE) - loops.dispatch, 0.0
            )
            account.unexplained = max(_cost(interval, Category.WAIT) - waited - account.data, 0.0)
            # As in the timeline, a sleep may stand for work where there is no loop.
            has_loops = bool(self.loops or self.timeline.loops)
            asleep = max(_cost(interval, ASLEEP) - sum(own.asleep_us for own in in_loops), 0.0)
            if interval.start < first_step and self.process.process.info.sample_rate:
                # Only a thread with steps has its sleep among the costs.
                asleep = max(wall - account.active - _cost(interval, RUNNING, Category.SETUP), 0.0)
            account.python = max(wall - account.active - asleep * has_loops, 0.0)
            account.is_engine_paced = True
            busy = min(slot.busy, wall)
            time = divide(self.process, EngineTime(wall, busy, busy, 0.0), account)
            early = self._startup_in(slot.interval, wall)
            for start, us, is_startup in ((0.0, early, True), (early, wall - early, False)):
                periods = Periods([(slot.start + start, slot.start + start + us)])
                part = Breakdown(*(round(own * us / wall, 6) for own in astuple(time)))
                yield from [Piece(slot.interval, None, None, us, periods, part, is_startup)] * (
                    us > 0
                )

    def _startup_in(self, interval: Interval, wall: float) -> float:
        """Of its one-off work. Start-up ends with the first loop, or else with the first work."""
        if self.timeline.loops or (self.timeline.working and not self.loops):
            return 0.0
        working = (own.start for own in self.process.process.intervals if own.busy_us)
        first = min(self._sums) if self.loops else next(working, math.inf)
        if interval.start != first or not self.loops:
            return wall * (interval.start < first)
        # Some such work comes before each entry into a loop.
        entries = sum(sums.entries for sums in interval.loops)
        setup = min(_cost(interval, Category.SETUP), wall)
        return setup + (wall - setup) / max(entries, 1)


def _wanted(
    loops: dict[LateLoop, list[LoopSums]], room: float, follows_timeline: bool
) -> dict[LateLoop, float]:
    """The time between a server's requests is its own, as is that between an iteration's parts."""
    loop, all_sums = next(iter(loops.items()))
    goes_on = len(loop.history) > 1 and not all_sums[0].entries + loop.history[1].sums.entries
    if follows_timeline and len(loops) == 1 and goes_on:
        return {loop: room}  # the engine may first have had to run the timeline's last steps
    wanted = {
        loop: room if loop.has_threads else min(sum(sums.us for sums in all_sums), room)
        for loop, all_sums in loops.items()
    }
    spare = max(room - sum(wanted.values()), 0.0)
    counts = {
        loop: all_sums[0].count
        for loop, all_sums in loops.items()
        if loop.parts or (loop.is_serving and 2 * all_sums[0].entries > all_sums[0].count)
    }
    for loop, count in counts.items():
        wanted[loop] += count and spare * count / sum(counts.values())
    return wanted


def _take(slots: list[_Slot], us: float, busy: float, ends_here: bool) -> Iterator[Period]:
    """From the last interval first. A loop that ends in it ran in its first part."""
    for slot in reversed(slots):
        start, end = slot.take(us, ends_here and slot is slots[-1])
        us, busy, slot.busy = us - (end - start), max(busy - slot.busy, 0), max(slot.busy - busy, 0)
        yield start, end


def _cost(interval: Interval, *categories: str) -> float:
    return sum(cost.us for cost in interval.costs if cost.cat in categories)


def _account_of(all_sums: Iterable[LoopSums], sleep_is_idle: bool) -> Account:
    account = Account()
    for sums in all_sums:
        account.compute += sums.compute_us
        account.dispatch += sums.dispatch_us
        account.data += sums.data_us
        account.communication += sums.communication_us
        account.copy += sums.copy_us
        account.unexplained += sums.unexplained_us
        account.python += max(sums.python_us - sums.asleep_us * sleep_is_idle, 0.0)
    return account


def _move_draws(account: Account, interval: Interval, loop: LateLoop) -> None:
    """The lines on which the detail shows a loader count as data in an interval too."""

    def drawn(*categories: str) -> float:
        costs = (cost for cost in interval.costs if cost.cat in categories)
        return sum(cost.us * loop.draw_share_at(cost.cat, cost.src) for cost in costs)

    sampled = _cost(interval, *STATES)
    python = account.python * (drawn(*STATES) / sampled if sampled > 0 else loop.draw_share)
    for parts, us in (
        (["python"], python),
        (["dispatch"], drawn(Category.DISPATCH)),
        (["copy", "unexplained", "dispatch"], drawn(Category.WAIT)),
    ):
        for part in parts:
            moved = min(getattr(account, part), us)
            setattr(account, part, getattr(account, part) - moved)
            account.data, us = account.data + moved, us - moved
