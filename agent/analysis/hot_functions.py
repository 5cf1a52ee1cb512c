"""Which functions answer for a set of samples, and what they did in them."""

from __future__ import annotations

import collections
import enum
from typing import Callable, Hashable, Iterable, NamedTuple, Optional, Sequence, TypeVar

from ..trace.events import GIL, RUNNING
from .attribution import Attributions, actor, is_plumbing, past_plumbing
from .feeders import waits_for_engine, waits_for_others
from .functions import total_times
from .samples import Sampled, time_of
from .stacks import MXNET, USER, Function, Inherited, Stack, frames_of

K = TypeVar("K", bound=Hashable)

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
# Where no function has this share by itself, one that calls the others may tell more.
_LEAST_OWN_SHARE = 1 / 3
_MOST = 0.5


class Activity(enum.Enum):
    RUNS = enum.auto()
    CALLS_MXNET = enum.auto()
    WAITS_FOR_ENGINE = enum.auto()
    WAITS_FOR_GIL = enum.auto()
    WAITS_FOR_OTHERS = enum.auto()
    SLEEPS = enum.auto()


class HotFunction(NamedTuple):
    """`frame` is at its busiest line, through which `stack` is the heaviest.

    `callee` is the library's function that has most of its time, if one has.
    """

    function: Function
    frame: Stack
    stack: Stack
    samples: int
    share: float
    activity: Activity
    callee: Function | None


class _Charge(NamedTuple):
    frame: Stack
    stack: Stack
    sample: Sampled


def hot_functions(
    samples: Sequence[Sampled],
    attributions: Attributions,
    is_loop: Callable[[Stack], bool],
    may_be_loop: bool,
) -> list[HotFunction]:
    """The costliest first, each with its time from all callers and in the libraries that it calls.

    A frame that `is_loop` does many things, so each of its lines counts by itself. Unless the
    answer `may_be_loop`, the library's function under it counts in its place.
    """
    charges = []
    for sample in samples:
        if sample.stack:
            frame = actor(sample.stack, attributions[sample.stack])
            if not may_be_loop and is_loop(frame):
                frame = past_plumbing(sample.stack)
            charges.append(_Charge(frame, sample.stack, sample))
    whole = time_of(samples)
    hot = _ranked(charges, is_loop, whole)
    if hot and hot[0].share < _LEAST_OWN_SHARE and (caller := _common_caller(charges, is_loop)):
        in_caller = Inherited[Optional[Stack]](
            None, lambda outer, frame: frame if frame.function == caller else outer
        )
        charges = [own._replace(frame=in_caller[own.stack] or own.frame) for own in charges]
        hot = _ranked(charges, is_loop, whole)
    return hot


def _ranked(
    charges: list[_Charge], is_loop: Callable[[Stack], bool], whole: float
) -> list[HotFunction]:
    groups: dict[tuple[Function, int], list[_Charge]] = collections.defaultdict(list)
    for charge in charges if whole > 0 else ():
        named = named_frame(charge.frame)
        groups[named.function, charge.frame.line if is_loop(named) else 0].append(charge)
    hot = (_summed(function, own, whole) for (function, _), own in groups.items())
    return sorted(hot, key=lambda function: -function.share)


def named_frame(frame: Stack) -> Stack:
    """A comprehension is part of the function in which it is written."""
    while frame.function.name in _COMPREHENSIONS and (caller := frame.parent):
        if caller.function.path != frame.function.path:
            break
        frame = caller
    return frame


def _summed(function: Function, charges: list[_Charge], whole: float) -> HotFunction:
    line = _heaviest(charges, lambda charge: charge.frame.line)[0]
    on_line = [charge for charge in charges if charge.frame.line == line]
    frame, stack = _heaviest(on_line, lambda charge: (charge.frame, charge.stack))[0]
    us = time_of(charge.sample for charge in charges)
    callee, callee_us = _heaviest(charges, _callee)
    return HotFunction(
        function,
        frame,
        stack,
        samples=sum(charge.sample.samples for charge in charges),
        share=us / whole,
        activity=_heaviest(charges, _activity)[0],
        callee=callee if callee_us >= _MOST * us else None,
    )


def _heaviest(charges: Iterable[_Charge], key: Callable[[_Charge], K]) -> tuple[K, float]:
    times: dict[K, float] = collections.defaultdict(float)
    for charge in charges:
        times[key(charge)] += charge.sample.us
    return max(times.items(), key=lambda item: item[1])


def _callee(charge: _Charge) -> Function | None:
    callee = None
    for frame in charge.stack.outwards():
        if frame is charge.frame:
            break
        callee = frame.function
    return callee


def _activity(charge: _Charge) -> Activity:
    innermost, state = charge.stack.function, charge.sample.state
    if state == RUNNING:
        is_in_call = innermost.owner == MXNET and is_plumbing(innermost)
        return Activity.CALLS_MXNET if is_in_call else Activity.RUNS
    if state == GIL:
        return Activity.WAITS_FOR_GIL
    if waits_for_others(charge.sample):
        return Activity.WAITS_FOR_OTHERS
    return Activity.WAITS_FOR_ENGINE if waits_for_engine(charge.sample) else Activity.SLEEPS


def _common_caller(charges: list[_Charge], is_loop: Callable[[Stack], bool]) -> Function | None:
    """The innermost function of the user's under which most of the time lies."""
    stacks: dict[Stack, float] = collections.defaultdict(float)
    for charge in charges:
        stacks[charge.stack] += charge.sample.us
    totals, least = total_times(stacks), _MOST * sum(stacks.values())
    frames = [
        f for f in frames_of(stacks) if f.function.owner == USER and totals[f.function] >= least
    ]
    innermost = min(frames, key=lambda frame: (totals[frame.function], -frame.depth), default=None)
    return innermost.function if innermost and not is_loop(innermost) else None
