"""What a window chooses of one process past the end of its timeline."""

from __future__ import annotations

import collections
import copy
import functools
import math
from typing import Iterator

from ..trace import kinds
from ..trace.events import Interval, Level
from ..trace.kinds import Category
from .curve import Curve
from .late_time import LateTime, Piece
from .loops import Loop
from .periods import Periods, union
from .phases import LEAST_SHARE, Phase
from .run import ProcessRun
from .thread_steps import INFERENCE, TRAIN
from .window import NOT_LOOPS, OTHER, STARTUP, Selection, Window, window_around

# A window that has this much of an interval has its counters.
_NEARLY_ALL = 0.9
# Twice as many as a chart has points.
_LEVELS_IN_RUN = 1200


class LateWindow:
    """It has the `pieces` that lie wholly inside. The excerpts fill in for the others."""

    def __init__(self, late: LateTime, window: Window, run_start: float) -> None:
        self.whole, self.run_start = late, run_start
        self.window = window = for_whole_run(late, window)
        is_narrow = late.excerpts and (window.steps or window.time)
        self._detailed = late.excerpts.loops_in(window) if is_narrow and late.excerpts else []
        self.pieces = list(filter(self._is_chosen, late.pieces))

    def place_of(self, piece: Piece) -> tuple[str, str | None]:
        """The kind and the line of its phase."""
        if piece.loop:
            return piece.loop.key.kind, piece.loop.key.src
        if piece.is_startup:
            return STARTUP, None
        return OTHER, self._lines_of_work.get(piece.interval.start)

    def line_of_work(self, phase: Phase) -> str | None:
        """Without loops, work that goes on past the timeline's end is all one phase."""
        return self._lines_of_work.get(-math.inf, phase.src) if phase.kind == OTHER else None

    @functools.cached_property
    def _lines_of_work(self) -> dict[float, str | None]:
        """By an interval's start: the costliest line of one without loops, if it takes long."""
        late, lines = self.whole, {}
        walls: dict[str | None, float] = collections.defaultdict(float)
        looping = {piece.interval.start for piece in late.pieces if piece.loop}
        if not (late.loops or late.timeline.loops):  # all of its work is one phase
            busy = [piece.interval for piece in late.pieces if piece.interval.busy_us]
            work = late.timeline.headline(late.timeline.within(Window()), Window())[0]
            src = work.src if work else next(filter(None, map(_costliest_line, busy)), None)
            starts = (-math.inf, *(piece.interval.start for piece in late.pieces))
            return {start: src for start in starts if busy and start <= busy[-1].start}
        for piece in late.pieces:
            if piece.interval.start not in looping:
                lines[piece.interval.start] = src = _costliest_line(piece.interval)
                walls[src] += piece.wall
        least = LEAST_SHARE * (late.process.last_moment - late.timeline.startup_end)
        return {start: src for start, src in lines.items() if walls[src] >= least}

    def _is_chosen(self, piece: Piece) -> bool:
        window, (kind, src) = self.window, self.place_of(piece)
        start, end = window.period(self.run_start)
        if not window.chooses(kind, src):
            return False
        if not start <= piece.extent[0] <= piece.extent[1] <= end:
            return False
        if not window.steps or not piece.loop or not piece.sums or not piece.sums.count:
            return not window.steps
        first, last, key = piece.sums.first, piece.sums.last, piece.loop.key
        is_inside = first in window.steps and last in window.steps
        in_detail = sum(
            first <= n <= last for own in self._detailed if own.key == key for n in own.numbers
        )
        return (
            is_inside and (window.steps.step == 1 or first == last) and in_detail < piece.sums.count
        )

    @functools.cached_property
    def in_excerpts(self) -> list[Phase]:
        """Of the iterations and the time that no piece has."""
        excerpts, window = self.whole.excerpts, self.window
        if not excerpts or not (window.steps or window.time):
            return []
        loops = (loop.select(list(self._rows_left(loop))) for loop in self._detailed)
        phases = list(excerpts.loop_phases(list(filter(None, loops))))
        if not window.steps and window.phase in (None, *NOT_LOOPS):
            taken = union(piece.extent for piece in self.pieces)
            left = Periods([window.period(self.run_start)]) - taken
            phases += (
                own for own in excerpts.one_off_phases(left) if window.chooses(own.kind, own.src)
            )
        return phases

    @functools.cached_property
    def all_in_excerpts(self) -> list[Phase]:
        return self.whole.excerpts.within(self.window) if self.whole.excerpts else []

    def _rows_left(self, loop: Loop) -> Iterator[int]:
        all_sums = (own.sums for own in self.pieces if own.loop and own.loop.key == loop.key)
        taken = union((sums.first, sums.last + 1) for sums in all_sums if sums and sums.count)
        return (row for row, number in enumerate(loop.numbers) if number not in taken)

    def __bool__(self) -> bool:
        return bool(self.pieces or self.in_excerpts)

    def first_and_last_numbers(self) -> list[int]:
        pieces = (own for own in self.whole.pieces if self.window.chooses(*self.place_of(own)))
        return [n for p in pieces if p.sums and p.sums.count for n in (p.sums.first, p.sums.last)]

    def wider(self) -> Window | None:
        """The smallest window that has all the pieces of which this one has a part."""
        window, (start, end) = self.window, self.window.period(self.run_start)
        steps = window.steps
        extents: list[float] = []
        numbers: list[int] = []
        for piece in self.whole.pieces:
            sums = piece.sums if piece.sums and piece.sums.count else None
            has_step = not steps or (sums and sums.first < steps.stop and sums.last >= steps.start)
            is_near = piece.extent[0] < end and piece.extent[1] > start
            if has_step and is_near and window.chooses(*self.place_of(piece)):
                extents += piece.extent
                numbers += (sums.first, sums.last) if sums else ()
        if not extents:
            return None
        time = window.time and window_around(min(extents), max(extents), self.run_start).time
        return window._replace(steps=steps and range(min(numbers), max(numbers) + 1), time=time)

    def with_counters(self, selection: Selection, of_excerpts: Selection | None) -> Selection:
        """The timeline's, with curves that go on through the intervals and excerpts it chooses."""
        process = _with_copied_curves(selection.process)
        walls: dict[float, float] = collections.defaultdict(float)
        for piece in self.pieces:
            walls[piece.interval.start] += piece.wall
        intervals = [
            own
            for own in process.process.intervals
            if self.window.is_whole or walls[own.start] >= _NEARLY_ALL * own.recorded_us > 0
        ]
        gap = max(process.end - self.run_start, 1.0) / _LEVELS_IN_RUN
        for interval in intervals:
            for name, level in interval.counters.items():
                _add_level(_curve_of(process, name), interval, level, gap)
        if selection.is_whole:
            return Selection(process)
        covered = Periods((own.start, own.until) for own in intervals)
        periods = selection.periods().between(-math.inf, selection.process.end) | covered
        if of_excerpts:
            left = (of_excerpts.process.recorded & of_excerpts.periods()) - covered
            for _, name, curve in of_excerpts.process.curves():
                part, whole = curve.within(left), _curve_of(process, name)
                whole.times += part.times
                whole.values += part.values
                whole.sort()
            periods |= left
        return Selection(process, periods)


def for_whole_run(late: LateTime, window: Window) -> Window:
    """--steps alone means the training steps, even if those begin only after the timeline."""
    if not window.steps or window.phase:
        return window
    found = {own.kind for own in late.timeline.loops} | {own.key.kind for own in late.loops}
    return window._replace(phase=TRAIN if TRAIN in found else INFERENCE)


def _costliest_line(interval: Interval) -> str | None:
    return next(
        (cost.src for cost in interval.costs if cost.src and cost.cat != Category.OPERATOR), None
    )


def _with_copied_curves(process: ProcessRun) -> ProcessRun:
    longer = copy.copy(process)
    longer.memory, longer.pools, longer.counters = {}, {}, collections.defaultdict(Curve)
    for _, name, curve in process.curves():
        own = _curve_of(longer, name)
        own.times, own.values = curve.times[:], curve.values[:]
    longer.end = process.last_moment
    vars(longer).pop("outside_arrays", None)
    return longer


def _curve_of(process: ProcessRun, name: str) -> Curve:
    what, _, device = name.partition(": ")
    if what in ("Memory", "Pool") and device:
        return (process.memory if what == "Memory" else process.pools).setdefault(device, Curve())
    return process.counters[name] if name in kinds.PROCESS_COUNTERS else Curve()


def _add_level(curve: Curve, interval: Interval, level: Level, gap: float) -> None:
    """It stands at its mean, and touches its extremes in each part of a chart."""
    length = interval.until - interval.start
    count = 1 if level.low == level.high else min(math.ceil(length / gap), _LEVELS_IN_RUN)
    curve.add(max([interval.start - 0.001, *curve.times[-1:]]), level.mean)
    for place in range(count):
        for value in (level.low, level.high, level.mean):
            curve.add(interval.start + (place + 0.5) * length / count, value)
