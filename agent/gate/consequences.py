"""Puts each change under the cause that explains it."""

from __future__ import annotations

import re
from typing import Callable, Iterable, NamedTuple, Sequence

from ..analysis.window import OTHER
from .grown_layers import GrownLayers
from .results import Change, Outcome
from .settings import CAUSES

_OF_PARAMETERS = re.compile("_update|^Copy|^KVStore")

Explains = Callable[[Change, bool], bool]  # is told whether the change fails


class Cause(NamedTuple):
    """Unless `fails` says, it fails where one of its consequences does."""

    change: Change
    explains: Explains
    fails: bool | None = None


def under_causes(outcome: Outcome, causes: Iterable[Cause], skip: Sequence[str]) -> Outcome:
    """A cause that several phases show is named once. Causes come first."""
    alike: dict[tuple[object, ...], list[Cause]] = {}
    for cause in causes:
        own = cause.change
        values = (own.base, own.head) if own.kind in ("batch", "dtype") else ()
        alike.setdefault((own.kind, own.name, own.test, *values), []).append(cause)
    result, rest = Outcome(), outcome
    for same in alike.values():
        change = same[0].change
        taken, rest = _split(rest, change.test, [cause.explains for cause in same])
        costs = [
            cost
            for cause in same[1:]
            if change.kind == "batch"
            for cost in cause.change.consequences
        ]
        change.consequences = [*change.consequences, *costs, *taken.regressions, *taken.changes]
        fails = any(bool(taken.regressions) if c.fails is None else c.fails for c in same)
        (result.regressions if fails and change.kind not in skip else result.changes).append(change)
    return Outcome(result.regressions + rest.regressions, result.changes + rest.changes)


def under_grown_layers(outcome: Outcome, growth: GrownLayers, order: Sequence[str]) -> Outcome:
    """A layer that grows makes more work for what handles its parameters and for the layers that it
    feeds, and does so in each phase."""
    places = {layer: place for place, layer in enumerate(order)}
    grown = [c for c in outcome.regressions if c.kind == "work" and c.layer in places]
    if not grown:
        return outcome
    weighted, fed = growth
    first = min(
        grown, key=lambda c: (c.layer in fed, c.layer not in weighted, places[c.layer or ""])
    )

    def explains(change: Change, fails: bool) -> bool:
        if change is first or change.kind not in ("work", "operators", "allocated", "shapes"):
            return False
        if change.layer == first.layer:
            return change.phase != first.phase
        if not change.layer:
            is_of_parameters = change.phase == OTHER or _OF_PARAMETERS.search(change.name)
            return bool(change.base and (change.kind != "operators" or is_of_parameters))
        # New operators follow from a new layer, and not from a wider one.
        return change.layer in fed and (change.kind != "operators" or not first.base)

    taken, rest = _split(outcome, None, [explains])
    first.consequences = taken.regressions + taken.changes
    rest.regressions.sort(key=lambda change: (change.kind not in CAUSES, change is not first))
    return rest


def _split(outcome: Outcome, test: str | None, tests: list[Explains]) -> tuple[Outcome, Outcome]:
    """What is explained, and the rest."""
    parts = Outcome(), Outcome()
    for fails, changes in ((True, outcome.regressions), (False, outcome.changes)):
        for change in changes:
            is_taken = change.test == test and any(explains(change, fails) for explains in tests)
            part = parts[not is_taken]
            (part.regressions if fails else part.changes).append(change)
    return parts
