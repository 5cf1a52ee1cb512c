"""Time to create and to execute each kind of oneDNN primitive."""

from __future__ import annotations

from ..trace.events import Args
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

    def add(self, name: str, args: Args, count: int, us: float) -> None:
        primitive = self._primitives[name]
        if args.phase.startswith("create"):
            primitive.created.add(count, us)
            return
        primitive.executed.add(count, us)
        if args.impl or args.problem:  # sums past the size limit have neither
            primitive.problems[args.impl, args.problem].add(count, us)
        if name == "reorder":
            self.reorder_lines[args.src].add(count, us)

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
