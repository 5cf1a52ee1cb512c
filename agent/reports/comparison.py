"""A comparison as text, JSON or Markdown."""

from __future__ import annotations

import collections
import json
from typing import Iterator

import msgspec

from .. import units
from ..gate.results import Change, Comparison, Measure, Side, amount
from . import escape

# With these limits, Markdown stays within the 65,536 characters of a pull request's comment.
_SHOWN_OF_KIND = 5
_NOTES_SHOWN = 20
_SENTENCE_CHARACTERS = 400


def render(comparison: Comparison, style: str) -> str:
    if style == "json":
        # Unlike msgspec's encoder, this one takes lone surrogates.
        return json.dumps(msgspec.to_builtins(comparison), indent=1) + "\n"
    return "\n".join((_markdown if style == "markdown" else _text)(comparison)) + "\n"


def _headline(comparison: Comparison) -> str:
    if comparison.regressions:
        return f"Failed: {units.plural(len(comparison.regressions), 'regression')}"
    if comparison.base is None:
        return "Passed: within the budgets"
    if comparison.verdict == "inconclusive":
        return "Passed: no regression in the exact measures; time is inconclusive"
    return "Passed: no regression"


def _sides(comparison: Comparison) -> Iterator[str]:
    for label, side in (("Base", comparison.base), ("Head", comparison.head)):
        if side:
            yield f"{label}: {', '.join(side.sources)} ({_extent(side, comparison.per)})"


def _extent(side: Side, per: str) -> str:
    runs, low, high = units.plural(len(side.steps), "run"), min(side.steps), max(side.steps)
    if per == "run":
        return runs
    steps = units.plural(high, "step") if low == high else f"{low} to {high} steps"
    return f"{runs} of {steps} after warm-up"


def _listed(changes: list[Change]) -> Iterator[tuple[str, str]]:
    by_kind: dict[str, list[Change]] = collections.defaultdict(list)
    for change in changes:
        by_kind[change.kind].append(change)
    for kind, own in by_kind.items():
        shown = own if kind == "budget" else own[:_SHOWN_OF_KIND]
        yield from ((kind, change.message) for change in shown)
        if len(own) > len(shown):
            yield kind, f"and {len(own) - len(shown):,} more; --format json has them all"


def _cells(measure: Measure) -> list[str]:
    base, head, unit = measure.base, measure.head, measure.unit
    if base is None:
        return [measure.name, "-", amount(head, unit), ""]
    change = "" if base == head else f"{head / base - 1:+.1%}" if base else "new"
    return [measure.name, amount(base, unit), amount(head, unit), change]


def _remarks(comparison: Comparison) -> Iterator[str]:
    if comparison.base:
        yield f"Time: {comparison.time.status}. {comparison.time.reason}"
    yield from (f"Note: {note}" for note in comparison.notes[:_NOTES_SHOWN])
    if len(comparison.notes) > _NOTES_SHOWN:
        yield f"And {len(comparison.notes) - _NOTES_SHOWN} more notes; --format json has them all."


def _text(comparison: Comparison) -> Iterator[str]:
    def plain(text: str) -> str:
        return escape.shorten(escape.printable(text), _SENTENCE_CHARACTERS)

    yield from map(plain, _sides(comparison))
    yield ""
    rows = [["", "base", "head", "change"]]
    rows += [[plain(cell) for cell in _cells(measure)] for measure in comparison.measures]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for name, *numbers in rows:
        cells = [name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]
        yield f"  {'  '.join(cells)}".rstrip()
    for title, changes in (
        ("Regressions", comparison.regressions),
        ("Other changes", comparison.changes),
    ):
        if changes:
            yield f"\n{title}"
            yield from (f"  {kind:9}  {plain(message)}" for kind, message in _listed(changes))
    yield ""
    yield from map(plain, _remarks(comparison))
    yield f"{_headline(comparison)}."


def _markdown(comparison: Comparison) -> Iterator[str]:
    def plain(text: str) -> str:
        return escape.markdown(escape.shorten(text, _SENTENCE_CHARACTERS))

    def table(changes: list[Change]) -> Iterator[str]:
        yield "| Kind | Change |\n| --- | --- |"
        yield from (f"| {kind} | {plain(message)} |" for kind, message in _listed(changes))
        yield ""

    yield f"## mxprof. {_headline(comparison)}\n"
    if comparison.regressions:
        yield from table(comparison.regressions)
    yield "| Measure | Base | Head | Change |\n| --- | --: | --: | --: |"
    for measure in comparison.measures:
        yield f"| {' | '.join(map(plain, _cells(measure)))} |"
    yield ""
    if comparison.changes:
        yield "### Other changes\n"
        yield from table(comparison.changes)
    yield from (f"- {plain(line)}" for line in (*_remarks(comparison), *_sides(comparison)))
