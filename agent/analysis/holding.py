"""What held a Python thread: waits, dispatch, data, communication or its own code."""

from __future__ import annotations

import collections
from typing import Optional, Tuple

from ..trace.events import Span
from .operators import is_communication
from .tally import OTHERS, Table, Tally

# MXNet's own Python (operator overloads, Block.__call__, freeing arrays) runs between the calls
# that are hooked, and waking a waiting thread takes a moment. Up to this much is dispatch.
FRONT_END_US = 200.0
# Times have three decimals, so sums of them can be off by this much.
ROUNDING_US = 0.002

_MAX_PLACES = 1000
_NEXT_BATCH = "MXDataIterNext"  # It waits for the operators that still read an earlier batch.
_CALLS_FOR_INPUT = ("MXNDArraySyncCopyFromCPU", "MXPredSetInput", _NEXT_BATCH)

# The lines of the MXNet calls before and after a stretch of plain Python.
Gap = Tuple[Optional[str], Optional[str]]


class Held:
    """Microseconds by what held the thread. The rest of the wall time is other Python.

    `loading` is no part of the total: it is how long the engine worked for the loader.
    """

    __slots__ = ("communication", "compute", "data", "dispatch", "loading")

    def __init__(self) -> None:
        self.compute = self.dispatch = self.data = self.communication = self.loading = 0.0

    def add(self, other: Held, weight: float = 1.0) -> None:
        self.compute += other.compute * weight
        self.dispatch += other.dispatch * weight
        self.data += other.data * weight
        self.communication += other.communication * weight
        self.loading += other.loading * weight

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


def brings_data_in(wait: str) -> bool:
    """Such a call blocks too, but it does not drain the engine, and so is no sync."""
    return "copyfrom" in wait or wait in _CALLS_FOR_INPUT


def account(
    calls: list[Span], start: float, end: float, src_before: str | None, places: Places
) -> Held:
    """Divides the time from `start` to `end` among one thread's calls, in order of their ends.

    Each moment goes to the innermost call, except that a batch fetch keeps what is inside it.
    """
    held = Held()
    queueing: list[Span] = []
    in_fetches: list[Span] = []
    dispatch_us = 0.0
    # Backwards, a call comes before those nested in it. These describe the latest outermost one.
    next_start, next_src, next_part = end, None, ""
    nested: list[tuple[float, str]] = []
    for call in reversed(calls):
        call_start = call.ts
        call_end = call_start + call.dur
        if call_end <= start:
            break
        if call_start >= end:
            continue
        if call_start < start:
            call_start = start
        part = call.cat
        if part == "kvstore" and ("push" in call.name or "pull" in call.name):
            part = "dispatch"  # These only queue the traffic.
        if call_start < next_start:
            gap = next_start - call_end
            if gap > FRONT_END_US:
                places.gaps[call.args.src, next_src].add(1, gap)
            elif gap > 0.0:
                dispatch_us += gap
            else:
                call_end = next_start
            us = call_end - call_start
            next_start, next_src, next_part = call_start, call.args.src, part
            if nested:
                nested.clear()
        else:
            while nested and call_start < nested[-1][0]:
                nested.pop()
            inside = nested[-1][1] if nested else next_part
            us = min(call_end, end) - call_start
            if inside == "dispatch":
                dispatch_us -= us
            elif inside == "kvstore":
                held.communication -= us
                part = "kvstore" if part == "blocking" else part
            else:
                if inside == "data":
                    in_fetches.append(call)
                continue
            nested.append((call_start, part))
        if part == "dispatch":
            dispatch_us += us
            queueing.append(call)
        elif part == "data":
            held.data += us
            places.fetches[call.args.src].add(1, us)
        elif part == "kvstore":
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
    held.loading, behind_others = loader_waits(in_fetches)
    behind_others = min(behind_others, held.data)
    held.data -= behind_others
    held.compute += behind_others
    _count_dispatches(queueing, places)
    return held


def _count_dispatches(calls: list[Span], places: Places) -> None:
    for src, count in collections.Counter([call.args.src for call in calls]).items():
        places.dispatches[src].count += count
    in_layers = [call.name for call in calls if call.args.layer is not None]
    places.eager_layer_dispatches += len(in_layers) - in_layers.count("CachedOp")


def loader_waits(calls: list[Span]) -> tuple[float, float]:
    """How long a loader's calls waited for its own operators, and behind the model's."""
    own_lines = {call.args.src for call in calls if call.cat == "dispatch"}
    waits = [call for call in calls if call.cat == "blocking"]
    behind_others = sum(
        cause.us
        for wait in waits
        for cause in wait.args.waited_for
        if (cause.why == "queued-behind" or wait.name == _NEXT_BATCH) and cause.src not in own_lines
    )
    return max(sum(wait.dur for wait in waits) - behind_others, 0.0), max(behind_others, 0.0)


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
    if not brings_data_in(wait.name):
        places.syncs[wait.args.src].add(1, us)
    return hand_over
