"""A comparison as text, JSON or Markdown."""

from __future__ import annotations

import collections
import functools
import json
from typing import Iterator

import msgspec

from ..gate.results import Change, Comparison, Measure, amount
from . import entries, escape, markdown, terminal
from .entries import SENTENCE_CHARACTERS
from .table import BLANK, UNKNOWN, Cell, Row, Section

# Of a pull request's comment.
MAX_MARKDOWN_CHARACTERS = 65_536
_ROWS_SHOWN = 60
_SHOWN_OF_KIND = 5
_NOTES_SHOWN = 20


def render(comparison: Comparison, style: str) -> str:
    if style == "json":
        # Unlike msgspec's encoder, this one takes lone surrogates.
        return escape.inert_json(json.dumps(msgspec.to_builtins(comparison), indent=1)) + "\n"
    if style == "text":
        return "\n".join(_text(comparison)) + "\n"
    rows = _ROWS_SHOWN
    while len(text := "\n".join(_markdown(comparison, rows)) + "\n") > MAX_MARKDOWN_CHARACTERS:
        rows //= 2
    return text


def _more(count: int) -> Cell:
    return Cell(f"and {count:,} more; --format json has them all")


def _changes(changes: list[Change], count: int) -> Section:
    by_kind: dict[str, list[Change]] = collections.defaultdict(list)
    for entry in entries.entries_of(changes):
        by_kind[entry.kind].append(entry)
    rows = []
    for kind, own in by_kind.items():
        shown = own[: count if kind == entries.BUDGET else min(count, _SHOWN_OF_KIND)]
        for entry in shown:
            below = [list(map(Cell, row)) for row in entries.consequences(entry)]
            rows.append(Row([Cell(kind), Cell(entries.sentence(entry))], below))
        if len(own) > len(shown):
            rows.append(Row([Cell(kind), _more(len(own) - len(shown))]))
    return Section("changes", "", "", ["Kind", "Change"], "Change", rows)


def measures_table(measures: list[Measure], count: int) -> Section:
    rows = [Row([Cell(measure.name), *_figures(measure)]) for measure in measures[:count]]
    if len(measures) > count:
        rows.append(Row([_more(len(measures) - count), BLANK, BLANK, BLANK]))
    return Section("measures", "Measures", "", ["Measure", "Base", "Head", "Change"], "Head", rows)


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


def _text(comparison: Comparison) -> Iterator[str]:
    def table(section: Section) -> str:
        return terminal.table_text(section, SENTENCE_CHARACTERS)

    yield from map(entries.plain, entries.sides(comparison))
    yield ""
    yield table(measures_table(comparison.measures, _ROWS_SHOWN))
    for title, changes in (
        ("Regressions", comparison.regressions),
        ("Other changes", comparison.changes),
    ):
        if changes:
            yield f"\n{title}\n{table(_changes(changes, _ROWS_SHOWN))}"
    yield ""
    yield from map(entries.plain, entries.remarks(comparison, _NOTES_SHOWN))
    for words, command in entries.ways_on(comparison):
        yield f"{words}\n  {command}" if command else words
    yield f"{entries.headline(comparison)}."


def _markdown(comparison: Comparison, rows: int) -> Iterator[str]:
    """With no `rows`, it is sure to be short."""

    plain = functools.partial(markdown.plain, limit=SENTENCE_CHARACTERS)

    def table(section: Section) -> str:
        return markdown.table_text(section, SENTENCE_CHARACTERS) + "\n"

    yield f"## mxprof. {entries.headline(comparison)}\n"
    if comparison.regressions:
        yield table(_changes(comparison.regressions, rows))
    for words, command in entries.ways_on(comparison):
        yield f"{plain(words)}\n"
        if len(command) > MAX_MARKDOWN_CHARACTERS // 2:
            yield "The command is too long for a comment; `--format text` has it.\n"
        elif command:
            yield f"```sh\n{command}\n```\n"
    yield table(measures_table(comparison.measures, rows))
    if comparison.changes:
        yield "### Other changes\n"
        yield table(_changes(comparison.changes, rows))
    remarks = entries.remarks(comparison, min(rows, _NOTES_SHOWN))
    yield from (f"- {plain(line)}" for line in (*remarks, *entries.sides(comparison)))
