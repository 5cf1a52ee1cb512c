"""A comparison as text, JSON or Markdown."""

from __future__ import annotations

import collections
import json
from typing import Iterator

import msgspec

from .. import units
from ..gate.results import Change, Comparison, Measure, Side, amount
from . import escape, markdown, terminal
from .table import BLANK, UNKNOWN, Cell, Row, Section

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


def _changes(changes: list[Change]) -> Section:
    by_kind: dict[str, list[Change]] = collections.defaultdict(list)
    for change in changes:
        by_kind[change.kind].append(change)
    rows = []
    for kind, own in by_kind.items():
        shown = own if kind == "budget" else own[:_SHOWN_OF_KIND]
        messages = [change.message for change in shown]
        if len(own) > len(shown):
            messages.append(f"and {len(own) - len(shown):,} more; --format json has them all")
        rows += [Row([Cell(kind), Cell(message)]) for message in messages]
    return Section("changes", "", "", ["Kind", "Change"], "Change", rows)


def _measures(comparison: Comparison) -> Section:
    rows = [Row([Cell(measure.name), *_figures(measure)]) for measure in comparison.measures]
    return Section("measures", "", "", ["Measure", "Base", "Head", "Change"], "Head", rows)


def _figures(measure: Measure) -> list[Cell]:
    base, head, unit = measure.base, measure.head, measure.unit
    if base is None:
        return [UNKNOWN, Cell(amount(head, unit), head), BLANK]
    change = "" if base == head else f"{head / base - 1:+.1%}" if base else "new"
    return [
        Cell(amount(base, unit), base),
        Cell(amount(head, unit), head),
        Cell(change, head - base),
    ]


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
    yield terminal.table_text(_measures(comparison), _SENTENCE_CHARACTERS)
    for title, changes in (
        ("Regressions", comparison.regressions),
        ("Other changes", comparison.changes),
    ):
        if changes:
            yield f"\n{title}\n{terminal.table_text(_changes(changes), _SENTENCE_CHARACTERS)}"
    yield ""
    yield from map(plain, _remarks(comparison))
    yield f"{_headline(comparison)}."


def _markdown(comparison: Comparison) -> Iterator[str]:
    def plain(text: str) -> str:
        return escape.markdown(escape.shorten(text, _SENTENCE_CHARACTERS))

    def table(section: Section) -> str:
        return markdown.table_text(section, _SENTENCE_CHARACTERS) + "\n"

    yield f"## mxprof. {_headline(comparison)}\n"
    if comparison.regressions:
        yield table(_changes(comparison.regressions))
    yield table(_measures(comparison))
    if comparison.changes:
        yield "### Other changes\n"
        yield table(_changes(comparison.changes))
    yield from (f"- {plain(line)}" for line in (*_remarks(comparison), *_sides(comparison)))
