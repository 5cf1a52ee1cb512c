"""Each CustomOp's time, split into Python, waiting and the operators that it queued."""

from __future__ import annotations

from ..trace.kinds import Kind
from .results import CustomOpRow, SubOperatorRow, ms
from .run import Site
from .tally import OTHERS, Table, Tally, largest_first

MAX_SUB_OPERATORS = 500


class _CustomOp:
    def __init__(self) -> None:
        self.body = Tally()
        self.src: str | None = None
        self.blocked_us = 0.0
        self.sub_operators: Table[tuple[str, str | None], Tally] = Table(
            Tally, (OTHERS, None), MAX_SUB_OPERATORS
        )


class CustomOps:
    def __init__(self) -> None:
        self._ops: Table[str, _CustomOp] = Table(_CustomOp, OTHERS)

    def add(self, site: Site, count: int, us: float) -> None:
        """Spans that have nothing to do with a CustomOp are passed over."""
        owner, _, part = site.name.rpartition("::")
        if site.kind is Kind.CUSTOM_BODY:
            op = self._ops[owner]
            op.body.add(count, us)
            op.src = op.src or site.args.src
        elif site.kind is Kind.SUB_OPERATOR:
            if not site.args.is_async:  # A CustomOp inside this one has a row of its own.
                self._ops[owner].sub_operators[part, site.args.src].add(count, us)
        elif site.kind is Kind.WAIT and site.args.custom is not None:
            self._ops[site.args.custom].blocked_us += us

    def rows(self) -> list[CustomOpRow]:
        rows = [
            CustomOpRow(
                name,
                op.src,
                op.body.count,
                python_ms=ms(max(op.body.us - op.blocked_us, 0.0)),
                blocked_ms=ms(op.blocked_us),
                operator_ms=ms(sum(tally.us for tally in op.sub_operators.values())),
                sub_operators=[
                    SubOperatorRow(operator, src, tally.count, ms(tally.us))
                    for (operator, src), tally in largest_first(op.sub_operators)
                ],
            )
            for name, op in self._ops.items()
        ]
        return sorted(rows, key=lambda row: -row.python_ms - max(row.blocked_ms, row.operator_ms))
