"""Operator time and work, by name and by input shapes."""

from __future__ import annotations

from typing import Sequence

from msgspec import field

from ..trace.events import Shapes
from ..trace.kinds import Kind
from .distribution import Distribution
from .gpu_work import is_on_gpu
from .results import OperatorRow, ShapeRow, ms
from .run import Site
from .tally import OTHERS, Table, Tally
from .work_sum import WorkSum

MAX_SHAPES_OF_OPERATOR = 200
MAX_SHAPES = 5000


def describe_shapes(shapes: Shapes) -> str:
    """`64x10, 10`."""
    return ", ".join(
        "?" if shape is None else "x".join(map(str, shape)) or "scalar" for shape in shapes
    )


class _Times(Tally):
    distribution: Distribution = field(default_factory=Distribution)
    work: WorkSum = field(default_factory=WorkSum)

    def quantiles(self) -> tuple[float | None, float | None]:
        median, p95 = self.distribution.quantile(0.5), self.distribution.quantile(0.95)
        return (None, None) if median is None or p95 is None else (ms(median), ms(p95))


class _Operator(_Times):
    is_async: bool = False
    launch_only: bool = False
    on_gpu: bool = False
    work_us: float | None = None  # of its runs that were no communication
    by_shape: dict[Shapes | None, _Times] = field(default_factory=dict)


class Operators:
    """A `Custom` span stands for all that its body did, so sub-operators are not added."""

    def __init__(self) -> None:
        self._operators: Table[str, _Operator] = Table(_Operator, OTHERS)
        self._shape_count = 0
        self.work_us = self.covered_us = 0.0

    def add(self, site: Site, count: int, us: float, durations: Sequence[float]) -> None:
        operator = self._operators[site.name]
        operator.is_async |= site.args.is_async
        operator.launch_only |= site.args.launch_only
        operator.on_gpu |= is_on_gpu(site)
        sums: list[_Times] = [operator]
        if site.args.shapes or site.has_other_shapes:
            sums.append(self._times_of_shapes(operator, site.args.shapes))
        # Sorted once, since each distribution would.
        durations = () if site.args.launch_only else sorted(durations)
        for times in sums:
            times.add(count, us)
            times.work.add(site, count, us)
            times.distribution.extend(durations)
        if site.kind is Kind.OPERATOR:
            self.work_us += us
            operator.work_us = (operator.work_us or 0.0) + us
            self.covered_us += us if site.work else 0.0

    def _times_of_shapes(self, operator: _Operator, shapes: Shapes | None) -> _Times:
        full = len(operator.by_shape) >= MAX_SHAPES_OF_OPERATOR or self._shape_count >= MAX_SHAPES
        key = shapes if shapes in operator.by_shape or not full else None
        if key not in operator.by_shape:
            operator.by_shape[key] = _Times()
            self._shape_count += 1
        return operator.by_shape[key]

    def share(self, us: float) -> float:
        return round(us / self.work_us, 6) if self.work_us > 0 else 0.0

    def rows(self) -> list[OperatorRow]:
        rows = [self._row(name, operator) for name, operator in self._operators.items()]
        return sorted(rows, key=lambda row: -row.total_ms)

    def _row(self, name: str, operator: _Operator) -> OperatorRow:
        by_shape = [
            ShapeRow(
                describe_shapes(key) if key else OTHERS,
                t.count,
                ms(t.us),
                *t.quantiles(),
                **t.work.columns(),
            )
            for key, t in operator.by_shape.items()
        ]
        return OperatorRow(
            name,
            operator.count,
            ms(operator.us),
            None if operator.work_us is None else self.share(operator.work_us),
            *operator.quantiles(),
            is_async=operator.is_async,
            **operator.work.columns(),
            on_gpu=operator.on_gpu,
            launch_only=operator.launch_only,
            by_shape=sorted(by_shape, key=lambda row: -row.total_ms),
        )
