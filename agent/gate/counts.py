"""The exact measures: operators, syncs and allocated bytes."""

from __future__ import annotations

import collections
from typing import Container, NamedTuple

from ..quantities import Tolerance
from . import rates
from .profile import Origin
from .results import Change, Outcome, Pair, at, from_to, sums

_NAMES_SHOWN = 3


class _Row(NamedTuple):
    site: Origin
    base: float
    head: float
    certain: float


def compare_counts(
    kind: str, pair: Pair, lengths: rates.Lengths, tolerance: Tolerance, moved: Container[Origin]
) -> Outcome:
    """The total decides, so that work which only moved is no regression. Origins are then named.

    `moved` has the work that came here from another phase.
    """
    before, after = getattr(pair.base, kind), getattr(pair.head, kind)
    after = {site: rate for site, rate in after.items() if site not in moved}
    rows = []
    for site in {**after, **before}:
        old, new = before.get(site, rates.ABSENT), after.get(site, rates.ABSENT)
        rows.append(_Row(site, old.mean, new.mean, rates.certain_change(old, new, lengths)))
    base_total = sum(row.base for row in rows)
    allowed = tolerance.of(base_total) + rates.ROUNDING
    usual_rise = sum(r.usual for r in after.values()) - sum(r.usual for r in before.values())
    rise = max(usual_rise, sum(row.head for row in rows) - base_total)
    fails = min(rise, sum(row.certain for row in rows)) > allowed
    outcome = Outcome()
    for group in _groups(rows):
        certain = sum(row.certain for row in group)
        is_certain = abs(certain) > rates.ROUNDING
        # In runs of different lengths, an uncertain change is most likely just that difference.
        if is_certain or (lengths.are_equal and abs(_net(group)) > rates.ROUNDING):
            change = _describe(kind, group, pair, is_certain)
            is_culprit = fails and is_certain and certain > 0
            (outcome.regressions if is_culprit else outcome.changes).append(change)
    return outcome


def _net(rows: list[_Row]) -> float:
    return sum(row.head - row.base for row in rows)


def _groups(rows: list[_Row]) -> list[list[_Row]]:
    """By layer, and outside layers by name and line; the largest change first."""
    by_name = sums((row.site.name, row.head - row.base) for row in rows if not row.site.layer)
    groups: dict[Origin, list[_Row]] = collections.defaultdict(list)
    for row in rows:
        site = row.site
        if site.layer:
            groups[Origin(layer=site.layer)].append(row)
        elif abs(by_name[site.name]) > rates.ROUNDING:
            groups[site].append(row)
        else:  # As many as before: they only moved between lines.
            groups[Origin(site.name)].append(row)
    return sorted(groups.values(), key=lambda group: (-abs(_net(group)), group[0].site))


def _describe(kind: str, group: list[_Row], pair: Pair, is_certain: bool) -> Change:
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
    unit = "bytes" if kind == "allocated" else "count"
    subject = f"layer {layer}" if layer else name or "MXNet calls"
    if not (name or layer or src):
        subject = "outside operators, as by nd.array"
        if copying := sorted(pair.head.copying):
            subject += f" (data is copied in at {', '.join(copying[:_NAMES_SHOWN])})"
    if layer and name:
        names = list(dict.fromkeys(row.site.name for row in changed))
        subject += f" ({', '.join(names[:_NAMES_SHOWN])}{', ...' * (len(names) > _NAMES_SHOWN)})"
    message = f"{subject}{at(src)}: {from_to(base, head, unit)} {kind} {pair.phase.per}"
    if not is_certain:
        message += "; it varies too much between steps or runs to be sure"
    return Change(
        kind,
        layer or name or src or subject,
        src or None,
        base,
        head,
        unit,
        message,
        layer or None,
        phase=pair.phase.kind,
    )
