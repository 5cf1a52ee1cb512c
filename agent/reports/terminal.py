"""A summary as text for a terminal or a log."""

from __future__ import annotations

import sys
from typing import TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..analysis.finding import NOTE, WARNING
from ..analysis.results import Summary
from . import wording
from .escape import printable, shorten
from .table import Cell, Section

_CELL_CHARACTERS = 160
_SENTENCE_CHARACTERS = 1000
# In a pipe nothing is wrapped, so that grep finds whole names and sentences.
_PIPE_WIDTH = 2000
_STYLES = {WARNING: "bold yellow", NOTE: "bold"}
_LABEL_STYLES = {"Note": "yellow", "Advice": "bold yellow"}


def write_summary(summary: Summary, sections: list[Section], out: TextIO) -> None:
    console = _console(out)
    with console.capture() as captured:
        facts = ", ".join(shorten(fact, _CELL_CHARACTERS) for fact in wording.describe_run(summary))
        console.print(_plain(summary.run.path, "bold") + _plain(f": {facts}", "dim"))
        console.print()
        for label, text in wording.opening(summary):
            line = _plain(f"{label}: ", _LABEL_STYLES.get(label, "bold")) + _plain(text)
            console.print(line, soft_wrap="`mxprof " in text)  # a command is to be pasted whole
        _print_findings(console, summary)
        for section in sections:
            _print_section(console, section)
        if any(section.rest for section in sections):
            console.print(Text("\n--top N shows more rows.", "dim"))
    out.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def table_text(section: Section, cell_characters: int) -> str:
    """Only the table, to be printed on stdout."""
    console = _console(sys.stdout)
    with console.capture() as captured:
        console.print(_table(section, console.width, cell_characters))
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _console(out: TextIO) -> Console:
    width = None if out.isatty() else _PIPE_WIDTH
    return Console(file=out, width=width, highlight=False, force_jupyter=False)


def _plain(text: str, style: str = "", limit: int = _SENTENCE_CHARACTERS) -> Text:
    """A Text is never read as markup."""
    return Text.assemble((shorten(printable(text), limit), style))


def _print_findings(console: Console, summary: Summary) -> None:
    if not summary.findings:
        console.print(Text(wording.describe_no_findings(summary)))
        return
    console.print(Text("\nFindings", "bold"))
    for number, finding in enumerate(summary.findings, 1):
        message = _plain(f"{number}. {wording.headline(finding)}", _STYLES[finding.severity])
        console.print(message + _plain(f" {wording.describe_stake(finding)}"))
        for label, text in wording.finding_details(finding):
            console.print(Padding.indent(_plain(f"{label}: {text}"), 3))


def _print_section(console: Console, section: Section) -> None:
    console.print(Text("\n") + _plain(section.title, "bold cyan"))
    if section.lead:
        console.print(_plain(section.lead))
    console.print(_table(section, console.width))


def _table(section: Section, room: int, cell_characters: int = _CELL_CHARACTERS) -> Table:
    lines = [(0, [Cell(heading) for heading in section.columns])]
    for row in section.rows:
        lines += [(0, row.cells), *((2, detail) for detail in row.details)]
    if section.rest:
        lines.append((0, section.rest))
    texts = [[_plain(cell.text, limit=cell_characters) for cell in cells] for _, cells in lines]
    is_narrow = room < 120
    widths = [max(text.cell_len for text in column) for column in zip(*texts)]
    numeric = [column for column in range(len(widths)) if section.is_numeric(column)]
    for column in numeric if is_narrow else ():  # their headings wrap
        words = map(len, section.columns[column].split())
        widths[column] = max(*words, *(line[column].cell_len for line in texts[1:]))
    widths[0] = max(indent + line[0].cell_len for (indent, _), line in zip(lines, texts))
    stacked = _stacked_columns(widths, numeric, room)
    gap = 2 if _width(widths, stacked, 2) <= room else 1
    beside = [column for column in range(1, len(widths)) if column not in stacked]

    def first_cell(indent: int, line: list[Text]) -> Padding:
        below = (Text("  ") + line[column] for column in stacked if line[column])
        return Padding.indent(Text("\n").join([line[0], *below]), indent)

    table = Table(box=None, padding=(0, 0, 0, gap), header_style="dim")
    table.add_column(first_cell(0, texts[0]), overflow="fold")
    for column in beside:
        if column in numeric:
            table.add_column(texts[0][column], justify="right", width=widths[column])
        else:
            table.add_column(texts[0][column], overflow="fold")
    for (indent, _), line in zip(lines[1:], texts[1:]):
        cells = (line[column] for column in beside)
        table.add_row(first_cell(indent, line), *cells, style="dim" if indent else "")
    return table


def _stacked_columns(widths: list[int], numeric: list[int], room: int) -> list[int]:
    """The columns of text that go beneath the first one, so that words need not be broken."""
    stacked: list[int] = []
    candidates = [column for column in range(1, len(widths)) if column not in numeric]
    for column in sorted(candidates, key=lambda column: -widths[column]):
        if _width(widths, stacked, 1) > room:
            stacked.append(column)
    return sorted(stacked)


def _width(widths: list[int], stacked: list[int], gap: int) -> int:
    first = max([widths[0], *(widths[column] + 2 for column in stacked)])
    others = [width for column, width in enumerate(widths) if column and column not in stacked]
    return first + sum(others) + gap * (1 + len(others))
