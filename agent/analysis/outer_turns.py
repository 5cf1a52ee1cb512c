"""Inference loops that are only part of a turn: over devices, chunks or a request's tokens.

Capture cannot see an inner loop begin again, so it marks each of its turns. Which of them belong
together shows in the reads and the sleeps between them.
"""

from __future__ import annotations

import collections
import functools
import itertools
from typing import Iterable, Iterator, Set

from .reentries import lines_of_loop, place_of
from .run import ProcessRun, is_read
from .span_table import SpanTable
from .thread_steps import INFERENCE, Entry, LoopKey, Step, ThreadSteps

LEAST_OUTER_TURNS = 5
_LEAST_SLEEP_US = 2000.0
_MOST = 0.8
# A longer loop without reads is a measurement of throughput, and its turns are the iterations.
_MAX_CALLS_FOR_A_READ = 10

_Steps = Set[Step]


def inner_steps(process: ProcessRun, found: dict[int, ThreadSteps]) -> _Steps:
    """Those that follow another in the same outer turn."""
    loops: dict[LoopKey, list[tuple[int, Entry]]] = collections.defaultdict(list)
    for thread, steps in found.items():
        for entry in steps.entries:
            if entry.key.kind == INFERENCE and entry.key.loop:
                loops[entry.key].append((thread, entry))
    between = functools.lru_cache(maxsize=None)(lambda t: _Between(process, t, found[t].table))
    inner: _Steps = set()
    for key, entries in loops.items():
        firsts = {(thread, entry.first) for thread, entry in entries}
        if _has_a_thread_for_each(found, entries):
            openers = firsts
        elif any(process.sites[found[t].table.sites[row]].args.nested for t, row in firsts):
            after = _After(key, entries, map(between, dict(entries)))
            openers = after.requests() or after.reads()
        else:
            continue
        inner.update(step for step in _steps(entries) if openers and step not in openers)
    return inner


def _steps(entries: list[tuple[int, Entry]]) -> Iterator[Step]:
    return ((thread, row) for thread, entry in entries for row in range(entry.first, entry.last))


def _has_a_thread_for_each(found: dict[int, ThreadSteps], entries: list[tuple[int, Entry]]) -> bool:
    """Unlike those of a pool, such threads come and go."""
    if not LEAST_OUTER_TURNS <= len(entries) == len(dict(entries)):
        return False
    marks = [found[thread].table.starts[entry.first : entry.last] for thread, entry in entries]
    whole = max(own[-1] for own in marks) - min(own[0] for own in marks)
    return sum(own[-1] - own[0] for own in marks) < whole * len(marks) / 2


class _Between:
    """What a thread did just before each of its steps."""

    def __init__(self, process: ProcessRun, thread: int, steps: SpanTable) -> None:
        self.process, self.thread, self._steps = process, thread, steps
        self._calls = process.calls(thread)
        self._reading = {n for n in set(self._calls.sites) if is_read(process.sites[n])}

    def calls(self, entry: Entry) -> Iterator[tuple[Step, int, float]]:
        """Each with the next step, its site if it is a read or else -1, and the sleep before it."""
        marks, asleep = self._steps.starts, self.process.details.asleep
        first = self._calls.position(marks[entry.first - 1]) if entry.first else 0
        rows = self._calls.rows(first, self._calls.position(marks[entry.last - 1]))
        for start, _, details, site in rows:
            if site in self._reading or asleep[details]:
                step = (self.thread, self._steps.position(start))
                yield step, site if site in self._reading else -1, asleep[details]


class _After:
    """The steps of one loop that come after another loop, a sleep or a read."""

    def __init__(
        self, key: LoopKey, entries: list[tuple[int, Entry]], threads: Iterable[_Between]
    ) -> None:
        by_thread = {own.thread: own for own in threads}
        self._entered = {(thread, entry.first) for thread, entry in entries}
        ends = {(thread, entry.last) for thread, entry in entries}
        paused = {(thread, entry.first) for thread, entry in entries if entry.follows_pause}
        self._other_loop = (self._entered - ends) | paused
        self._steps = list(_steps(entries))
        self._sleep: _Steps = set()
        self._read: _Steps = set()
        sites = set()
        for thread, entry in entries:
            for step, site, asleep in by_thread[thread].calls(entry):
                if asleep >= _LEAST_SLEEP_US:
                    self._sleep.add(step)
                if site >= 0 and step not in self._other_loop:
                    self._read.add(step)
                    sites.add(site)
        process = by_thread[entries[0][0]].process
        body = lines_of_loop(process, key)
        places = (place_of(process, process.sites[site].args.src) for site in sites)
        # On a loop's one line, as of a comprehension, a read may as well stand outside it.
        self._reads_inside = any(
            body and len(body[1]) > 1 and scope[0] == body[0][0] and line in body[1]
            for scope, line in places
        )

    def requests(self) -> _Steps:
        """Each begins after a sleep, where the loop is entered again or at equal distances."""
        again = self._entered - self._other_loop
        if len(again & self._sleep) >= max(_MOST * len(again), LEAST_OUTER_TURNS - 1):
            return self._entered
        openers = self._sleep | self._other_loop
        numbers = itertools.accumulate(step in openers for step in self._steps)
        sizes = collections.Counter(collections.Counter(numbers).values())
        size, count = sizes.most_common(1)[0]
        is_regular = size > 1 and count >= max(_MOST * len(openers), LEAST_OUTER_TURNS)
        return openers if is_regular and len(openers) >= 2 * len(self._other_loop) else set()

    def reads(self) -> _Steps:
        """Several calls of the model, whose results are read together."""
        openers = self._read | self._other_loop
        recurs = (
            len(self._read) >= max(len(self._other_loop), LEAST_OUTER_TURNS - 1)
            and not self._reads_inside
        )
        is_small = 1.5 <= len(self._steps) / len(openers) <= _MAX_CALLS_FOR_A_READ
        return openers if recurs and is_small else set()
