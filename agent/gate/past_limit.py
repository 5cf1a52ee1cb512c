"""What a process did after its timeline ended, by the phase that did it.

Totals are exact, but have no time. Their stacks say in which loop they were queued.
"""

from __future__ import annotations

import collections
import itertools
import math
from typing import Iterable, Iterator, NamedTuple

from ..analysis.iteration_sums import BETWEEN, PhaseSums, Series
from ..analysis.late_time import LateTime, Piece
from ..analysis.loops import Loop
from ..analysis.phases import Phases
from ..analysis.run import Run, Site
from ..analysis.span_table import SpanTable
from ..analysis.stacks import Stack, split_src
from ..analysis.tally import OTHERS
from ..analysis.thread_steps import LoopKey, loop_lines
from ..trace import SpanSum, kinds
from ..trace.kinds import Kind
from .profile import Origin

# Sums of other calls have no stacks, and only help to name a slowdown.
_GATED = (*kinds.ENGINE, Kind.WAIT)
_NOT_COUNTED = (Kind.STEP, Kind.BULK, Kind.PRIMITIVE, Kind.LAYER_CALL, Kind.MODEL_CALL, Kind.SETUP)


class Spans:
    """A sum that phases share may leave each with a part of a span."""

    def __init__(self) -> None:
        self.count = self.us = 0.0

    def add(self, count: float, us: float) -> None:
        self.count += count
        self.us += us


class LateWork:
    """One phase's part. `spans` are of `steps` iterations, of which `pieces` time `timed`.

    Unless it `is_complete`, there may have been more spans, such as the `unplaced` ones.
    """

    def __init__(self, steps: int, pieces: list[Piece], threads: int, is_complete: bool) -> None:
        self.steps, self.pieces, self.threads = steps, pieces, threads
        self.timed = sum(piece.sums.count for piece in pieces if piece.sums)
        self.is_complete = is_complete
        self.spans: dict[Site, Spans] = collections.defaultdict(Spans)
        self.unplaced: dict[Origin, float] = {}


class _Sum(NamedTuple):
    site: Site
    stack: Stack | None
    spans: float
    us: float


class PastLimit:
    """Takes out of `phases` the last iterations, of which the timeline has only a part."""

    def __init__(self, run: Run, phases: Phases) -> None:
        self._run, self.process = run, run.processes[phases.process.pid]
        later = run.excerpts_of(self.process.pid)
        self.time = LateTime(phases, Phases(later.without_stacks(), run.start) if later else None)
        self._early = early = phases.loops
        ends = sorted(itertools.chain(*(loop.until for loop in early)))
        last_whole = ends[-2] if len(ends) > 1 else -math.inf
        self._cut = min([last_whole, *(loop.finished_before for loop in early)])
        kept = list(map(self.whole_part, early))
        self.steps: collections.Counter[str] = collections.Counter()
        for whole, part in zip(early, kept):
            self.steps[whole.kind] += len(whole) - len(part)
        self.entries: collections.Counter[str] = collections.Counter()
        for loop in self.time.loops:
            self.steps[loop.key.kind] += sum(sums.count for _, sums in loop.history)
            self.entries[loop.key.kind] += sum(sums.entries for _, sums in loop.history)
        self.steps, self.all_entries = +self.steps, self.entries.copy()
        for whole in early:
            self.all_entries[whole.kind] += whole.entry_count
        phases.loops = list(filter(None, kept))

    def whole_part(self, loop: Loop) -> Loop:
        return loop.select([row for row, end in enumerate(loop.until) if end <= self._cut])

    @property
    def has_countable_steps(self) -> bool:
        """Capture marked each iteration once, which only the timeline can show."""
        tables = map(SpanTable, self.process.steps.values())
        numbers = set(itertools.chain(*(table.sites for table in tables)))
        marked = {self.process.sites[number].args.src for number in numbers}
        is_marked = all(loop.src in marked for loop in self._early)
        return is_marked and all(loop.steps_in_iteration == 1 for loop in self.time.loops)

    def add_to_whole(self, sums: PhaseSums) -> LateWork:
        """For a run that is compared as one iteration."""
        late = LateWork(0, [], 1, True)
        for site, _, count, us in self._totals():
            late.spans[site].add(count, us)
        for site, spans in late.spans.items():
            series = sums.spans.setdefault(site, Series(math.inf, spans.us / spans.count))
            series.add(0, spans.us)
            series.counts[-1] += spans.count - 1
        return late

    def by_phase(self, sums: dict[str, PhaseSums]) -> dict[str, LateWork]:
        """For each kind of loop that `sums` has."""
        process = self.process.process
        keys = {loop.key for loop in self._early} | {loop.key for loop in self.time.loops}
        steps = {kind: self.steps[kind] for kind in sums if sums[kind].ends}
        main = next(iter(steps))
        # What lies between entries is not compared, but must not pass for the loop's work.
        steps.update({BETWEEN: self.entries[main]} if self.entries[main] else {})
        expected = {
            phase: {
                site: sum(sums[phase].counts([series]).values()) * count / sums[phase].iterations
                for site, series in sums.get(phase, PhaseSums()).spans.items()
            }
            for phase, count in steps.items()
        }
        division = _Division(expected, keys, self.steps, process.shared_rows)
        division.divide([*self._totals(), *self._after_cut()])
        is_complete = division.is_complete and not process.skipped_operators
        found = {}
        for kind in steps.keys() - {BETWEEN}:
            pieces = [own for own in self.time.pieces if own.loop and own.loop.key.kind == kind]
            threads = {thread for loop in self._early for thread in loop.threads}
            found[kind] = LateWork(steps[kind], pieces, len(threads), is_complete)
            found[kind].spans, found[kind].unplaced = division.spans[kind], division.unplaced
        return found

    def _totals(self) -> Iterator[_Sum]:
        """Each has the timeline's site, where that has such spans."""
        trace = self._run.trace
        sites = {_identity(SpanSum.of(s.cat, s.name, s.args)): s for s in self.process.sites}
        for total in trace.totals:
            site = Site.of(total.like())
            if total.pid == self.process.pid and site.kind not in _NOT_COUNTED and total.count > 0:
                if _identity(total) not in sites:
                    sites[_identity(total)] = site.learn_work(trace.signatures)
                us = 0.0 if total.launch_only else total.total_us
                stack = self.process.stacks[total.stack]
                yield _Sum(sites[_identity(total)], stack, total.count, us)

    def _after_cut(self) -> Iterator[_Sum]:
        process = self.process
        operators = SpanTable(process.operators)
        calls = map(SpanTable, (*process.threads.values(), process.others))
        timed = [(operators, process.queue_times(operators)), *((t, iter(t.starts)) for t in calls)]
        for table, times in timed:
            is_late = map(self._cut.__le__, times)
            for _, us, _, number, stack in itertools.compress(table.rows_with_stacks(), is_late):
                yield _Sum(process.sites[number], process.stacks[stack], 1, us)


def _identity(total: SpanSum) -> tuple[object, ...]:
    return total.cat, total.name, total.like().args


def _line(site: Site) -> tuple[object, ...]:
    """What a shared row keeps longest."""
    return site.kind, site.name, site.args.src


def _is_like(one: Site, other: Site) -> bool:
    return (one.args.layer, one.args.signature) == (other.args.layer, other.args.signature)


class _Division:
    """`expected` has each phase's spans, were it to go on as in the timeline."""

    def __init__(
        self,
        expected: dict[str, dict[Site, float]],
        loops: set[LoopKey],
        late_steps: dict[str, int],
        has_shared_rows: bool,
    ) -> None:
        self._expected, self._late_steps = expected, late_steps
        self._has_shared_rows, self.is_complete = has_shared_rows, not has_shared_rows
        self.unplaced: dict[Origin, float] = collections.defaultdict(float)
        self._bodies = [(key.kind, *body) for key in loops if (body := loop_lines(key.loop))]
        self._without_lines = {key.kind for key in loops if not loop_lines(key.loop)}
        self._on_line: dict[object, list[tuple[str, Site]]] = collections.defaultdict(list)
        for phase, sites in expected.items():
            for site in sites:
                self._on_line[_line(site)].append((phase, site))
        self.spans: dict[str, dict[Site, Spans]] = collections.defaultdict(
            lambda: collections.defaultdict(Spans)
        )

    def divide(self, sums: Iterable[_Sum]) -> None:
        """The surest come first, and the others make up for what a phase then lacks."""
        unsure = []
        for own in sums:
            phases = self._phases_of(own)
            if len(phases) == 1 and not self._has_lost_keys(own.site):
                self.spans[next(iter(phases))][own.site].add(own.spans, own.us)
            else:
                unsure.append((own, phases))
        for own, phases in sorted(unsure, key=lambda pair: self._has_lost_keys(pair[0].site)):
            self._share(own, phases)

    def _has_lost_keys(self, site: Site) -> bool:
        return self._has_shared_rows and not any(site in own for own in self._expected.values())

    def _phases_of(self, own: _Sum) -> frozenset[str]:
        """Those that can have queued it. There are none outside all loops."""
        frames = own.stack.outwards() if own.stack else ()
        places = [(f.function.path, f.line) for f in frames] or [split_src(own.site.args.src or "")]
        for file, line in places:
            around = [
                (len(lines), kind, lines.start)
                for kind, path, lines in self._bodies
                if line in lines and path == file
            ]
            if around:
                size, _, first_line = min(around)
                inner = {kind for length, kind, _ in around if length == size}
                # A loop's first line also runs as it is entered, to make its loader, say.
                is_at_entry = line == first_line and 2 * own.spans < self._late_steps[min(inner)]
                users = {phase for phase, _ in self._on_line[_line(own.site)]}
                is_between = BETWEEN in users or (is_at_entry and BETWEEN in self._expected)
                if is_between and not inner & users:
                    return frozenset([BETWEEN])
                return frozenset(inner | {BETWEEN} if is_between else inner)
        return frozenset(self._without_lines if own.stack else {*self._late_steps, *self._expected})

    def _share(self, own: _Sum, phases: frozenset[str]) -> None:
        """A thread that feeds a loop is outside it, and its work is the loop's all the same."""
        is_vague = self._has_lost_keys(own.site)
        lacking = {
            (phase, site): max(self._expected[phase][site] - self.spans[phase][site].count, 0.0)
            for phase, site in self._on_line[_line(own.site)]
            if (phase in phases or not phases) and (is_vague or _is_like(site, own.site))
        }
        filled = min(own.spans, sum(lacking.values()))
        shares = {key: filled * n / sum(lacking.values()) for key, n in lacking.items() if n}
        loops = phases - {BETWEEN}
        users = {phase for phase, _ in self._on_line[_line(own.site)] if phase in phases} or loops
        has_no_line = is_vague and (own.site.name == OTHERS or not own.site.args.src)
        if len(users) == 1 and loops <= self._expected.keys() and not has_no_line:
            key = (next(iter(users)), own.site)
            shares[key] = shares.get(key, 0.0) + own.spans - filled
        elif own.spans - filled >= 1 and own.site.kind in _GATED:
            # Work outside all loops may lie between two turns, where no new entry was seen.
            self.is_complete &= not phases
            name = "" if own.site.name == OTHERS else own.site.name
            self.unplaced[Origin(name, src=own.site.args.src or "")] += own.spans - filled
        for (phase, site), count in shares.items():
            self.spans[phase][site].add(count, own.us * count / own.spans)
