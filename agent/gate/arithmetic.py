"""Work: the FLOPs that operators do, and the bytes that they move."""

from __future__ import annotations

import collections
from typing import NamedTuple

from . import rates
from .counts import Row, describe, rows_of
from .profile import Origin
from .results import Outcome, Pair

# A core, or a GPU, does about this many FLOPs in the time that it takes to move a byte.
_FLOPS_PER_BYTE = 10
# The least that starting an operator costs.
_FLOPS_PER_OPERATOR = 25_000
_TABLES = ("flops", "moved", "operators")


class Judged(NamedTuple):
    """`is_lower` says that the head saves more work than any new operators cost."""

    outcome: Outcome
    is_lower: bool


class _Part:
    """A layer, or outside layers an operator at a line, or at all lines if it changed lines."""

    def __init__(self) -> None:
        self.rows: dict[str, list[Row]] = {table: [] for table in _TABLES}

    def total(self, table: str, field: str) -> float:
        return float(sum(getattr(row, field) for row in self.rows[table]))

    def cost(self, field: str) -> float:
        return self.total("flops", field) + _FLOPS_PER_BYTE * self.total("moved", field)

    def changed(self, share: float) -> str | None:
        """The measure that changed as its cost did, by more than `share` of itself."""
        sign = 1 if self.cost("certain") > 0 else -1
        for table in ("flops", "moved"):
            least = share * self.total(table, "base") + rates.ROUNDING
            if sign * self.total(table, "certain") > least:
                return table
        return None


def compare_work(
    pair: Pair, lengths: rates.Lengths, tolerance: float, moved: set[Origin]
) -> Judged:
    """One layer is a small part of a large model, so the tolerance is a share of its own work.
    What other parts save counts against that, so merged or reordered layers pass."""
    parts: dict[Origin, _Part] = collections.defaultdict(_Part)
    rows = {table: rows_of(table, pair, lengths, moved) for table in _TABLES}
    outside = [row for row in rows["operators"] if not row.site.layer]
    gone, come = ({r.site.name for r in outside if not getattr(r, s)} for s in ("head", "base"))
    between_lines = gone & come
    for table in _TABLES:
        for row in rows[table]:
            name, layer, _ = site = row.site
            place = (
                Origin(layer=layer) if layer else Origin(name) if name in between_lines else site
            )
            parts[place].rows[table].append(row)
    total = sum(part.cost("base") for part in parts.values())
    shrunk = sum(part.cost("base") for part in parts.values() if part.cost("certain") < 0)
    net = min(sum(part.cost(field) for part in parts.values()) for field in ("certain", "rise"))
    outcome = Outcome()
    for part in sorted(parts.values(), key=lambda part: -abs(part.cost("certain"))):
        if measure := part.changed(tolerance):
            # New operators have a tolerance of their own, unless they add much to the whole.
            is_new = part.total("operators", "certain") > rates.ROUNDING
            fails = part.cost("certain") > 0 and net > tolerance * (total if is_new else shrunk)
            if fails or not part.total("operators", "certain"):
                change = describe(measure, part.rows[measure], pair)
                (outcome.regressions if fails else outcome.changes).append(change)
    saved = -sum(part.cost("certain") for part in parts.values())
    added = sum(part.total("operators", "certain") for part in parts.values())
    return Judged(outcome, saved > tolerance * total + _FLOPS_PER_OPERATOR * max(added, 0.0))
