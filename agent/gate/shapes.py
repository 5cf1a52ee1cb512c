"""Operators whose input shapes changed."""

from __future__ import annotations

import collections
import math
import re

from ..analysis.phrases import at
from .profile import Inputs, Origin, PhaseWork
from .results import Change, Outcome, Pair

_SIZE = re.compile(r"\d{1,18}")
_SHOWN = 2


def compare_shapes(pair: Pair, any_change_fails: bool) -> Outcome:
    """A shape counts if one side has it in nearly each step, and the other never has it."""
    before, after = _by_place(pair.base), _by_place(pair.head)
    found: dict[Origin, list[tuple[float, Origin, list[str], list[str]]]] = collections.defaultdict(
        list
    )
    for place, (site, new) in after.items():
        old = before[place][1] if place in before else None
        if old is None or old.seen is None or new.seen is None:
            continue
        gone, come = sorted(old.steady - new.seen), sorted(new.steady - old.seen)
        if gone and come:
            growth = sum(map(_elements, come)) - sum(map(_elements, gone))
            owner = Origin(layer=site.layer) if site.layer else Origin(src=site.src or site.name)
            found[owner].append((growth, site, gone, come))
    outcome = Outcome()
    for rows in sorted(found.values(), key=lambda rows: -max(row[0] for row in rows)):
        failing = [row for row in rows if row[0] >= 0 or any_change_fails]
        _, site, gone, come = min(
            failing or rows, key=lambda row: (row[1].name.startswith("_backward"), -abs(row[0]))
        )
        subject = f"{site.name} in layer {site.layer}" if site.layer else site.name
        where = "" if pair.phase.is_main else f" {pair.phase.place}"
        old_text, new_text = _listed(gone), _listed(come)
        (outcome.regressions if failing else outcome.changes).append(
            Change(
                "shapes",
                site.layer or site.name,
                site.src or None,
                old_text,
                new_text,
                "shapes",
                f"{subject}{at(site.src)}: inputs {old_text} -> {new_text}{where}",
                site.layer or None,
            )
        )
    return outcome


def _by_place(work: PhaseWork) -> dict[Origin, tuple[Origin, Inputs]]:
    places: dict[Origin, tuple[Origin, Inputs]] = {}
    for site, inputs in work.shapes.items():
        first, known = places.get(site.place, (site, Inputs()))
        seen = None if known.seen is None or inputs.seen is None else known.seen | inputs.seen
        places[site.place] = first, Inputs(known.steady | inputs.steady, seen)
    return places


def _elements(shapes: str) -> int:
    return sum(math.prod(map(int, _SIZE.findall(shape)[:32])) for shape in shapes.split(","))


def _listed(shapes: list[str]) -> str:
    more = f" and {len(shapes) - _SHOWN} more" if len(shapes) > _SHOWN else ""
    return " ".join(f"({text})" for text in shapes[:_SHOWN]) + more
