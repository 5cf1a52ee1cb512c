"""Applies a window to all processes of a run."""

from __future__ import annotations

from typing import NamedTuple

from ..trace import TraceError
from ..units import duration
from .phases import Phases
from .run import Run
from .thread_steps import TRAIN
from .window import Selection, Window


class RunPhases(NamedTuple):
    run: Run
    by_pid: dict[int, Phases]

    def selections(self, window: Window) -> dict[int, Selection]:
        """A process without loops, such as a loader's worker, follows the one with the most."""
        if window.is_whole or not self.by_pid:
            return {pid: Selection(process) for pid, process in self.run.processes.items()}
        by_weight = sorted(self.by_pid.values(), key=_weight, reverse=True)
        candidates = (own for own in by_weight if own.loops or not by_weight[0].loops)
        leader = next((own for own in candidates if own.within(window)), None)
        if leader is None:
            leader = by_weight[0]
            self._refuse_if_empty(window, leader)
        shared = leader.selection(window)
        return {
            pid: own.selection(window) if own.loops else shared._replace(process=own.process)
            for pid, own in self.by_pid.items()
        }

    def _refuse_if_empty(self, window: Window, leader: Phases) -> None:
        phases, processes = leader.within(Window()), self.run.processes.values()
        named = [
            p for p in phases if window.phase in (None, p.kind) and window.src in (None, p.src)
        ]
        numbers = [
            number
            for phase in named
            if phase.loop and phase.kind == (window.phase or leader.main_kind)
            for number in phase.loop.numbers
        ]
        start, end = window.period(self.run.start)
        if not named:
            labels = (f"{p.kind}@{p.src}" if window.src and p.src else p.kind for p in phases)
            known = ", ".join(list(dict.fromkeys(labels))[:20])
            way_out = f"the phases are {known}" if known else "the trace has no phases"
        elif window.steps and not numbers:
            way_out = "no steps were found there, so use --time"
        elif window.steps and not any(map(window.steps.__contains__, numbers)):
            way_out = f"the steps are numbered from {min(numbers)} to {max(numbers)}"
        elif (
            not window.phase
            and not window.steps
            and any(p.recorded.between(start, end) for p in processes)
        ):
            return  # it lies within one iteration, or in another process
        else:
            length = max(process.end for process in processes) - self.run.start
            way_out = f"--time is in seconds, and the run took {duration(max(length, 0) / 1000)}"
        raise TraceError(self.run.trace.path, f"{window.describe()} chooses nothing; {way_out}")


def find_phases(run: Run) -> RunPhases:
    return RunPhases(run, {pid: Phases(own, run.start) for pid, own in run.processes.items()})


def _weight(phases: Phases) -> tuple[bool, bool, int, int]:
    process = phases.process
    iterations = sum(map(len, phases.loops))
    return not process.is_helper, phases.main_kind == TRAIN, iterations, len(process.operators)
