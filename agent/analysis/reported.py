"""Phases as they are reported. In a full file they go on past the timeline, which findings read."""

from __future__ import annotations

import collections
import itertools
import math
from typing import Hashable, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from .breakdown import add_up
from .distribution import quantiles, quantiles_of_bins
from .late_loops import LateLoop
from .late_time import Piece
from .late_window import LateWindow
from .loops import Loop
from .periods import Periods, union
from .phases import LEAST_SHARE, Phase
from .results import Breakdown, StepGroup, Steps, ms
from .thread_steps import TRAIN
from .timing import MAX_STEP_GROUPS
from .window import NOT_LOOPS, OTHER, STARTUP

_LEAST_GROUPS_OF_DETAIL = MAX_STEP_GROUPS // 10


class ReportedPhase(Struct, eq=False):
    """`steps` is None for one-off work. `detail` is the part of it that the timeline has."""

    kind: str
    src: str | None
    periods: Periods
    wall: float
    time: Breakdown
    steps: Steps | None = None
    detail: Phase | None = None
    key: Hashable = None  # a loop's

    @classmethod
    def of(cls, phase: Phase) -> ReportedPhase:
        time, _, steps = phase.timing
        own = (steps, phase, phase.loop.key) if phase.loop else (None, phase, None)
        return cls(phase.kind, phase.src, phase.periods, phase.wall, time, *own)


class _Parts:
    def __init__(self) -> None:
        self.phases: list[Phase] = []
        self.pieces: list[Piece] = []

    @property
    def wall(self) -> float:
        return sum(own.wall for own in self.phases) + sum(own.wall for own in self.pieces)


def to_the_end(timeline: list[Phase], late: LateWindow) -> list[ReportedPhase]:
    """`timeline` has the window's phases there. The longest comes first."""
    parts: dict[tuple[str, str | None, Hashable], _Parts] = collections.defaultdict(_Parts)
    continued = {piece.loop.key for piece in late.pieces if piece.loop}
    warm_ups = [
        own for own in timeline if own.loop and own.loop.key in continued and not own.loop.measured
    ]
    own_phases = [*(own for own in timeline if own.loop), *_one_off_phases(late)]
    for phase in (*own_phases, *late.in_excerpts):
        src = phase.src if phase.loop else late.line_of_work(phase)
        parts[phase.kind, src, phase.loop and phase.loop.key].phases.append(phase)
    for piece in late.pieces:
        parts[(*late.place_of(piece), piece.loop and piece.loop.key)].pieces.append(piece)
    for phase in warm_ups if late.window.phase in (None, *NOT_LOOPS) else ():
        is_first = phase.periods.extent()[0] <= late.whole.timeline.startup_end
        as_work = Phase(OTHER, None, phase.periods, phase.wall, phase.timing)
        parts[STARTUP if is_first else OTHER, None, None].phases.append(as_work)
    least = LEAST_SHARE * sum(own.wall for place, own in parts.items() if place[0] != STARTUP)
    for place in [own for own in parts if own[0] == OTHER and own[1] and not late.window.src]:
        if parts[place].wall < least:  # it was large only beside the timeline
            small = parts.pop(place)
            parts[OTHER, None, None].phases += small.phases
            parts[OTHER, None, None].pieces += small.pieces
    joined = []
    for (kind, src, key), own in parts.items():
        timed = [phase for phase in own.phases if phase not in warm_ups]
        periods = [*(p.periods for p in timed), *(piece.periods for piece in own.pieces)]
        times = [*(p.timing.time for p in timed), *(piece.time for piece in own.pieces)]
        wall = sum(p.wall for p in timed) + sum(piece.wall for piece in own.pieces)
        in_timeline = (phase for phase in own.phases if phase in own_phases)
        detail = max(in_timeline, key=lambda phase: phase.wall, default=None)
        time = add_up(times)
        steps = _steps(own, time) if key else None
        joined.append(ReportedPhase(kind, src, union(*periods), wall, time, steps, detail, key))
    return sorted(
        (own for own in joined if own.steps or own.wall >= 1), key=lambda phase: -phase.wall
    )


def _one_off_phases(late: LateWindow) -> Iterator[Phase]:
    window, (start, end) = late.window, late.window.period(late.run_start)
    limits = Periods([(start, min(end, late.whole.timeline_end))])
    if not window.steps and window.phase in (None, *NOT_LOOPS):
        phases = late.whole.timeline.one_off_phases(limits)
        yield from (own for own in phases if window.chooses(own.kind, own.src))


def main_loop(phases: list[ReportedPhase]) -> ReportedPhase | None:
    measured = (own for own in phases if own.steps and own.steps.measured)
    return max(measured, key=lambda own: (own.kind == TRAIN, own.wall), default=None)


def _steps(parts: _Parts, time: Breakdown) -> Steps:
    details = [phase.timing.steps for phase in parts.phases]
    if not parts.pieces and len(details) == 1:
        return replace(details[0])
    late = parts.pieces[0].loop if parts.pieces else None
    first = details[0] if details else Steps()
    steps = Steps(
        count=sum(own.count for own in details),
        kind=late.key.kind if late else first.kind,
        entries=sum(own.entries for own in details),
        threads=max(own.threads for own in (first, *details)),
        serving=late.is_serving if late else first.serving,
        warmup=first.warmup,
        series=[group for own in details for group in own.series],
    )
    bins = [own for phase in parts.phases if phase.loop for own in _bins_of(phase.loop)]
    if late:
        is_next = parts.pieces[0].interval is late.history[0].interval
        queued = first.count - first.measured - bool(first.warmup)
        _add_pieces(steps, late, parts.pieces, queued * is_next)
        bins = (
            bins + _late_bins(late, parts.pieces) if late.has_times else _like_detail(late, steps)
        )
    steps.series = _thinned(sorted(steps.series, key=lambda group: group.first))
    steps.measured = sum(group.count for group in steps.series)
    if steps.measured:
        bins = bins or [(1000 * group.mean_ms, group.count) for group in steps.series]
        times = map(ms, quantiles_of_bins(bins, 0.5, 0.95, 0.99))
        steps.median_ms, steps.p95_ms, steps.p99_ms = times
        steps.sustained_ms = round(time.wall_ms / steps.measured, 6)
    return steps


def _bins_of(loop: Loop) -> Iterable[tuple[float, int]]:
    rows = loop.measured
    return zip(loop.durations[rows.start : rows.stop], itertools.repeat(1))


def _late_bins(late: LateLoop, pieces: list[Piece]) -> list[tuple[float, int]]:
    all_times = (own.sums.reported_times(late.is_serving) for own in pieces if own.sums)
    return [own for times in all_times for own in times.bins if own[1]]


def _like_detail(late: LateLoop, steps: Steps) -> list[tuple[float, int]]:
    """As if each group's times spread around their mean as those in the first detail do."""
    known = [us for _, loop in late.details[:1] for us, _ in _bins_of(loop)]
    known = known[:-1] or known  # the detail may end before its last iteration does
    spread = quantiles(known, *((n + 0.5) / 100 for n in range(100))) if any(known) else [1.0]
    scale = 1000 * len(spread) / (sum(spread) or 1.0)
    return [(us * scale * group.mean_ms, group.count) for group in steps.series for us in spread]


def _add_pieces(steps: Steps, late: LateLoop, pieces: list[Piece], queued: int) -> None:
    """The timeline has counted `queued` iterations, which the engine ran in the first piece."""
    seen = [loop for _, loop in late.details]
    steps.threads = max(steps.threads, 1 + late.has_threads, *(len(set(o.threads)) for o in seen))
    steps.estimated = not late.has_times
    is_new = all(phases.process.is_excerpts for phases, _ in late.details)
    groups, counted, before, pending = [], 0, 0, []
    for piece in pieces:
        pending.append(piece.time)
        if not piece.sums or not piece.sums.count:
            continue
        sums, counted = piece.sums, counted + piece.sums.count
        has_warm_up = is_new and piece.interval is late.history[0].interval
        count = round(counted / late.steps_in_iteration) - before
        steps.count, before = steps.count + count, before + count
        steps.entries += sums.entries * late.has_times
        count, number, queued = count + queued - has_warm_up, sums.first - queued, 0
        if count <= 0:
            continue
        time, pending = add_up(pending), []
        times = sums.reported_times(late.is_serving)
        timed = sum(n for _, n in times.bins) if late.has_times else 0
        mean = ms(sum(us * n for us, n in times.bins) / timed) if timed else _mean_ms(time, count)
        longest = (ms(times.max_us), times.slowest) if timed else (mean, sums.first)
        groups.append(StepGroup(number + has_warm_up, count, time, sums.last, mean, *longest))
    if groups and pending:
        groups[-1].time = add_up([groups[-1].time, *pending])
    steps.entries = max(steps.entries, 1)
    # The start of a long run must not take most of its chart.
    share = sum(group.count for group in steps.series) / max(steps.count, 1)
    room = max(round(share * MAX_STEP_GROUPS), _LEAST_GROUPS_OF_DETAIL)
    steps.series = _thinned(steps.series, room) + groups


def _mean_ms(time: Breakdown, count: int) -> float:
    return round((time.wall_ms - time.idle_ms) / count, 6)


def _thinned(groups: list[StepGroup], most: int = MAX_STEP_GROUPS) -> list[StepGroup]:
    size = math.ceil(len(groups) / most) or 1
    return [_as_one(groups[first : first + size]) for first in range(0, len(groups), size)]


def _as_one(groups: list[StepGroup]) -> StepGroup:
    count, slowest = sum(own.count for own in groups), max(groups, key=lambda own: own.max_ms)
    mean = round(sum(own.mean_ms * own.count for own in groups) / count, 6)
    time, last = add_up(own.time for own in groups), groups[-1].last
    return StepGroup(groups[0].first, count, time, last, mean, slowest.max_ms, slowest.slowest)
