"""Weighs one phase's counts, shapes and work against each other."""

from __future__ import annotations

from typing import Mapping, NamedTuple

from ..quantities import Tolerance
from .arithmetic import compare_work
from .counts import compare_counts, rows_of
from .profile import COUNTS, Origin
from .rates import Lengths
from .results import Outcome, Pair
from .settings import Settings
from .shapes import compare_shapes

# To do without a sync, a program keeps a running value in an array. That may cost this much.
_FOR_A_SYNC = {"operators": 4.0, "allocated": 65_536.0, "syncs": 0.0, "work": 1e6}


class Amounts(NamedTuple):
    """`moved` has the origins that came here from another phase, and `credit` what the phase that
    this one alternates with has saved. Both are by table."""

    pair: Pair
    lengths: Lengths
    moved: Mapping[str, set[Origin]]
    credit: Mapping[str, float]

    def saved(self, table: str) -> float:
        rows = rows_of(table, self.pair, self.lengths, self.moved[table])
        return self.credit.get(table, 0.0) - sum(row.certain for row in rows)

    def judge(self, settings: Settings, has_work: bool) -> Outcome:
        pair, lengths, saved_syncs = self.pair, self.lengths, max(self.saved("syncs"), 0.0)
        tolerances = (settings.ops_tolerance, settings.syncs_tolerance, settings.alloc_tolerance)
        counts = {}
        for table, (share, amount) in zip(COUNTS, tolerances):
            amount += self.credit.get(table, 0.0) + saved_syncs * _FOR_A_SYNC[table]
            tolerance = Tolerance(share, amount)
            counts[table] = compare_counts(table, pair, lengths, tolerance, self.moved[table])
        operators, syncs, allocated = (counts[table] for table in COUNTS)
        shapes, work = compare_shapes(pair, settings.shapes == "any"), Outcome()
        if pair.base.load.size.erratic or pair.head.load.size.erratic:
            # A graph makes buffers for each new shape, and how many depends on those before it.
            allocated = Outcome()
        if has_work:
            earned = saved_syncs + self.credit.get("operators", 0.0) / _FOR_A_SYNC["operators"]
            allowance = earned * _FOR_A_SYNC["work"]
            work, is_lower = compare_work(
                pair, lengths, settings.work_tolerance, self.moved["operators"], allowance
            )
            if is_lower:
                operators, allocated = operators.passed(), allocated.passed()
            if not work.regressions and settings.shapes != "any":
                shapes = shapes.passed()
        found = Outcome()
        # Allocations mostly follow from other changes, so they are shown after those.
        for own in (syncs, work, operators, shapes, allocated):
            found.add(own)
        return found
