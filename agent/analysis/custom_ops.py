"""Each CustomOp's time, split into Python, waiting and the operators that it queued."""

from __future__ import annotations

from .results import CustomOpRow, SubOperatorRow, ms
from .tally import OTHERS, Table, Tally, largest_first

BODY = "pure_python"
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

    def add(self, name: str, src: str | None, is_async: bool, count: int, us: float) -> None:
        """Counts `Custom Operator` spans."""
        owner, _, part = name.rpartition("::")
        if part == BODY:
            op = self._ops[owner]
            op.body.add(count, us)
            op.src = op.src or src
        elif not is_async:  # A CustomOp inside this one has a row of its own.
            self._ops[owner].sub_operators[part, src].add(count, us)

    def add_wait(self, owner: str, us: float) -> None:
        self._ops[owner].blocked_us += us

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
