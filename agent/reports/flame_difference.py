"""The data of a flame graph that shows a head against its base."""

from __future__ import annotations

import collections
import functools
from typing import Dict, Iterator, NamedTuple, Sequence

from ..analysis.flame import (
    OPERATORS,
    PYTHON,
    WALL,
    FlamePath,
    MissingWeight,
    WeightedStacks,
    Weights,
)
from ..analysis.layers import LayerView
from ..analysis.run_phases import RunPhases, find_phases
from ..analysis.scan import scan
from ..analysis.stacks import USER, Stack
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import Window
from ..gate.profile import Profile
from ..trace import Trace
from . import escape
from .flame_graph import BASE, HEAD, MAX_NODES, TITLES, FlameGraph, Graph, Label, Labels, owner_of

_WEIGHTS = (OPERATORS, PYTHON, WALL)
_NO_STACKS = "a baseline has no stacks, and a pipe cannot be read again for them; name trace files"
_NO_TIMES = "the baseline has no times; write it without --no-times, or compare traces"

# By weight. A text says why there is none.
_Weighed = Dict[str, "Weights | str"]


class RunWeights(NamedTuple):
    """Both are taken, since only the comparison will tell which is wanted."""

    whole: _Weighed
    of_step: _Weighed | None


def weigh_run(path: str, window: Window) -> RunWeights:
    phases = find_phases(scan(Trace(path)))
    steps, count = _measured_steps(phases, window)
    return RunWeights(_weigh(phases, window, 1), _weigh(phases, steps, count) if count else None)


def _measured_steps(phases: RunPhases, window: Window) -> tuple[Window, int]:
    """The window of the main loops' whole steps after warm-up, and how many all processes took."""
    active = [own for own in phases.by_pid.values() if not own.process.is_helper]
    loops = [loop for own in active for loop in own.loops_in(window)]
    for kind in (TRAIN, INFERENCE):
        numbers = [
            loop.numbers[row] for loop in loops if loop.kind == kind for row in loop.measured
        ]
        if numbers:
            stride = window.steps.step if window.steps else 1
            steps = Window(kind, range(min(numbers), max(numbers) + 1, stride), src=window.src)
            return steps, sum(len(loop) for own in active for loop in own.loops_in(steps))
    return window, 0


def _weigh(phases: RunPhases, window: Window, steps: int) -> _Weighed:
    stacks = WeightedStacks(phases, window, LayerView())
    weighed: _Weighed = {}
    for weight in _WEIGHTS:
        try:
            weighed[weight] = {origin: us / steps for origin, us in stacks.weigh(weight).items()}
        except MissingWeight as missing:
            weighed[weight] = str(missing)
    if isinstance(weighed[PYTHON], str) and not isinstance(weighed[WALL], str):
        weighed[PYTHON] = {}  # It was sampled, and never found running.
    return weighed


def runs_of_traces(runs: Sequence[RunWeights], per: str) -> list[_Weighed]:
    return [run.of_step if per == "step" and run.of_step else run.whole for run in runs]


def runs_of_profile(profile: Profile) -> list[_Weighed]:
    """The gate's own figures, which have layers and operators."""
    runs: list[_Weighed] = []
    for times in profile.main.times:
        weights: Weights = collections.defaultdict(float)
        for site, ms in times.operators.items():
            weights[FlamePath(layer=site.layer or None, operator=site.name)] += 1000 * ms
        runs.append({OPERATORS: weights, PYTHON: _NO_STACKS, WALL: _NO_STACKS})
    return runs or [dict.fromkeys(_WEIGHTS, _NO_TIMES)]


def flame_difference(base: list[_Weighed], head: list[_Weighed], labels: Labels) -> FlameGraph:
    choices = []
    for weight in _WEIGHTS:
        choice: dict[str, object] = {"weight": weight, "title": TITLES[weight]}
        try:
            rows = [*_mean(base, weight, BASE), *_mean(head, weight, HEAD)]
            if not rows:
                raise MissingWeight("neither side has any; record for longer")
        except MissingWeight as missing:
            choice["missing"] = escape.printable(str(missing))
        else:
            graph = Graph(rows, functools.partial(_label_of, _renamed_script(rows)))
            choice.update(graph.as_data(labels, MAX_NODES))
        choices.append(choice)
    return FlameGraph(choices, None)


def _mean(runs: list[_Weighed], weight: str, side: int) -> Iterator[tuple[FlamePath, int, float]]:
    for run in runs:
        weights = run[weight]
        if isinstance(weights, str):
            raise MissingWeight(f"in the {'base' if side == BASE else 'head'}, {weights}")
        yield from ((origin, side, us / len(runs)) for origin, us in weights.items() if us)


def _renamed_script(rows: list[tuple[FlamePath, int, float]]) -> dict[str, str]:
    """`old.py` and `new.py` are one program, if each is a script that only its side runs."""
    scripts: dict[int, set[str]] = {BASE: set(), HEAD: set()}
    for stack, side in {(origin.stack, side) for origin, side, _ in rows if origin.stack}:
        own = [frame.function.file for frame in stack.frames() if frame.function.owner == USER]
        scripts[side].update(own[:1])
    old, new = scripts[BASE] - scripts[HEAD], scripts[HEAD] - scripts[BASE]
    return dict(zip(old, new)) if len(old) == len(new) == 1 else {}


def _label_of(renamed: dict[str, str], frame: Stack) -> Label:
    """Without line and folder, so that code which moved is the same tile."""
    function = frame.function
    if not function.path:
        return Label("remark", function.name)
    file = renamed.get(function.file) if function.owner == USER else None
    return Label(owner_of(function), function.name, file or function.file)
