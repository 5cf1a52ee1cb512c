"""Adds the samples up by function."""

from __future__ import annotations

import collections
import heapq
from typing import Iterator, TypeVar

from ..trace.events import ASLEEP, GIL, RUNNING, STATES
from .attribution import Attribution, actor
from .feeders import waits_for_engine, waits_for_others
from .results import CalleeRow, FunctionRow, ms
from .samples import Sampled, sampled
from .stacks import Function, Stack, frames_of
from .tally import MAX_ROWS
from .window import Selection

K = TypeVar("K")

_MAX_CALLEES = 5
_IMPORTS = Function("(imports)")


def _sums() -> dict[K, float]:
    return collections.defaultdict(float)


def _largest(sums: dict[K, float], count: int) -> list[tuple[K, float]]:
    return heapq.nlargest(count, sums.items(), key=lambda item: item[1])


class _Times:
    """Microseconds. The tables by line and by callee are of running samples."""

    def __init__(self) -> None:
        self.total: dict[str, float] = _sums()
        self.asleep_by_line: dict[str | None, float] = _sums()
        self.self_by_line: dict[str | None, float] = _sums()
        self.own_by_line: dict[str | None, float] = _sums()
        self.callees: dict[Function, float] = _sums()


class Functions:
    def __init__(self) -> None:
        self._functions: dict[Function, _Times] = collections.defaultdict(_Times)
        self._stacks: dict[str, dict[Stack, float]] = {state: _sums() for state in STATES}
        self.samples = self.samples_without_stack = 0

    def add(self, selection: Selection) -> None:
        for sample in sampled(selection):
            self.samples += sample.samples * (sample.state == RUNNING)
            if stack := sample.stack:
                self._stacks[sample.state][stack] += sample.us
                self._add_own(sample, stack, selection.process.attributions[stack])
            elif sample.state == RUNNING:
                self.samples_without_stack += sample.samples

    def _add_own(self, sample: Sampled, stack: Stack, attribution: Attribution) -> None:
        frame = actor(stack, attribution)
        times = self._functions[frame.function]
        if sample.state == RUNNING:
            self._functions[stack.function].self_by_line[stack.src] += sample.us
            times.own_by_line[frame.src] += sample.us
            if attribution.program and attribution.callee:
                callee = _IMPORTS if attribution.is_import else attribution.callee.function
                times.callees[callee] += sample.us
            return
        # A wait for the engine is in the table of waits, and one for work costs nothing.
        is_known = waits_for_engine(sample) or waits_for_others(sample)
        if sample.state == ASLEEP and attribution.program and not is_known:
            times.asleep_by_line[frame.src] += sample.us

    def rows(self) -> list[FunctionRow]:
        for state, stacks in self._stacks.items():
            for function, us in total_times(stacks).items():
                self._functions[function].total[state] = us
        rows = [_row(function, times) for function, times in self._functions.items()]
        rows.sort(key=lambda row: (-row.total_ms, -row.self_ms, -row.asleep_ms, row.name))
        return rows[:MAX_ROWS]


def _row(function: Function, times: _Times) -> FunctionRow:
    lines = max(times.own_by_line, times.asleep_by_line, key=lambda own: sum(own.values()))
    lines = lines or times.self_by_line
    return FunctionRow(
        function.name,
        function.src,
        self_ms=ms(sum(times.self_by_line.values())),
        total_ms=ms(times.total[RUNNING]),
        own_ms=ms(sum(times.own_by_line.values())),
        asleep_ms=ms(times.total[ASLEEP]),
        own_asleep_ms=ms(sum(times.asleep_by_line.values())),
        gil_ms=ms(times.total[GIL]),
        owner=function.owner or None,
        busiest_line=_largest(lines, 1)[0][0] if lines else None,
        callees=[
            CalleeRow(callee.name, None if callee.is_generated else callee.src, ms(us))
            for callee, us in _largest(times.callees, _MAX_CALLEES)
        ],
    )


def total_times(stacks: dict[Stack, float]) -> dict[Function, float]:
    """A recursion counts once."""
    children: dict[Stack | None, list[Stack]] = collections.defaultdict(list)
    for frame in frames_of(stacks):
        children[frame.parent].append(frame)
    totals: dict[Function, float] = collections.defaultdict(float)
    entered: dict[Function, tuple[Stack, float]] = {}  # its outermost open frame, and the time then
    so_far = 0.0
    for frame, is_entry in _walk(children):
        if is_entry:
            entered.setdefault(frame.function, (frame, so_far))
            so_far += stacks.get(frame, 0.0)
        elif entered[frame.function][0] is frame:
            totals[frame.function] += so_far - entered.pop(frame.function)[1]
    return totals


def _walk(children: dict[Stack | None, list[Stack]]) -> Iterator[tuple[Stack, bool]]:
    """Each frame as it is entered, and again as it is left."""
    pending = [(frame, True) for frame in children[None]]
    while pending:
        frame, is_entry = pending.pop()
        yield frame, is_entry
        if is_entry:
            pending.append((frame, False))
            pending += ((child, True) for child in children.get(frame, ()))
