"""Where each turn of a loop begins and ends.

A step marks one moment inside a turn: an update, or the return of a model. Between two marks lie
the *tail* of one turn, such as reading the loss, and the *head* of the next, such as a fetch. The
loop's first mark has only a head before it, and its last only a tail after it, which tells the two
apart.
"""

from __future__ import annotations

import bisect
import contextlib
import itertools
from typing import Iterator, NamedTuple, Tuple

from ..trace.kinds import Kind
from .run import ProcessRun, Site, calls_model, is_read
from .thread_steps import Entry, ThreadSteps

_SAMPLED_TURNS = 7
_OPENINGS_TRIED = 4


class Pattern(NamedTuple):
    """The calls between two marks of a typical turn.

    `openings` has the head's first calls, since not every turn makes the very first, each with the
    number of times that it is in the tail and in the head.
    """

    tail: list[Site]
    head: list[Site]
    openings: list[tuple[Site, int, int]]


# The start of its first call, the end of its last, and how long the thread slept before it.
Turn = Tuple[float, float, float]


class ThreadTurns:
    def __init__(self, process: ProcessRun, thread: int, steps: ThreadSteps) -> None:
        self._process, self._steps = process, steps.table
        # Each loop's first and last entry, but not one that a pause cuts if there is another.
        entries, paused_at = (
            steps.entries,
            {steps.table.position(p.start) for p in process.process.pauses},
        )
        by_preference = sorted(reversed(entries), key=lambda entry: not entry.follows_pause)
        self._firsts = {entry.key: entry.first for entry in by_preference}
        by_preference = sorted(entries, key=lambda entry: entry.last not in paused_at)
        self._lasts = {entry.key: entry.last for entry in by_preference}
        self._is_main = thread == process.pid
        self._calls = process.calls(thread)
        self._sites = list(map(process.sites.__getitem__, self._calls.sites))

    def _mark(self, step: int) -> int:
        """The number of calls before a step's mark."""
        if step < 0 or step >= len(self._steps):
            return 0 if step < 0 else len(self._sites)
        return self._calls.position(self._steps.starts[step])

    def pattern(self, entry: Entry) -> Pattern | None:
        """None for an entry of one step, or without calls."""
        # The second turn may still be making things for the first time.
        steps = range(entry.first + 1 + (entry.size > 2), entry.last)
        sample = steps[:: len(steps) // _SAMPLED_TURNS + 1]
        turns = sorted((self._sites[self._mark(s - 1) : self._mark(s)] for s in sample), key=len)
        if not turns or not (typical := turns[(len(turns) - 1) // 2]):
            return None
        first, last = self._firsts[entry.key], self._lasts[entry.key]
        before = set(self._sites[self._mark(first - 1) : self._mark(first)])
        after = self._mark(last - 1)
        after_sites = set(self._sites[after : min(after + len(typical), self._mark(last))])
        if last == len(self._steps) and self._process.process.intervals:
            after_sites = set(typical)  # the timeline ends anywhere in a turn
        lines_before, lines_after = ({s.args.src for s in own} for own in (before, after_sites))
        # Where neither a call nor its line says more, a read is likelier to end a turn.
        votes = (
            (site in after_sites) - (site in before)
            or (site.args.src in lines_after) - (site.args.src in lines_before)
            or (0.5 if is_read(site) else -0.001)
            for site in typical[:-1]
        )
        scores = [0.0, *itertools.accumulate(votes)]
        split = scores.index(max(scores))
        tail, head = typical[:split], typical[split:]
        firsts = itertools.islice(dict.fromkeys(head), _OPENINGS_TRIED)
        return Pattern(tail, head, [(s, tail.count(s), head.count(s)) for s in firsts])

    def turns(self, entry: Entry, pattern: Pattern | None, not_before: float) -> Iterator[Turn]:
        """`not_before` is the end of the thread's previous entry."""
        calls, marks, sites = self._calls, self._steps.starts, self._sites
        starts, durations, extras = calls.starts, calls.durations, calls.extras
        asleep = self._process.details.asleep
        marked_from = marks[entry.first] - self._steps.durations[entry.first]
        earliest = max(not_before, marked_from) if entry.follows_pause else not_before
        mark = self._mark(entry.first)
        least = max(calls.position(earliest), self._mark(entry.first - 1))
        opening = self._first_opening(least, mark, pattern)
        # An excerpt may begin while a thread sleeps, and then it has the whole of its request.
        has_woken = self._process.is_excerpts and opening < mark and asleep[extras[opening]]
        has_call = opening < mark and (not entry.follows_pause or bool(has_woken))
        begin = starts[opening] if has_call else max(marked_from, not_before)
        slept = asleep[extras[opening]] if has_call else 0.0
        (tail, head, _), fetch = pattern or Pattern([], [], []), Kind.FETCH
        for end, next_end in zip(marks[entry.first :], marks[entry.first + 1 : entry.last]):
            opening = mark + len(tail)
            next_mark = opening + len(head)  # as in most turns, which spares them a search
            if not (
                next_mark < len(sites) and starts[next_mark - 1] < next_end <= starts[next_mark]
            ):
                next_mark = bisect.bisect_left(starts, next_end, mark)
            if not head or next_mark - opening != len(head) or sites[opening] is not head[0]:
                opening = self._opening(mark, next_mark, pattern)
            if opening > mark:
                end = min(max(end, starts[opening - 1] + durations[opening - 1]), next_end)
            has_call = opening < next_mark
            if has_call and sites[opening].kind is fetch:  # which is the `for` itself
                end = max(end, starts[opening])
            yield begin, end, slept
            begin, slept = (starts[opening], asleep[extras[opening]]) if has_call else (end, 0.0)
            mark = next_mark
        end, after = marks[entry.last - 1], self._after_last_tail(mark, entry, pattern)
        yield begin, max(end, calls.end(after - 1)) if after > mark else end, slept

    def _opening(self, first: int, last: int, pattern: Pattern | None) -> int:
        """The call that opens a turn, among those between two marks."""
        for opening, in_tail, in_head in pattern.openings if pattern else ():
            if in_tail >= in_head:  # an inner loop, whose turns may be more or fewer
                return self._first_opening(first, last, pattern)
            place = first - 1
            with contextlib.suppress(ValueError):
                for _ in range(in_tail + 1):
                    place = self._sites.index(opening, place + 1, last)
                return place
        asleep, extras = self._process.details.asleep, self._calls.extras
        sleepiest = max(range(first, last), key=lambda row: asleep[extras[row]], default=first)
        if first < last and asleep[extras[sleepiest]]:
            return sleepiest
        return self._after_last_read(first, last)

    def _first_opening(self, first: int, last: int, pattern: Pattern | None) -> int:
        if len(self._steps) == 1 and not self._is_main:  # a thread for each request
            return first
        for opening, _, in_head in pattern.openings if pattern else ():
            places = [row for row in range(first, last) if self._sites[row] is opening]
            if places:
                return places[-min(in_head, len(places))]
        return self._after_last_read(first, last)

    def _after_last_read(self, first: int, last: int) -> int:
        """Goes back from a mark, over the calls of the model and those that made its input."""
        sites, has_passed_model = self._sites, False
        for row in range(last - 1, first - 1, -1):
            site = sites[row]
            if site.kind is Kind.FETCH:
                return row
            if has_passed_model and is_read(site) and not calls_model(site):
                return row + 1
            has_passed_model |= calls_model(site)
        return first

    def _after_last_tail(self, first: int, entry: Entry, pattern: Pattern | None) -> int:
        sites, calls = self._sites, self._calls
        recorded = self._process.recorded.between(self._steps.starts[entry.last - 1] - 1, 1e19)
        last = min(self._mark(entry.last), calls.position(recorded.ends[0] if recorded else 1e19))
        if pattern and not pattern.tail:
            return first
        if pattern and pattern.tail[-1] in sites[first:last]:
            closing, tail = pattern.tail[-1], set(pattern.tail)
            after = sites.index(closing, first, last) + 1
            # An inner loop, as of a decoder, has any number of turns.
            while pattern.tail.count(closing) > 1 and after < last and sites[after] in tail:
                if sites[after] is pattern.head[0] and after - first >= len(pattern.tail):
                    break
                after += 1
            return after
        reads = (row + 1 for row in range(first, last) if is_read(sites[row]))
        if len(self._steps) == 1 and not self._is_main:
            return max(reads, default=last)
        # A pause cuts the tail off, and a turn of an unknown shape ends with its first read.
        after = next(reads, first)
        is_next_turn = any(s.kind is Kind.FETCH or calls_model(s) for s in sites[first:after])
        return first if is_next_turn else after
