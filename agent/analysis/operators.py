"""Operator time by name, by input shapes, by layer and by source line."""

from __future__ import annotations

import collections
import math
from array import array
from typing import Optional, Sequence, Tuple

from ..trace.events import Shapes, Span, SpanSum
from .distribution import Distribution
from .results import LayerRow, OperatorRow, ShapeRow, ms
from .tally import OTHERS, Table, Tally

MAX_SHAPES_OF_OPERATOR = 200
MAX_SHAPES = 5000
_PENDING_DURATIONS = 30_000
_PENDING_KEYS = 20_000

# name, src, layer, backward, async, shapes
_Key = Tuple[str, Optional[str], Optional[str], bool, bool, Optional[Shapes]]


def is_communication(operator: str) -> bool:
    return operator.lower().startswith(("kvstore", "horovod", "byteps", "p3store"))


def describe_shapes(shapes: Shapes) -> str:
    """`64x10, 10`."""
    return ", ".join(
        "?" if shape is None else "x".join(map(str, shape)) or "scalar" for shape in shapes
    )


class _Times(Tally):
    __slots__ = ("distribution",)

    def __init__(self) -> None:
        super().__init__()
        self.distribution = Distribution()

    def quantiles(self) -> tuple[float | None, float | None]:
        median, p95 = self.distribution.quantile(0.5), self.distribution.quantile(0.95)
        return (None, None) if median is None or p95 is None else (ms(median), ms(p95))


class _Operator(_Times):
    __slots__ = ("by_shape", "is_async")

    def __init__(self) -> None:
        super().__init__()
        self.is_async = False
        self.by_shape: dict[Shapes | None, _Times] = {}


class _Layer:
    __slots__ = ("backward_us", "forward", "shapes")

    def __init__(self) -> None:
        self.backward_us = 0.0
        self.forward: dict[str, Tally] = collections.defaultdict(Tally)
        self.shapes: dict[str, Shapes] = {}


class Operators:
    """Takes `operator` spans only: a `Custom` span stands for all that its body did."""

    def __init__(self) -> None:
        self.lines: Table[str, Tally] = Table(Tally, OTHERS)
        self._operators: Table[str, _Operator] = Table(_Operator, OTHERS)
        self._layers: Table[str, _Layer] = Table(_Layer, OTHERS)
        self._shape_count = 0
        # Durations wait here, so that the tables are updated once for many spans.
        self._pending: dict[_Key, array[float]] = collections.defaultdict(lambda: array("d"))
        self._pending_count = 0
        self.work_us = 0.0
        self.layered_us = 0.0
        self.outside_layers: Table[str, Tally] = Table(Tally, OTHERS)

    def add(self, spans: list[Span]) -> None:
        pending = self._pending
        for span in spans:
            a = span.args
            pending[span.name, a.src, a.layer, a.backward, a.is_async, a.shapes].append(span.dur)
        self._pending_count += len(spans)
        if self._pending_count > _PENDING_DURATIONS or len(pending) > _PENDING_KEYS:
            self.flush()

    def add_total(self, total: SpanSum) -> None:
        key = (total.name, total.src, total.layer, total.backward, total.is_async, None)
        self._count(key, total.count, total.total_us, [])

    def flush(self) -> None:
        """Call this before reading any result."""
        for key, durations in self._pending.items():
            self._count(key, len(durations), math.fsum(durations), durations)
        self._pending.clear()
        self._pending_count = 0

    def _count(self, key: _Key, count: int, us: float, durations: Sequence[float]) -> None:
        name, src, layer_name, backward, is_async, shapes = key
        operator = self._operators[name]
        operator.is_async |= is_async
        for times in (operator, self._times_of_shapes(operator, shapes)) if shapes else (operator,):
            times.add(count, us)
            times.distribution.extend(durations)
        if is_async and is_communication(name):
            return
        self.work_us += us
        if src is not None:
            self.lines[src].add(count, us)
        if layer_name is None:
            self.outside_layers[name].add(count, us)
            return
        self.layered_us += us
        layer = self._layers[layer_name]
        if backward:
            layer.backward_us += us
        else:
            layer.forward[name].add(count, us)
            if shapes:
                layer.shapes.setdefault(name, shapes)

    def _times_of_shapes(self, operator: _Operator, shapes: Shapes) -> _Times:
        full = len(operator.by_shape) >= MAX_SHAPES_OF_OPERATOR or self._shape_count >= MAX_SHAPES
        key = shapes if shapes in operator.by_shape or not full else None
        if key not in operator.by_shape:
            operator.by_shape[key] = _Times()
            self._shape_count += 1
        return operator.by_shape[key]

    def share(self, us: float) -> float:
        return round(us / self.work_us, 6) if self.work_us > 0 else 0.0

    def operator_rows(self) -> list[OperatorRow]:
        rows = [self._operator_row(name, operator) for name, operator in self._operators.items()]
        return sorted(rows, key=lambda row: -row.total_ms)

    def _operator_row(self, name: str, operator: _Operator) -> OperatorRow:
        by_shape = [
            ShapeRow(describe_shapes(key) if key else OTHERS, t.count, ms(t.us), *t.quantiles())
            for key, t in operator.by_shape.items()
        ]
        beside_the_rest = operator.is_async and is_communication(name)
        return OperatorRow(
            name,
            operator.count,
            ms(operator.us),
            None if beside_the_rest else self.share(operator.us),
            *operator.quantiles(),
            is_async=operator.is_async,
            by_shape=sorted(by_shape, key=lambda row: -row.total_ms),
        )

    def layer_rows(self) -> list[LayerRow]:
        rows = []
        for name, layer in self._layers.items():
            forward_us = sum(tally.us for tally in layer.forward.values())
            dearest, tally = max(
                layer.forward.items(), key=lambda item: item[1].us, default=("", Tally())
            )
            shapes = layer.shapes.get(dearest)
            total_us = forward_us + layer.backward_us
            rows.append(
                LayerRow(
                    name,
                    forward_ms=ms(forward_us),
                    backward_ms=ms(layer.backward_us),
                    total_ms=ms(total_us),
                    share=self.share(total_us),
                    operator=dearest,
                    count=tally.count,
                    shapes=describe_shapes(shapes) if shapes else None,
                )
            )
        return sorted(rows, key=lambda row: -row.total_ms)
