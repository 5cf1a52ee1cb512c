"""Time to create and to execute each kind of oneDNN primitive."""

from __future__ import annotations

from ..trace.events import Span, SpanSum
from .results import PrimitiveRow, ProblemRow, ms
from .tally import OTHERS, Table, Tally, largest_first

MAX_PRIMITIVES = 200
MAX_PROBLEMS = 200


class _Primitive:
    def __init__(self) -> None:
        self.executed, self.created = Tally(), Tally()
        self.problems: Table[tuple[str, str], Tally] = Table(Tally, ("", OTHERS), MAX_PROBLEMS)


class Primitives:
    def __init__(self) -> None:
        self._primitives: Table[str, _Primitive] = Table(_Primitive, OTHERS, MAX_PRIMITIVES)
        self.reorder_lines: Table[str | None, Tally] = Table(Tally, OTHERS)

    def add(self, spans: list[Span]) -> None:
        for span in spans:
            primitive, args = self._primitives[span.name], span.args
            if args.phase.startswith("create"):
                primitive.created.add(1, span.dur)
                continue
            primitive.executed.add(1, span.dur)
            primitive.problems[args.impl, args.problem].add(1, span.dur)
            if span.name == "reorder":
                self.reorder_lines[args.src].add(1, span.dur)

    def add_total(self, total: SpanSum) -> None:
        self._primitives[total.name].executed.add(total.count, total.total_us)

    def rows(self) -> list[PrimitiveRow]:
        rows = [
            PrimitiveRow(
                name,
                exec_count=primitive.executed.count,
                exec_ms=ms(primitive.executed.us),
                create_count=primitive.created.count,
                create_ms=ms(primitive.created.us),
                problems=[
                    ProblemRow(implementation, problem, tally.count, ms(tally.us))
                    for (implementation, problem), tally in largest_first(primitive.problems)
                ],
            )
            for name, primitive in self._primitives.items()
        ]
        return sorted(rows, key=lambda row: -row.exec_ms - row.create_ms)
