"""Applies a window to all processes of a run."""

from __future__ import annotations

from typing import NamedTuple

from ..trace import TraceError
from ..units import duration
from .late_time import LateTime
from .late_window import LateWindow
from .phases import Phases
from .run import Run
from .thread_steps import TRAIN
from .window import Selection, Window


class Chosen(NamedTuple):
    """What a window has of each process: in the timeline and, in a full file, after it.

    The whole run has no selections `of_excerpts`, since the totals have their spans.
    """

    selections: dict[int, Selection]
    of_excerpts: dict[int, Selection]
    late: dict[int, LateWindow]

    @property
    def in_detail(self) -> list[Selection]:
        return [*self.selections.values(), *self.of_excerpts.values()]

    def with_counters(self, pid: int) -> Selection:
        """Its curves run to the end."""
        own, late = self.selections[pid], self.late.get(pid)
        return own if late is None else late.with_counters(own, self.of_excerpts.get(pid))


class RunPhases(NamedTuple):
    run: Run
    by_pid: dict[int, Phases]
    late: dict[int, LateTime]

    def selections(self, window: Window) -> dict[int, Selection]:
        """Of the timelines alone."""
        return self._select(window, {}).selections

    def choose(self, window: Window) -> Chosen:
        late = {pid: LateWindow(own, window, self.run.start) for pid, own in self.late.items()}
        return self._select(window, late)

    def _select(self, window: Window, late: dict[int, LateWindow]) -> Chosen:
        """A process without loops, such as a loader's worker, follows the one with the most."""
        if window.is_whole or not self.by_pid:
            return Chosen({pid: Selection(p) for pid, p in self.run.processes.items()}, {}, late)
        by_weight = sorted(self.by_pid, key=self._weight, reverse=True)
        looping = [pid for pid in by_weight if self._iterations(pid)]
        windows = {pid: late[pid].window if pid in late else window for pid in by_weight}
        candidates = looping if by_weight[0] in looping else by_weight
        leader = next(
            (pid for pid in candidates if late.get(pid) or self.by_pid[pid].has_any(windows[pid])),
            None,
        )
        if leader is None:
            leader = by_weight[0]
            self._refuse_if_empty(window, self.by_pid[leader], late.get(leader))

        def select(by_pid: dict[int, Phases]) -> dict[int, Selection]:
            shared = by_pid[leader].selection(windows[leader]) if leader in by_pid else None
            return {
                pid: shared._replace(process=own.process)
                if shared and pid not in looping
                else own.selection(windows[pid])
                for pid, own in by_pid.items()
            }

        excerpts = {pid: own.whole.excerpts for pid, own in late.items() if own.whole.excerpts}
        return Chosen(select(self.by_pid), select(excerpts), late)

    def _iterations(self, pid: int) -> int:
        later = self.late[pid].loops if pid in self.late else []
        count = sum(sums.count for loop in later for _, sums in loop.history)
        return count + sum(map(len, self.by_pid[pid].loops))

    def _weight(self, pid: int) -> tuple[bool, bool, int, int]:
        phases, later = self.by_pid[pid], self.late[pid].loops if pid in self.late else []
        trains = TRAIN in (phases.main_kind, *(loop.key.kind for loop in later))
        process = phases.process
        return not process.is_helper, trains, self._iterations(pid), len(process.operators)

    def _refuse_if_empty(self, window: Window, leader: Phases, late: LateWindow | None) -> None:
        processes, own = self.run.processes.values(), window if late is None else late.window
        phases = leader.within(Window())
        places = [(phase.kind, phase.src) for phase in phases]
        numbers = [
            number
            for phase in phases
            if phase.loop and window.chooses(phase.kind, phase.src)
            if phase.kind == (own.phase or leader.main_kind)
            for number in phase.loop.numbers
        ]
        has_step = window.steps and any(map(window.steps.__contains__, numbers))
        if late is not None:
            places += map(late.place_of, late.whole.pieces)
            numbers += late.first_and_last_numbers()
        start, end = window.period(self.run.start)
        if not any(window.chooses(*place) for place in places):
            labels = (f"{kind}@{src}" if window.src and src else kind for kind, src in places)
            known = ", ".join(list(dict.fromkeys(labels))[:20])
            way_out = f"the phases are {known}" if known else "the trace has no phases"
        elif late is not None and (wider := late.wider()):
            way_out = (
                f"the file was full by then, and keeps that time only as part of {wider.describe()}"
            )
        elif window.steps and not numbers:
            way_out = "no steps were found there, so use --time"
        elif window.steps and not has_step and (late is None or not window.time):
            way_out = f"the steps are numbered from {min(numbers)} to {max(numbers)}"
        elif (
            not window.phase
            and not window.steps
            and any(p.recorded.between(start, end) for p in processes)
        ):
            return  # it lies within one iteration, or in another process
        else:
            length = max(process.last_moment for process in processes) - self.run.start
            way_out = f"--time is in seconds, and the run took {duration(max(length, 0) / 1000)}"
        raise TraceError(self.run.trace.path, f"{window.describe()} chooses nothing; {way_out}")


def find_phases(run: Run) -> RunPhases:
    by_pid, late = {pid: Phases(own, run.start) for pid, own in run.processes.items()}, {}
    for pid, own in by_pid.items():
        if own.process.process.intervals:
            later = run.excerpts_of(pid)
            late[pid] = LateTime(own, Phases(later, run.start, own) if later else None)
    return RunPhases(run, by_pid, late)
