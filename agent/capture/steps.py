"""Finds the program's steps, and keeps recording within MXPROF_STEPS."""

from __future__ import annotations

from typing import Callable

from ..originals import _thread
from .native import lib


class _ThreadState(_thread._local):
    is_recording_gradients = False  # as in MXNet, where greenlets share their thread's


this_thread = _ThreadState()


class StepCounter:
    """An optimizer update ends a step. Until the first one, a model's call or a batch does."""

    def __init__(self, window: range | None, on_window_change: Callable[[], None]) -> None:
        self.window = window
        self._on_window_change = on_window_change
        self.reset()

    def reset(self) -> None:
        self.trained = self.inferred = 0
        self.in_window = self.window is None or 0 in self.window
        self._serial = 0
        self._serial_at_fetch: int | None = None
        self._expects_training = False
        self._model: int | None = None
        self._other_models: set[int] = set()

    def updated(self) -> None:
        self.trained += 1
        self._end_step(self.trained, 0)

    def training_begins(self) -> None:
        """The numbers of MXPROF_STEPS start again, since what came before was set-up."""
        if not self._expects_training:
            self._expects_training = True
            self._move_to(self.trained)

    def predicted(self, model: int) -> None:
        """Of several models in a loop, the first ends the step, until one repeats without it."""
        if self.trained:
            return
        if self._model in (None, model) or model in self._other_models:
            self._model = model
            self._other_models.clear()
            self._end_inference_step()
        elif len(self._other_models) < 1000:
            self._other_models.add(model)

    def fetching(self) -> int:
        """Returns what to give `fetched`, if a batch comes."""
        if not self.trained and self._serial_at_fetch == self._serial:
            self._end_inference_step()
        self._serial_at_fetch = None
        return self._serial

    def fetched(self, serial: int) -> None:
        self._serial_at_fetch = serial

    def _end_inference_step(self) -> None:
        self.inferred += 1
        self._end_step(self.inferred, lib.FLAG_INFERENCE)

    def _end_step(self, completed: int, flags: int) -> None:
        lib.mxp_step(completed - 1, flags, 0, 0, 0)
        self._serial += 1
        self._move_to(completed)

    def _move_to(self, index: int) -> None:
        if self.window is not None and self.in_window != (index in self.window):
            self.in_window = not self.in_window
            self._on_window_change()
