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
# Fewer operators with no more FLOPs may move this much more, as when their one result is split.
_FOR_FUSING = 0.1
_TABLES = ("flops", "moved", "operators")


class Judged(NamedTuple):
    """`is_lower` says that the head saves more work than any new operators cost, or fuses."""

    outcome: Outcome
    is_lower: bool


class _Part:
    """A layer, or outside layers an operator at a line."""

    def __init__(self) -> None:
        self.rows: dict[str, list[Row]] = {table: [] for table in _TABLES}

    def total(self, table: str, field: str) -> float:
        return float(sum(getattr(row, field) for row in self.rows[table]))

    def cost(self, field: str) -> float:
        return self.total("flops", field) + _FLOPS_PER_BYTE * self.total("moved", field)

    def changed(self, share: float) -> str | None:
        """The measure that changed as its cost did, by more than `share` of itself."""
        sign = 1 if self.cost("certain") > 0 else -1
        # The base may have had no formula, as for a sparse array.
        is_known = self.total("flops", "base") or not self.total("operators", "base")
        for table in ("flops", "moved") if is_known else ("moved",):
            least = share * self.total(table, "base") + rates.ROUNDING
            if sign * self.total(table, "certain") > least:
                return table
        return None


def compare_work(
    pair: Pair, lengths: rates.Lengths, tolerance: float, moved: set[Origin], allowance: float
) -> Judged:
    """One layer is a small part of a large model, so the tolerance is a share of its own work.
    What other parts save counts against that, so merged or reordered layers pass. The
    `allowance` is FLOPs for new operators."""
    parts: dict[Origin, _Part] = collections.defaultdict(_Part)
    for table in _TABLES:
        for row in rows_of(table, pair, lengths, moved):
            parts[row.site.part].rows[table].append(row)
    total = sum(part.cost("base") for part in parts.values())
    shrunk = sum(part.cost("base") for part in parts.values() if part.cost("certain") < 0)
    net = min(sum(part.cost(field) for part in parts.values()) for field in ("certain", "rise"))
    added, more_flops = (
        sum(part.total(table, "certain") for part in parts.values())
        for table in ("operators", "flops")
    )
    is_fused = added < -rates.ROUNDING and more_flops <= 0 and net < _FOR_FUSING * total
    outcome = Outcome()
    for part in sorted(parts.values(), key=lambda part: -abs(part.cost("certain"))):
        if measure := part.changed(tolerance):
            # New operators have a tolerance of their own, unless they add much to the whole.
            is_new = part.total("operators", "certain") > rates.ROUNDING
            allowed = tolerance * total + allowance if is_new else tolerance * shrunk
            fails = part.cost("certain") > 0 and net > allowed and not is_fused
            if fails or not part.total("operators", "certain"):
                change = describe(measure, part.rows[measure], pair)
                (outcome.regressions if fails else outcome.changes).append(change)
    saved = -sum(part.cost("certain") for part in parts.values())
    is_lower = saved > tolerance * total + _FLOPS_PER_OPERATOR * max(added, 0.0)
    return Judged(outcome, is_lower or is_fused)
