"""What every format says of a comparison: its headline, each cause once, and the way on."""

from __future__ import annotations

from typing import Hashable, Iterable, Iterator

from msgspec.structs import replace

from .. import units
from ..gate.results import Change, Comparison, Side
from . import escape

BUDGET = "budget"
NOTHING_CHECKED = "There is neither a base nor a budget, so nothing can fail."
CONSEQUENCES_SHOWN = 3
SENTENCE_CHARACTERS = 400

_OF_OPERATORS = ("work", "operators", "allocated", "shapes")


def with_consequences(changes: Iterable[Change]) -> list[Change]:
    return [each for change in changes for each in (change, *change.consequences)]


def entries_of(changes: list[Change]) -> list[Change]:
    """Changes that share a test, and a layer or a call's line, go under the first."""
    groups: dict[Hashable, list[Change]] = {}
    for place, change in enumerate(changes):
        what = "operators" if change.kind in _OF_OPERATORS else (change.kind, change.name)
        owner = change.layer or (change.src and (what, change.src))
        key = (change.test, owner) if owner else place
        groups.setdefault(key, []).append(change)
    return [replace(own[0], consequences=with_consequences(own)[1:]) for own in groups.values()]


def sentence(entry: Change) -> str:
    return f"{entry.test}: {entry.message}" if entry.test else entry.message


def consequences(entry: Change, count: int = CONSEQUENCES_SHOWN) -> list[tuple[str, str]]:
    """The kind and the message of the first few."""
    rows = [
        (change.kind, change.message if change.test == entry.test else sentence(change))
        for change in entry.consequences
    ]
    # A single one takes no more room than the line that would stand for it.
    if len(rows) <= count + 1:
        return rows
    return [*rows[:count], ("", f"and {len(rows) - count:,} more")]


def plain(text: str) -> str:
    return escape.shorten(escape.printable(text), SENTENCE_CHARACTERS)


def lines(entry: Change) -> list[str]:
    """For a format that has no tables."""
    below = (f"  {kind}: {text}" if kind else f"  {text}" for kind, text in consequences(entry))
    return [plain(line) for line in (sentence(entry), *below)]


def headline(comparison: Comparison) -> str:
    if comparison.regressions:
        return f"Failed: {units.plural(len(entries_of(comparison.regressions)), 'regression')}"
    if NOTHING_CHECKED in comparison.notes:
        return "Measured, and not checked"
    if comparison.base is None:
        return "Passed: within the budgets"
    if comparison.verdict == "inconclusive":
        return "Passed: no regression in the exact measures; time is inconclusive"
    return "Passed: no regression"


def ways_on(comparison: Comparison) -> Iterator[tuple[str, str]]:
    """Each is a sentence and what to paste, if anything. That is printable, and must stay whole."""
    if comparison.accept:
        verb = "let it through by adding" if comparison.accept[0] == "-" else "accept it with"
        yield f"If the change is intended, {verb}:", comparison.accept
    broken = (
        each.name for each in with_consequences(comparison.regressions) if each.kind == BUDGET
    )
    if names := ", ".join(dict.fromkeys(broken)):
        yield f"A broken budget passes only once it is raised: {plain(names)}.", ""


def sides(comparison: Comparison) -> Iterator[str]:
    for label, side in (("Base", comparison.base), ("Head", comparison.head)):
        if side:
            yield f"{label}: {', '.join(side.sources)} ({_extent(side, comparison)})"


def _extent(side: Side, comparison: Comparison) -> str:
    runs, low, high = units.plural(len(side.steps), "run"), min(side.steps), max(side.steps)
    if comparison.per == "run":
        return runs
    if comparison.per == "test":
        return f"{runs} of {units.plural(len(comparison.tests), 'test')}"
    steps = units.plural(high, "step") if low == high else f"{low} to {high} steps"
    return f"{runs} of {steps} after warm-up"


def remarks(comparison: Comparison, count: int) -> Iterator[str]:
    if comparison.base:
        yield f"Time: {comparison.time.status}. {comparison.time.reason}"
    yield from (f"Note: {note}" for note in comparison.notes[:count])
    if len(comparison.notes) > count:
        yield f"And {len(comparison.notes) - count} more notes; --format json has them all."
