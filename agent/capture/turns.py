"""Decides which of a thread's updates, or which of its calls of a model, begin a new turn.

The first such call in a turn of a loop is its *opener*, and makes the step. What follows it in the
same turn, such as a second optimizer or a decoder's inner loop, makes none.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

from .call_path import NO_LOOP, Label, Loop, Position

_MAX_ENSEMBLE = 64
# As a critic's updates before each of the generator's. A longer loop is a phase of its own.
_MAX_INNER_UPDATES = 20
_MAX_LOOPS_KEPT = 1000


class Call(NamedTuple):
    """An update, or the return of a model."""

    at: Position
    loop: Loop
    model: int  # the id of the optimizer or the model
    has_batch: bool  # `loop` took a batch from a loader for it
    has_woken: bool  # the thread had a long sleep since the last such call
    forward: Position | None = None  # where the pass began that gave an update its gradients


class Outcome(enum.Enum):
    SAME_TURN = enum.auto()
    NEXT_TURN = enum.auto()
    OTHER_LOOP = enum.auto()
    OUTER_TURN = enum.auto()  # the steps of the loop that was left were all part of this turn


class Turns:
    """`closer` is where the turn before had its last call, if that was not its opener."""

    def __init__(self, is_main_thread: bool) -> None:
        self.loop = NO_LOOP
        self.count = 0  # since the loop was another
        self.label = Label()
        self.last: Position | None = None
        self.closer: Position | None = None
        self.has_new_model = False  # where the turn before had another, as in the next fold
        self._opener: Call | None = None
        self._is_main_thread = is_main_thread
        self._ensemble: set[int] | None = set()  # None once it is known that there is none
        self._own_phases: set[int] = set()  # their loops' hashes

    def take(self, call: Call, training: Position | None = None) -> Outcome:
        """`training` is the thread's last update. No loop around that has inference for turns."""
        opener, last, self.last = self._opener, self.last, call.at
        if opener is None or last is None or call.at.is_another_callback(last):
            outcome = Outcome.OTHER_LOOP
        elif call.has_batch:
            outcome = Outcome.NEXT_TURN if call.loop == self.loop else Outcome.OTHER_LOOP
        elif not call.at.is_inside(self.loop):
            outcome = self._outside(call, opener, last)
        elif opener.has_batch and len(call.loop) > len(self.loop):
            outcome = Outcome.SAME_TURN
        elif call.at is opener.at:
            outcome = self._at_opener(call, opener)
        elif len(call.loop) > len(self.loop):
            outcome = self._in_inner_loop(call, opener, training)
        else:
            outcome = self._in_same_loop(call, opener, last)
        if outcome is not Outcome.SAME_TURN:
            self._open(call, outcome, last)
        return outcome

    def _open(self, call: Call, outcome: Outcome, last: Position | None) -> None:
        opener, self._opener = self._opener, call
        self.has_new_model = bool(opener and call.at is opener.at and call.model != opener.model)
        if outcome is Outcome.NEXT_TURN and opener:
            self.count += 1
            self.closer = None if last is opener.at else last
            self._ensemble = set() if self._ensemble else None
        else:
            if outcome is Outcome.OTHER_LOOP and self.count > 1:
                if len(self._own_phases) >= _MAX_LOOPS_KEPT:
                    self._own_phases.clear()
                self._own_phases.add(hash(self.loop))
            self.loop, self.count, self.closer, self._ensemble = call.loop, 1, None, set()
        if call.loop == self.loop:
            self.label = call.at.label(call.loop)

    def _at_opener(self, call: Call, opener: Call) -> Outcome:
        """`for model in models` is one turn of the loop around it."""
        members = self._ensemble
        if members is None or call.model == opener.model or call.forward or call.has_woken:
            return Outcome.NEXT_TURN
        is_enclosed = call.at.is_in_nested_loops or not self._is_main_thread
        is_full = len(members) >= _MAX_ENSEMBLE
        if call.model in members or is_full or not is_enclosed or call.at.is_in_callback(call.loop):
            members.clear()
            return Outcome.NEXT_TURN
        members.add(call.model)
        return Outcome.SAME_TURN

    def _in_inner_loop(self, call: Call, opener: Call, training: Position | None) -> Outcome:
        # A trial call comes before a loop as an encoder comes before its decoder's.
        is_own_phase = (
            not self.loop
            or call.model == opener.model
            or hash(call.loop) in self._own_phases
            or (training is not None and training.is_inside(self.loop))
        )
        return Outcome.OTHER_LOOP if is_own_phase else Outcome.SAME_TURN

    def _in_same_loop(self, call: Call, opener: Call, last: Position) -> Outcome:
        is_next = (
            not call.at.follows(last)
            or (not self.loop and call.model == opener.model)
            or (call.has_woken and opener.has_woken)  # a request that takes another branch
        )
        return Outcome.NEXT_TURN if is_next else Outcome.SAME_TURN

    def _outside(self, call: Call, opener: Call, last: Position) -> Outcome:
        if call.forward and call.forward.is_inside(self.loop):
            return Outcome.NEXT_TURN  # it applies the gradients that the loop left over
        shared = call.at.shared_loop(last)
        is_later_in_turn = shared and call.at.follows(last) and not opener.has_batch
        if is_later_in_turn and call.model != opener.model:
            if self.count == 1:
                self.loop = shared
                return Outcome.SAME_TURN
            if call.forward and call.loop == shared and self.count <= _MAX_INNER_UPDATES:
                return Outcome.OUTER_TURN
        return Outcome.OTHER_LOOP
