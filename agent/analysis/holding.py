"""What held a Python thread: waits, dispatch, data, communication or its own code."""

from __future__ import annotations

import collections
from typing import Optional, Tuple

from mxprof.analysis.operators import is_communication
from mxprof.analysis.tally import OTHERS, Table, Tally
from mxprof.trace.model import Span

# MXNet's own Python (operator overloads, Block.__call__, freeing arrays) runs between the calls
# that are hooked, and waking a waiting thread takes a moment. Up to this much is dispatch.
FRONT_END_US = 200.0
# Times have three decimals, so sums of them can be off by this much.
ROUNDING_US = 0.002

_MAX_PLACES = 1000

# The lines of the MXNet calls before and after a stretch of plain Python.
Gap = Tuple[Optional[str], Optional[str]]


class Held:
    """Microseconds by what held the thread. The rest of the wall time is other Python."""

    __slots__ = ("communication", "compute", "data", "dispatch")

    def __init__(self) -> None:
        self.compute = self.dispatch = self.data = self.communication = 0.0

    def add(self, other: Held, weight: float = 1.0) -> None:
        self.compute += other.compute * weight
        self.dispatch += other.dispatch * weight
        self.data += other.data * weight
        self.communication += other.communication * weight

    def total(self) -> float:
        return self.compute + self.dispatch + self.data + self.communication


class Places:
    """The source lines behind a `Held`, as evidence for findings."""

    def __init__(self) -> None:
        self.syncs: Table[str | None, Tally] = Table(Tally, OTHERS, _MAX_PLACES)
        self.fetches: Table[str | None, Tally] = Table(Tally, OTHERS, _MAX_PLACES)
        self.gaps: Table[Gap, Tally] = Table(Tally, (OTHERS, OTHERS), _MAX_PLACES)
        self.dispatches: Table[str | None, Tally] = Table(Tally, OTHERS, _MAX_PLACES)
        self.eager_layer_dispatches = 0

    def add(self, other: Places) -> None:
        for mine, theirs in (
            (self.syncs, other.syncs),
            (self.fetches, other.fetches),
            (self.dispatches, other.dispatches),
        ):
            for src, tally in theirs.items():
                mine[src].add(tally.count, tally.us)
        for gap, tally in other.gaps.items():
            self.gaps[gap].add(tally.count, tally.us)
        self.eager_layer_dispatches += other.eager_layer_dispatches


def account(
    calls: list[Span], start: float, end: float, src_before: str | None, places: Places
) -> Held:
    """Divides the time from `start` to `end` among one thread's calls, in order of their ends.

    Each moment goes to the innermost call, except that a batch fetch keeps all inside it.
    """
    held = Held()
    dispatched: dict[str | None, int] = collections.defaultdict(int)
    dispatch_us, eager = 0.0, 0
    next_start, next_src = end, None
    # Backwards, a call comes before those nested in it.
    outer: list[tuple[float, str]] = []
    for call in reversed(calls):
        call_start, category, args = call.ts, call.cat, call.args
        call_end = call_start + call.dur
        if call_end <= start:
            break
        if call_start >= end:
            continue
        if call_start < start:
            call_start = start
        while outer and call_start < outer[-1][0]:
            outer.pop()
        if outer:
            inside = outer[-1][1]
            if inside == "data":
                continue
            us = min(call_end, end) - call_start
            if inside == "dispatch":
                dispatch_us -= us
            elif inside == "kvstore":
                held.communication -= us
            else:
                continue
        else:
            inside = ""
            gap = next_start - call_end
            if gap > FRONT_END_US:
                places.gaps[args.src, next_src].add(1, gap)
            elif gap > 0:
                dispatch_us += gap
            else:
                call_end = next_start
            us = call_end - call_start
            next_start, next_src = call_start, args.src
        outer.append((call_start, category))
        if category == "dispatch":
            dispatch_us += us
            dispatched[args.src] += 1
            if args.layer is not None and call.name != "CachedOp":
                eager += 1
        elif category == "data":
            held.data += us
            places.fetches[args.src].add(1, us)
        elif category == "kvstore" or inside == "kvstore":
            held.communication += us
        else:
            dispatch_us += _account_wait(call, us, held, places)
    gap = next_start - start
    if gap > FRONT_END_US:
        places.gaps[src_before, next_src].add(1, gap)
    elif next_start < end:
        dispatch_us += gap
    held.dispatch = max(dispatch_us, 0.0)
    held.communication = max(held.communication, 0.0)
    places.eager_layer_dispatches += eager
    for src, count in dispatched.items():
        places.dispatches[src].count += count
    return held


def _account_wait(wait: Span, us: float, held: Held, places: Places) -> float:
    """Returns the part of the wait that was hand-over, not work."""
    if "barrier" in wait.name:
        held.communication += us
        return 0.0
    explained = communication = 0.0
    for cause in wait.args.waited_for:
        explained += cause.us
        if is_communication(cause.name):
            communication += cause.us
    communication = max(min(communication, us), 0.0)
    hand_over = min(max(us - max(explained, communication), 0.0), FRONT_END_US)
    held.communication += communication
    held.compute += us - communication - hand_over
    # Copying a batch in is a blocking call too, but it does not drain the engine.
    if "copyfrom" not in wait.name:
        places.syncs[wait.args.src].add(1, us)
    return hand_over
