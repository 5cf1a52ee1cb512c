"""The exact measures: operators, syncs and allocated bytes."""

from __future__ import annotations

import collections
import math
from typing import Container, NamedTuple

from ..analysis.phrases import at, first_few
from ..quantities import Tolerance
from . import rates
from .profile import Origin
from .results import Change, Outcome, Pair, from_to, sums

_NAMES_SHOWN = 3


# By table: the kind of change, its unit, and what is counted.
_MEASURES = {
    "operators": ("operators", "count", " operators"),
    "syncs": ("syncs", "count", " syncs"),
    "allocated": ("allocated", "bytes", " allocated"),
    "flops": ("work", "flops", ""),
    "moved": ("work", "bytes", " moved"),
}


class Row(NamedTuple):
    """`rise` is the change of the mean, less what is mere noise on both sides."""

    site: Origin
    base: float
    head: float
    certain: float
    rise: float


def rows_of(table: str, pair: Pair, lengths: rates.Lengths, moved: Container[Origin]) -> list[Row]:
    """`moved` has the origins whose added work came here from another phase."""
    before, after = getattr(pair.base, table), getattr(pair.head, table)
    rows = []
    for site in {**after, **before}:
        old = before.get(site, rates.ABSENT)
        new = old if site in moved else after.get(site, rates.ABSENT)
        certain = rates.certain_change(old, new, lengths)
        rise = max(new.mean - old.mean, new.usual - old.usual if certain > 0 else -math.inf)
        is_noise = (
            not certain
            and old.mean
            and new.mean
            and ((old.burst and new.burst) or (old.erratic and new.erratic))
        )
        rows.append(Row(site, old.mean, new.mean, certain, 0.0 if is_noise else rise))
    return rows


def compare_counts(
    table: str, pair: Pair, lengths: rates.Lengths, tolerance: Tolerance, moved: Container[Origin]
) -> Outcome:
    """The total decides, so that work which only moved is no regression. Origins are then named."""
    rows = rows_of(table, pair, lengths, moved)
    allowed = tolerance.of(sum(row.base for row in rows)) + rates.ROUNDING
    fails = min(sum(row.rise for row in rows), sum(row.certain for row in rows)) > allowed
    outcome = Outcome()
    for group in _groups(rows):
        certain = sum(row.certain for row in group)
        is_certain = abs(certain) > rates.ROUNDING
        # In runs of different lengths, an uncertain change is most likely just that difference.
        if is_certain or (lengths.are_equal and abs(sum(r.rise for r in group)) > rates.ROUNDING):
            change = describe(table, group, pair)
            if not is_certain:
                change.message += "; it varies too much between steps or runs to be sure"
            is_culprit = fails and is_certain and certain > 0
            (outcome.regressions if is_culprit else outcome.changes).append(change)
    return outcome


def _net(rows: list[Row]) -> float:
    return sum(row.head - row.base for row in rows)


def _groups(rows: list[Row]) -> list[list[Row]]:
    """By layer, and outside layers by name and line; the largest change first."""
    by_name = sums((row.site.name, row.head - row.base) for row in rows if not row.site.layer)
    groups: dict[Origin, list[Row]] = collections.defaultdict(list)
    for row in rows:
        site = row.site
        if site.layer:
            groups[Origin(layer=site.layer)].append(row)
        elif abs(by_name[site.name]) > rates.ROUNDING:
            groups[site].append(row)
        else:  # As many as before: they only moved between lines.
            groups[Origin(site.name)].append(row)
    return sorted(groups.values(), key=lambda group: (-abs(_net(group)), group[0].site))


def describe(table: str, group: list[Row], pair: Pair) -> Change:
    changed = sorted(
        (row for row in group if abs(row.head - row.base) > rates.ROUNDING),
        key=lambda row: (
            row.site.name.startswith("_backward"),
            -abs(row.head - row.base),
            row.site,
        ),
    )
    name, layer, src = (changed or group)[0].site
    base, head = sum(row.base for row in group), sum(row.head for row in group)
    kind, unit, noun = _MEASURES[table]
    subject = f"layer {layer}" if layer else name or "MXNet calls"
    if not (name or layer or src):
        subject = "outside operators, as by nd.array"
        if copying := sorted(pair.head.copying):
            subject += f" (data is copied in at {', '.join(copying[:_NAMES_SHOWN])})"
    if layer and name:
        names = list(dict.fromkeys(row.site.name for row in changed))
        subject += f" ({first_few(names, _NAMES_SHOWN)})"
    message = f"{subject}{at(src)}: {from_to(base, head, unit)}{noun} {pair.phase.per}"
    if kind == "work" and base:
        message += f", {head / base - 1:+.1%}"
    what = layer or name or src or subject
    return Change(kind, what, src or None, base, head, unit, message, layer or None)
