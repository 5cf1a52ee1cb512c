"""One process's spans, summed by site and by step while the trace streams past."""

from __future__ import annotations

import collections
import math
from array import array
from typing import Container

from ..analysis.custom_ops import BODY
from ..analysis.holding import brings_data_in
from ..analysis.operators import is_communication
from ..analysis.timeline import Timeline
from ..trace.events import Shapes, Span
from .profile import Site

MAX_SHAPES_OF_SITE = 64

_CALLS = frozenset(("dispatch", "blocking", "data", "kvstore"))
_TIME_BINS = 8192


class Series:
    """Amounts by step serial. Which steps count is only known at the end of the trace."""

    __slots__ = ("_amounts", "_serials")

    def __init__(self) -> None:
        self._serials = array("d")
        self._amounts = array("d")

    def add(self, serial: int, amount: float) -> None:
        if self._serials and self._serials[-1] == serial:
            self._amounts[-1] += amount
        else:
            self._serials.append(serial)
            self._amounts.append(amount)

    def by_step(self, serials: Container[float] | None = None) -> dict[float, float]:
        """Without `serials`, the whole run is the one step 0."""
        if serials is None:
            return {0: math.fsum(self._amounts)} if self._amounts else {}
        sums: dict[float, float] = collections.defaultdict(float)
        for serial, amount in zip(self._serials, self._amounts):
            if serial in serials:
                sums[serial] += amount
        return sums


class Executions:
    """Those of one site. `shapes` is None once there were too many."""

    __slots__ = ("counts", "first_us", "shapes", "us")

    def __init__(self) -> None:
        self.counts, self.us = Series(), Series()
        self.first_us: float | None = None
        self.shapes: dict[Shapes, Series] | None = collections.defaultdict(Series)

    def add(self, span: Span, is_timed: bool = True) -> None:
        serial = span.args.step
        self.counts.add(serial, 1)
        if is_timed:
            self.us.add(serial, span.dur)
            if self.first_us is None:
                self.first_us = span.dur
        if span.args.shapes and self.shapes is not None:
            self.shapes[span.args.shapes].add(serial, 1)
            if len(self.shapes) > MAX_SHAPES_OF_SITE:
                self.shapes = None


class Recording:
    """Without `sees_steps`, the timeline treats the run as one piece."""

    def __init__(self, pid: int, sees_steps: bool) -> None:
        self.timeline = Timeline(pid, _TIME_BINS)
        self.operators: dict[Site, Executions] = collections.defaultdict(Executions)
        self.bodies: dict[Site, Executions] = collections.defaultdict(Executions)
        self.syncs: dict[Site, Series] = collections.defaultdict(Series)
        self.allocated: dict[Site, Series] = collections.defaultdict(Series)
        self.copies: dict[Site, Series] = collections.defaultdict(Series)
        self.operator_counts = Series()
        self.serials: dict[str, list[int]] = {}
        self.step_count = 0
        self.has_python_calls = self.has_bulks = self.has_launch_times = False
        self._sees_steps = sees_steps

    @property
    def step_kind(self) -> str:
        """Where a process trains, its inference steps are set-up."""
        return next((kind for kind in ("train", "inference") if kind in self.serials), "")

    @property
    def steps_after_warm_up(self) -> list[int]:
        return self.serials.get(self.step_kind, [])

    def add(self, spans: list[Span]) -> None:
        calls, operators, bodies, steps = [], [], [], []
        for span in spans:
            args, category = span.args, span.cat
            layer, src = args.layer or "", args.src or ""
            if args.alloc:
                self.allocated[Site("", layer, src)].add(args.step, args.alloc)
            if args.user:  # A user's domain may have the name of one of our categories.
                continue
            if category in _CALLS:
                calls.append(span)
                if category == "blocking":
                    table = self.copies if brings_data_in(span.name) else self.syncs
                    table[Site(span.name, "", src)].add(args.step, 1)
            elif category == "Custom Operator" and span.name.endswith(BODY):
                bodies.append(span)
                self.bodies[Site(span.name)].add(span)
            elif category in ("operator", "Custom Operator"):
                operators.append(span)
                # A `Custom` span covers its sub-operators, and traffic is mostly waiting.
                is_timed = category == "operator" and not (
                    args.is_async and is_communication(span.name)
                )
                self.operators[Site(span.name, layer, src)].add(span, is_timed)
                self.operator_counts.add(args.step, 1)
                self.has_launch_times |= args.launch_only
            elif category == "step":
                steps.append(span)
            elif category == "bulk":
                self.has_bulks = True
        self.has_python_calls |= bool(calls)
        self.timeline.add_calls(calls)
        self.timeline.add_operators(operators)
        self.timeline.add_custom_bodies(bodies)
        for step in steps:
            self._add_step(step)
        self.timeline.end_batch()

    def _add_step(self, step: Span) -> None:
        self.step_count += 1
        if self._sees_steps:
            self.timeline.add_step(step)
            kind = "train" if step.args.kind == "train" else "inference"
            serials = self.serials.setdefault(kind, [])
            if step.args.index:
                serials.append(step.args.step)
