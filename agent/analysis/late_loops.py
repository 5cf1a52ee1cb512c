"""The loops of a full file's intervals, read as the timeline and the excerpts show them to be.

Capture counts steps. Only detail shows that several of them make one iteration, that a loop
serves requests, or that some of its Python is a loader.
"""

from __future__ import annotations

import bisect
import collections
import functools
import itertools
from typing import Iterable, Iterator, NamedTuple

from ..trace.events import RUNNING, STATES
from ..trace.kinds import Kind
from .cut_turns import steps_in_iteration
from .history import LoopInterval, history_by_loop
from .loops import ASLEEP_SHARE, Loop
from .phases import Phases
from .run import ProcessRun
from .span_table import SpanTable
from .thread_steps import INFERENCE, TRAIN, LoopKey
from .timing import Evidence, Timing

# As in capture, which lets an outer turn replace no more steps.
_MAX_REPLACED = 20


class _Seen(NamedTuple):
    """A loop's `steps` in some detail. They lie in the iterations of `loop`, if of any."""

    steps: int
    loop: Loop | None
    phases: Phases


class LateLoop:
    """`parts` is the history of other loops, whose steps lie inside its iterations."""

    def __init__(self, key: LoopKey, history: list[LoopInterval], sources: list[Phases]) -> None:
        self.key, self.history = key, history
        self.sums_by_start = {interval.start: sums for interval, sums in history}
        self.parts: list[LoopInterval] = []
        self.details = [
            (phases, loop) for phases in sources for loop in phases.loops if loop.key == key
        ]
        # The timeline comes first, and has no gaps.
        self._telling = next(((p, loop) for p, loop in self.details if loop.tells_enough), None)
        self.steps_in_iteration = 1.0
        if self._telling:
            self.steps_in_iteration = steps_in_iteration(self._telling[0].process, self._telling[1])
        self.has_threads = any(sums.threads for _, sums in history)
        self.is_serving = key.kind == INFERENCE and (self.has_threads or self._sleeps())

    @property
    def has_times(self) -> bool:
        """Whether the times of its steps are those of its iterations."""
        return self.steps_in_iteration == 1 and not self.parts

    def _sleeps(self) -> bool:
        if self._telling:
            return self._telling[1].is_serving
        all_sums = [sums for _, sums in self.history]
        asleep, python = (sum(getattr(s, k) for s in all_sums) for k in ("asleep_us", "python_us"))
        return asleep > max(ASLEEP_SHARE * sum(sums.us for sums in all_sums), python / 2)

    @functools.cached_property
    def evidence(self) -> Evidence:
        """Of the detail that shows most of a loader. Early samples may have no stacks."""
        found = [next(own.loop_phases([loop])).timing for own, loop in self.details]
        timings = [own for own in found if own.steps.measured]

        def drawn(timing: Timing) -> float:
            return timing.time.share(sum(tally.us for tally in timing.evidence.draws.values()))

        return max(timings, key=drawn).evidence if timings else Evidence()

    @functools.cached_property
    def draw_share(self) -> float:
        """Of its plain Python, where an interval has no samples to tell."""
        drawn = sum(tally.us for tally in self.evidence.draws.values())
        in_calls = sum(self._drawn[key] for key in self._drawn if key[0] != RUNNING)
        drawn = max(drawn - in_calls, 0.0)
        return drawn and drawn / (drawn + sum(tally.us for tally in self.evidence.gaps.values()))

    def draw_share_at(self, cat: str, src: str | None) -> float:
        """How much of a line's calls, or of its samples, is a loader's that is not MXNet's."""
        key = (RUNNING if cat in STATES else cat, src)
        return self._drawn.get(key, 0.0) and self._drawn[key] / self._times[0][key]

    @property
    def _drawn(self) -> dict[tuple[str, str | None], float]:
        return self._times[1]

    @functools.cached_property
    def _times(self) -> list[dict[tuple[str, str | None], float]]:
        """By category and line: all of the time, and that in draws."""
        times: list[dict[tuple[str, str | None], float]] = [{}, {}]
        for phases, loop in self.details if self.evidence.draws else ():
            for key, us, is_draw in _times_by_line(phases.process, loop):
                for sums in times[: 1 + is_draw]:
                    sums[key] = sums.get(key, 0.0) + us
        return times


def _times_by_line(
    process: ProcessRun, loop: Loop
) -> Iterator[tuple[tuple[str, str | None], float, bool]]:
    if not loop.draw_finder:
        return
    draws = loop.draw_finder.by_id
    for thread, periods in loop.periods_by_thread(loop.since, loop.until).items():
        calls, samples = process.calls(thread), SpanTable(process.samples.get(thread, b""))
        for start, us, _, number, stack in calls.rows_with_stacks(*calls.bounds(*periods.extent())):
            site = process.sites[number]
            if site.kind in (Kind.DISPATCH, Kind.WAIT) and start in periods:
                yield (site.cat, site.args.src), us, bool(draws[stack])
        for start, us, _, _, stack in samples.rows_with_stacks():
            user = process.attributions[process.stacks[stack]].user
            if user and start in periods:
                yield (RUNNING, user.src), us, bool(draws[stack])


def find_late_loops(timeline: Phases, excerpts: Phases | None) -> list[LateLoop]:
    """Steps that make no loop, as one trial call does, are left out."""
    by_key = history_by_loop(timeline.process.process)
    seen: dict[LoopKey, list[_Seen]] = collections.defaultdict(list)
    sources = [timeline, excerpts] if excerpts else [timeline]
    for phases in sources if by_key else ():
        for key, own in _steps_seen(phases):
            seen[key].append(own)
    hosts = {key: _host_of(key, seen[key], by_key) for key in by_key}
    loops = {
        key: LateLoop(key, history, sources)
        for key, history in by_key.items()
        if hosts[key] == key and _is_loop(key, seen[key], by_key)
    }
    for key, host in hosts.items():
        if host != key and host in loops:
            loops[host].parts += by_key[key]
    return list(loops.values())


def _steps_seen(phases: Phases) -> Iterator[tuple[LoopKey, _Seen]]:
    process, loops = phases.process, {loop.key: loop for loop in phases.loops_with_cut_turns}
    ends: dict[LoopKey, list[float]] = collections.defaultdict(list)
    for table in map(SpanTable, process.steps.values()):
        keys = {number: LoopKey.of(process.sites[number].args) for number in set(table.sites)}
        for end, number in zip(table.starts, table.sites):
            ends[keys[number]].append(end)
    for key, own in ends.items():
        loop = loops.get(key) or _loop_around(own[len(own) // 2], loops.values())
        yield key, _Seen(len(own), loop, phases)


def _loop_around(time: float, loops: Iterable[Loop]) -> Loop | None:
    for loop in loops:
        row = bisect.bisect_left(loop.until, time)
        if row < len(loop) and loop.since[row] <= time:
            return loop
    return None


def _host_of(key: LoopKey, seen: list[_Seen], by_key: dict[LoopKey, list[LoopInterval]]) -> LoopKey:
    """The loop whose iterations have its steps."""
    best = max(seen, key=lambda own: own.steps, default=None)
    if best and best.loop and best.steps > 1:
        return best.loop.key
    training = key._replace(kind=TRAIN)
    return training if key.loop and training in by_key else key


def _is_loop(key: LoopKey, seen: list[_Seen], by_key: dict[LoopKey, list[LoopInterval]]) -> bool:
    if any(own.loop and own.loop.key == key and not own.phases.process.is_excerpts for own in seen):
        return True
    count, (interval, sums) = sum(sums.count for _, sums in by_key[key]), by_key[key][0]
    others = itertools.chain(*(own for other, own in by_key.items() if other != key))
    is_replaced = count <= _MAX_REPLACED and any(
        (other.kind, other.first) == (TRAIN, sums.first) and other.count > count
        for later, other in others
        if key.kind == TRAIN and later.start >= interval.start
    )
    return count + sum(own.steps for own in seen if not own.phases.process.is_excerpts) > 1 and (
        not is_replaced
    )
