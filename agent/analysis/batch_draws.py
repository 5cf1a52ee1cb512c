"""Which stacks show a loop drawing its data from a loader that is not MXNet's."""

from __future__ import annotations

import math
from typing import Dict, Iterable, NamedTuple, Optional, Tuple

from ..trace import kinds
from ..trace.kinds import Kind
from .periods import Period
from .run import ProcessRun, Site, calls_model
from .samples import sampled_in
from .stacks import MXNET, USER, Function, Inherited, Stack, frames_of

# One call of a function: the stack of its caller, and the function.
_Call = Tuple[Optional[Stack], Function]


class Draw(NamedTuple):
    """`asker` is the frame that wants a batch, and `loader` what it called, unless that is C."""

    asker: Stack | None
    loader: Function | None


class LoopLines(NamedTuple):
    path: str
    lines: range
    is_for: bool


class _Draws(Dict[int, Optional[Draw]]):
    """By a stack's id."""

    def __init__(self, finder: DrawFinder, process: ProcessRun) -> None:
        super().__init__()
        self._finder, self._stacks = finder, process.stacks

    def __missing__(self, number: int) -> Draw | None:
        draw = self[number] = self._finder.of(self._stacks[number])
        return draw


class DrawFinder:
    """The frames that lead to a loop's models are its *spine*. A stack draws data where it leaves
    the spine at the loop's `for`, or for an iterator before the model's call."""

    def __init__(
        self,
        process: ProcessRun,
        loop: LoopLines,
        trains: bool,
        thread_periods: Iterable[tuple[int, Period]],
    ) -> None:
        self._loop, self._trains = loop, trains
        self._model_lines: dict[_Call, int] = {}  # the first line that leads to a model
        outside_models = Inherited[Tuple[Optional[Stack], bool]]((None, False), _until_model)
        callers = (outside_models[stack][0] for stack in _model_stacks(process, thread_periods))
        for frame in frames_of(filter(None, callers)):
            call = (frame.parent, frame.function)
            self._model_lines[call] = min(self._model_lines.get(call, frame.line), frame.line)
        self.spine = {function for _, function in self._model_lines}
        self._draws = Inherited[Optional[Draw]](None, self._of_frame)
        self.by_id = _Draws(self, process)

    def of(self, stack: Stack | None) -> Draw | None:
        if stack and self._is_at_for(stack):
            return Draw(stack, None)
        return self._draws[stack]

    def _first_model_line(self, frame: Stack) -> float:
        return self._model_lines.get((frame.parent, frame.function), -math.inf)

    def _is_in_loop(self, frame: Stack) -> bool:
        return frame.function.path == self._loop.path and frame.line in self._loop.lines

    def _is_at_for(self, frame: Stack) -> bool:
        """Not where the body is on the same line."""
        path, lines, is_for = self._loop
        is_header = is_for and len(lines) > 1 and frame.line == lines.start
        return is_header and frame.function.path == path and self._first_model_line(frame) >= 0

    def _of_frame(self, outer: Draw | None, frame: Stack) -> Draw | None:
        asker, function = frame.parent, frame.function
        if outer or not asker or (asker, function) in self._model_lines:
            return outer
        model_line = self._first_model_line(asker)
        # MXNet's loaders have spans of their own, and a slice of an NDArray is an operator.
        is_mxnets = function.owner == MXNET and not function.path.endswith("/data/dataset.py")
        if model_line < 0 or is_mxnets:
            return None
        if self._is_at_for(asker) or function.name == "__next__":
            return Draw(asker, function)
        # What comes after the model is more likely about its results, unless a `while` that
        # trains takes its next batch there.
        is_late_draw = self._trains and not self._loop.is_for and self._is_in_loop(asker)
        if (asker.line <= model_line or is_late_draw) and self._is_source(function, asker):
            return Draw(asker, function)
        return None

    def _is_source(self, function: Function, asker: Stack) -> bool:
        if function.name == "<genexpr>":
            # One that is written in the body is arithmetic. One from before the loop is a loader.
            defined = function.first_line
            is_here = function.path == asker.function.path and defined >= asker.function.first_line
            before = self._loop.lines.start if self._is_in_loop(asker) else -1
            return not is_here or defined < before
        if function.name == "__getitem__":
            return function.owner in (USER, MXNET)
        if function.is_standard:
            return (function.file, function.name) in _WAYS_TO_TAKE
        return function.is_generator


_WAYS_TO_TAKE = (("queue.py", "get"), ("queues.py", "get"), ("pool.py", "next"))


def _until_model(outer: tuple[Stack | None, bool], frame: Stack) -> tuple[Stack | None, bool]:
    """The frames above a block's call, and whether there is such a call."""
    if outer[1]:
        return outer
    is_block = frame.function.owner == MXNET and frame.function.name == "__call__"
    return (frame.parent, True) if is_block else (frame, False)


def _model_stacks(process: ProcessRun, thread_periods: Iterable[tuple[int, Period]]) -> list[Stack]:
    thread_periods = list(thread_periods)
    pairs: set[tuple[int, int]] = set()
    for thread, (start, end) in thread_periods:
        calls = process.calls(thread)
        rows = calls.starting_in(start, end)
        pairs.update(zip(calls.sites[rows], calls.stacks[rows]))
    models = sorted(pair for pair in pairs if calls_model(process.sites[pair[0]]))
    names = {_model_of(process.sites[site]) for site, _ in models}
    if len(names) > 1 and (real := names - _transforms(process)):
        models = [pair for pair in models if _model_of(process.sites[pair[0]]) in real]
    if names == {""}:  # there are no blocks, and the forward pass is written with operators
        models += (pair for pair in sorted(pairs) if _is_of_forward(process.sites[pair[0]]))
    stacks = [process.stacks[stack] for _, stack in models]
    if not any(stacks):  # the calls have none, but samples on their lines may
        lines = {process.sites[site].args.src for site, _ in models}
        for thread, period in thread_periods:
            for sample in sampled_in(process, thread, [period]):
                user = process.attributions[sample.stack].user
                if sample.stack and user and user.src in lines:
                    in_mxnet = sample.stack.function.owner == MXNET
                    stacks += [sample.stack] * (in_mxnet and _is_in_model(sample.stack))
    return list(filter(None, stacks))


def _is_of_forward(site: Site) -> bool:
    is_product = site.name.endswith(("dot", "matmul"))
    return site.kind is Kind.DISPATCH and (is_product or kinds.is_of_model(site.name))


def _model_of(site: Site) -> str:
    return (site.args.layer or "").partition("/")[0]


def _transforms(process: ProcessRun) -> set[str]:
    """Gluon's transforms of images are blocks too, but they only prepare data."""
    operators = [site for site in process.engine_sites if site.args.layer]
    of_images = {_model_of(site) for site in operators if kinds.is_image_operator(site.name)}
    return of_images - {_model_of(site) for site in operators if kinds.is_of_model(site.name)}


def _is_in_model(stack: Stack) -> bool:
    functions = (frame.function for frame in stack.outwards())
    return any(
        f.owner == MXNET and f.name in ("__call__", "forward", "backward") for f in functions
    )
