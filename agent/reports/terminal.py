"""A summary as text for a terminal or a log."""

from __future__ import annotations

from typing import Iterable, TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ..analysis.results import Summary
from . import wording
from .escape import printable, shorten
from .table import Cell, Section

_CELL_CHARACTERS = 160
_SENTENCE_CHARACTERS = 1000
# In a pipe nothing is wrapped, so that grep finds whole names and sentences.
_PIPE_WIDTH = 2000
_LABEL_STYLES = {"Note": "yellow", "Advice": "bold yellow"}


def write_summary(summary: Summary, sections: Iterable[Section], out: TextIO) -> None:
    console = Console(file=out, width=None if out.isatty() else _PIPE_WIDTH, highlight=False)
    with console.capture() as captured:
        facts = ", ".join(shorten(fact, _CELL_CHARACTERS) for fact in wording.describe_run(summary))
        console.print(_plain(summary.run.path, "bold") + _plain(f": {facts}", "dim"))
        console.print()
        for label, text in wording.opening(summary):
            console.print(_plain(f"{label}: ", _LABEL_STYLES.get(label, "bold")) + _plain(text))
        _print_findings(console, summary)
        for section in sections:
            _print_section(console, section)
    out.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _plain(text: str, style: str = "", limit: int = _SENTENCE_CHARACTERS) -> Text:
    """A Text is never read as markup."""
    return Text.assemble((shorten(printable(text), limit), style))


def _print_findings(console: Console, summary: Summary) -> None:
    if not summary.findings:
        console.print(Text(wording.describe_no_findings(summary)))
        return
    console.print(Text("\nFindings", "bold"))
    for number, finding in enumerate(summary.findings, 1):
        message = _plain(f"{number}. {finding.message}", "bold yellow")
        console.print(message + _plain(f" {wording.describe_stake(finding)}"))
        for label, text in wording.finding_details(finding):
            console.print(Padding.indent(_plain(f"{label}: {text}"), 3))


def _print_section(console: Console, section: Section) -> None:
    console.print(Text("\n") + _plain(section.title, "bold cyan"))
    if section.lead:
        console.print(_plain(section.lead))
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    lines = [*section.lines(), *filter(None, [section.rest])]
    for column, heading in enumerate(section.columns):
        if section.is_numeric(column):
            widest = max(len(cells[column].text) for cells in lines)
            least = max(widest, *map(len, heading.split()))
            narrow = console.width < 120
            table.add_column(heading, justify="right", width=least if narrow else None)
        else:
            table.add_column(heading, overflow="fold")

    def add_row(cells: list[Cell], indent: str, style: str) -> None:
        first, *others = (_plain(cell.text, style, _CELL_CHARACTERS) for cell in cells)
        table.add_row(Text(indent) + first, *others)

    for row in section.rows:
        add_row(row.cells, "", "")
        for detail in row.details:
            add_row(detail, "  ", "dim")
    if section.rest:
        add_row([Cell(f"{section.rest[0].text} (see --top)"), *section.rest[1:]], "", "dim")
    console.print(table)
