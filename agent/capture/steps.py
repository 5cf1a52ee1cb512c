"""Marks and numbers the program's steps, and keeps recording within MXPROF_STEPS."""

from __future__ import annotations

from typing import Callable

from ..originals import _thread
from . import call_path
from .call_path import Loop, Position
from .native import lib
from .turns import Call, Outcome, Turns


class _Kind(Turns):
    """A thread's training or its inference, and what the thread had done at its last call."""

    batches = sleeps = 0


class _Thread:
    def __init__(self, is_main: bool) -> None:
        self.is_main = is_main
        self.training, self.inference = _Kind(is_main), _Kind(is_main)
        self.forward: Position | None = None  # of a training pass that no step has used yet
        self.model = 0  # the name of the first model in that pass
        self.last_pass: tuple[Position | None, int] = (None, 0)  # both, of a step with no update
        self.batches = 0
        self.fetch: Position | None = None
        self.unused_batch: tuple[Position, int] | None = None  # its fetch, and its iterator's id
        self.has_left_loop = False


class _Local(_thread._local):
    # As in MXNet, greenlets share their thread's.
    is_recording_gradients = is_in_train_mode = False
    thread: _Thread | None = None


this_thread = _Local()


class StepCounter:
    """A step is one turn of a loop that trains, calls a model, or else fetches batches."""

    def __init__(self, window: range | None, on_window_change: Callable[[], None]) -> None:
        self.window = window
        self._on_window_change = on_window_change
        self.has_optimizer = False
        self._main_thread = _thread.get_ident()
        self._begin()

    def reset(self) -> None:
        """In a forked child."""
        self._main_thread, this_thread.thread = _thread.get_ident(), None
        self._begin()

    def _begin(self) -> None:
        self.trained = self.inferred = 0
        self.in_window = self.window is None or 0 in self.window
        self._expects_training = self._has_updated = False

    def _thread(self) -> _Thread:
        thread = this_thread.thread
        if thread is None:
            thread = this_thread.thread = _Thread(_thread.get_ident() == self._main_thread)
        return thread

    def training_begins(self) -> None:
        thread = self._thread()
        thread.forward, thread.unused_batch = call_path.current(), None
        if not self._expects_training:  # MXPROF_STEPS starts again: what came before was set-up
            self._expects_training = True
            self._move_to(self.trained)

    def trains_model(self, name: int) -> None:
        thread = self._thread()
        thread.model = thread.model or name

    def differentiated(self) -> None:
        """Without an optimizer, the update is written by hand."""
        thread = self._thread()
        if not self.has_optimizer and thread.forward:
            thread.last_pass = thread.forward, thread.model
            self._train(call_path.current(), 0)

    def updated(self, optimizer: int) -> None:
        at, flags = call_path.current(), 0
        if not self._has_updated:
            thread = self._thread()
            turns, thread.training = thread.training, _Kind(thread.is_main)
            # Where the optimizer is older than the count, its first passes were taken for steps.
            if not self.has_optimizer and turns.count and at.is_inside(turns.loop):
                self.trained, flags = self.trained - turns.count, lib.FLAG_REPLACES
                thread.forward, thread.model = thread.last_pass
            else:
                self.trained = 0
            self._has_updated = self.has_optimizer = True
        self._train(at, optimizer, flags)

    def _train(self, at: Position, optimizer: int, flags: int = 0) -> None:
        thread = self._thread()
        turns, forward, name = thread.training, thread.forward, thread.model
        thread.forward, thread.model = None, 0
        loop = (forward and at.shared_loop(forward)) or at.loop
        has_batch = _batch_loop(thread, turns, at) == loop
        inner_steps = turns.count
        outcome = turns.take(Call(at, loop, optimizer, has_batch, False, forward))
        if outcome is not Outcome.SAME_TURN:
            is_outer = outcome is Outcome.OUTER_TURN
            self.trained = index = max(self.trained - inner_steps * is_outer, 0)
            self.trained += 1
            self._move_to(index)
            thread.inference.last = None  # no turn of inference has training in it
            _mark(thread, turns, index, flags | lib.FLAG_REPLACES * is_outer, name)
        if self.window is not None and _ends_turn(turns, outcome):
            self._move_to(self.trained)

    def predicted(self, model: int, name: int) -> None:
        self._infer(call_path.current(), model, name)

    def _infer(self, at: Position, model: int, name: int) -> None:
        thread = self._thread()
        turns, sleeps = thread.inference, lib.mxp_long_sleeps()
        has_woken, turns.sleeps, thread.unused_batch = sleeps != turns.sleeps, sleeps, None
        loop = _batch_loop(thread, turns, at)
        loop = None if loop == thread.training.loop else loop
        call = Call(at, loop or at.loop, model, bool(loop), has_woken)
        outcome = turns.take(call, thread.training.last)
        follows_window = self.window is not None and not self.trained
        if outcome is not Outcome.SAME_TURN:
            index = self.inferred
            self.inferred += 1
            if follows_window and turns.closer:
                self._move_to(index)
            _mark(thread, turns, index, lib.FLAG_INFERENCE, name)
        if follows_window and _ends_turn(turns, outcome):
            self._move_to(self.inferred)

    def fetching(self, iterator: int) -> tuple[Position, int, bool]:
        """Returns what to give `fetched`, if a batch comes."""
        thread, at = self._thread(), call_path.current()
        # Another thread that only fetches does so for the main one.
        unused = thread.unused_batch if thread.is_main else None
        if unused and unused[1] == iterator and at.repeats(unused[0]):
            self._infer(at, iterator, 0)
        had_left_loop, thread.has_left_loop = thread.has_left_loop, True
        return at, iterator, had_left_loop

    def fetched(self, at: Position, iterator: int, had_left_loop: bool) -> None:
        thread = self._thread()
        thread.batches += 1
        thread.fetch, thread.unused_batch = at, (at, iterator)
        thread.has_left_loop = had_left_loop

    def _move_to(self, index: int) -> None:
        if self.window is not None and self.in_window != (index in self.window):
            self.in_window = not self.in_window
            self._on_window_change()


def _batch_loop(thread: _Thread, turns: _Kind, at: Position) -> Loop | None:
    """The `for` around `at` that took a batch since the last call of this kind."""
    is_new, turns.batches = turns.batches != thread.batches, thread.batches
    if is_new and thread.fetch:
        for loop in reversed(thread.fetch.drawing):
            if at.is_inside(loop):
                return loop
    return None


def _mark(thread: _Thread, turns: Turns, index: int, flags: int, model: int) -> None:
    flags |= lib.FLAG_REENTERED * (thread.has_left_loop or turns.has_new_model)
    thread.has_left_loop = False
    src, lines, loop_flags = turns.label
    lib.mxp_step(index & 0xFFFFFFFF, flags | loop_flags, src, lines, model)


def _ends_turn(turns: Turns, outcome: Outcome) -> bool:
    """Recording starts and stops only there, so that a window has whole turns."""
    if outcome is Outcome.SAME_TURN:
        return turns.closer is None or turns.last is turns.closer
    return turns.closer is None
