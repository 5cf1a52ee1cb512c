"""What a loop's samples add to its calls: how much of its plain Python draws data, and whether it
waits for the GIL."""

from __future__ import annotations

import collections
import functools
from typing import Hashable, Iterable

from ..trace.events import ASLEEP, GIL, RUNNING
from .batch_draws import Draw, DrawFinder
from .feeders import Feeder, find_feeders, threads_beside, waits_for_engine, waits_for_others
from .periods import Period, Periods
from .run import ProcessRun
from .samples import Sampled, interval_us, sampled_in, time_of
from .stacks import MXNET, Stack

# A gap of this many intervals has samples enough of its own. Shorter ones share theirs.
_INTERVALS_OF_LONG_GAP = 4
# A loop that waits for the GIL this much is held up by another thread.
_LEAST_GIL_SHARE = 0.10
_LEAST_GIL_SAMPLES = 5
_MOST = 0.5


class LoopSamples:
    """`periods` says when each of the loop's threads was in it."""

    def __init__(
        self, process: ProcessRun, draw_finder: DrawFinder | None, periods: dict[int, Periods]
    ) -> None:
        self.process, self.draw_finder, self.periods = process, draw_finder, periods
        self.samples = [s for t, own in periods.items() for s in sampled_in(process, t, own)]
        self.draws = [s for s in self.samples if self.draw_of(s)]
        self._long_us = _INTERVALS_OF_LONG_GAP * interval_us(process)
        self._of_short_gaps: dict[Hashable, dict[Draw, float]] = {}

    def draw_of(self, sample: Sampled) -> Draw | None:
        return self.draw_finder.of(sample.stack) if self.draw_finder else None

    @functools.cached_property
    def gil_holders(self) -> list[Feeder]:
        """The threads that ran while the loop was held up by the GIL, the busiest first."""
        waits = [s for s in self.samples if s.state == GIL]
        is_much = time_of(waits) >= _LEAST_GIL_SHARE * time_of(self.samples)
        if (
            len(self.periods) > 1
            or not is_much
            or sum(s.samples for s in waits) < _LEAST_GIL_SAMPLES
        ):
            return []
        (periods,) = self.periods.values()
        running = [
            feeder._replace(samples=[s for s in feeder.samples if s.state == RUNNING])
            for feeder, _ in threads_beside([self.process], periods, self.periods)
        ]
        if sum(time_of(feeder.samples) for feeder in running) < _MOST * time_of(waits):
            return []
        return sorted(running, key=lambda feeder: -time_of(feeder.samples))

    @functools.cached_property
    def _feeders(self) -> list[Feeder]:
        waits = [s.stack for s in self.draws if s.stack and waits_for_others(s)]
        periods = next(iter(self.periods.values()))
        return find_feeders([self.process], periods, self.periods, waits)

    @functools.cached_property
    def loader_holds_gil(self) -> bool:
        holders = self.gil_holders
        return bool(holders) and any(f.thread == holders[0].thread for f in self._feeders)

    def sleeps_for_loader(self) -> bool:
        """Whether a loop that seems to wait for requests waits for its iterator's workers."""
        waits = [s for s in self.samples if s.state != RUNNING and not _is_in_mxnet(s.stack)]
        for_loader = [s for s in waits if s.state == GIL and self.loader_holds_gil]
        for sample in self.draws:
            draw = self.draw_of(sample)
            loader = draw and draw.loader
            # A bare queue is how a server gets its requests.
            is_fed = loader and loader.name != "get" and waits_for_others(sample)
            if is_fed and (_is_in_pool(sample.stack) or self._feeders_are_busy):
                for_loader.append(sample)
        return time_of(for_loader) > _MOST * time_of(waits)

    @functools.cached_property
    def _feeders_are_busy(self) -> bool:
        running = (s for feeder in self._feeders for s in feeder.samples if s.state == RUNNING)
        return time_of(running) >= _MOST * time_of(s for s in self.draws if s.state == ASLEEP)

    def learn(
        self, gaps: Iterable[tuple[tuple[int, Hashable], list[Period]]], sleep_is_idle: bool
    ) -> None:
        """`gaps` are those of plain Python, by thread and by place."""
        for (thread, place), periods in gaps:
            short = [(start, end) for start, end in periods if end - start < self._long_us]
            self._of_short_gaps[thread, place] = self._shares(thread, short, sleep_is_idle)

    def shares_of_gap(
        self, thread: int, place: Hashable, gap: Period, sleep_is_idle: bool
    ) -> dict[Draw, float]:
        """How much of it went to each draw. Where sleep is idle, that is of the time awake."""
        if gap[1] - gap[0] >= self._long_us and (self.draws or self.loader_holds_gil):
            return self._shares(thread, [gap], sleep_is_idle)
        return self._of_short_gaps.get((thread, place), {})

    def _shares(
        self, thread: int, gaps: Iterable[Period], sleep_is_idle: bool
    ) -> dict[Draw, float]:
        times: dict[Draw, float] = collections.defaultdict(float)
        whole = 0.0
        for sample in in_plain_python(sampled_in(self.process, thread, gaps)):
            if sample.state == RUNNING or not sleep_is_idle:
                whole += sample.us
                draw = self.draw_of(sample)
                if not draw and sample.state == GIL and self.loader_holds_gil:
                    draw = self.usual_draw
                if draw:
                    times[draw] += sample.us
        return {draw: us / whole for draw, us in times.items() if us > 0}

    @functools.cached_property
    def usual_draw(self) -> Draw:
        """It stands for time that the loader costs elsewhere in the loop."""
        most = max(self.draws, key=lambda sample: sample.us, default=None)
        return (most and self.draw_of(most)) or Draw(None, None)

    @functools.cached_property
    def gil_us_in_mxnet(self) -> float:
        """MXNet's calls release the GIL, so each may have to wait for it again."""
        waits = (s for s in self.samples if s.state == GIL and _is_in_mxnet(s.stack))
        outside_loader = (s for s in waits if not self.draw_of(s))
        return time_of(outside_loader) if self.gil_holders else 0.0


def in_plain_python(samples: Iterable[Sampled]) -> list[Sampled]:
    """Of a gap's samples. A wait for the engine that was joined with the next may reach into it."""
    return [s for s in samples if not waits_for_engine(s)]


def _is_in_mxnet(stack: Stack | None) -> bool:
    return bool(stack and stack.function.owner == MXNET)


def _is_in_pool(stack: Stack | None) -> bool:
    paths = (frame.function.path for frame in stack.outwards()) if stack else ()
    return any("/multiprocessing/pool.py" in path or "/futures/_base.py" in path for path in paths)
