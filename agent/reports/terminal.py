"""A summary as text for a terminal or a log."""

from __future__ import annotations

from typing import Iterable, TextIO

from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from .. import units
from ..analysis.results import Finding, Summary
from .escape import printable, shorten
from .sections import Cell, Section, describe_run

_CELL_CHARACTERS = 160
_SENTENCE_CHARACTERS = 1000
# In a pipe nothing is wrapped, so that grep finds whole names and sentences.
_PIPE_WIDTH = 2000


def write_summary(summary: Summary, sections: Iterable[Section], out: TextIO) -> None:
    console = Console(file=out, width=None if out.isatty() else _PIPE_WIDTH, highlight=False)
    with console.capture() as captured:
        facts = ", ".join(shorten(fact, _CELL_CHARACTERS) for fact in describe_run(summary))
        console.print(_plain(summary.run.path, "bold") + _plain(f": {facts}", "dim"))
        if summary.run.source != "onednn-log":
            verdict = _plain(f"Verdict: {summary.verdict}. ", "bold")
            console.print(Text("\n") + verdict + _plain(summary.verdict_reason))
        for note in summary.notes:
            console.print(_plain("Note: ", "yellow") + _plain(note))
        _print_findings(console, summary.findings)
        for section in sections:
            _print_section(console, section)
    out.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


def _plain(text: str, style: str = "", limit: int = _SENTENCE_CHARACTERS) -> Text:
    """A Text is never read as markup."""
    return Text.assemble((shorten(printable(text), limit), style))


def _print_findings(console: Console, findings: list[Finding]) -> None:
    console.print(Text("\nFindings" if findings else "No findings.", "bold" if findings else ""))
    for number, finding in enumerate(findings, 1):
        stake = finding.at_stake_ms
        at_stake = "" if stake is None else f" Up to {units.duration(stake)} at stake."
        console.print(_plain(f"{number}. {finding.message}", "bold yellow") + _plain(at_stake))
        for label, text in (("Evidence", finding.evidence), ("Remedy", finding.remedy)):
            console.print(Padding.indent(_plain(f"{label}: {text}"), 3))


def _print_section(console: Console, section: Section) -> None:
    console.print(Text("\n") + _plain(section.title, "bold cyan"))
    if section.lead:
        console.print(_plain(section.lead))
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    shown = [c for c in range(len(section.columns)) if any(r.cells[c].text for r in section.rows)]
    shown = list(range(len(section.columns))) if section.key == "waits" else shown
    for column in shown:
        heading = section.columns[column]
        if section.is_numeric(column):
            widest = max(len(row.cells[column].text) for row in section.rows)
            least = max(widest, *map(len, heading.split()))
            narrow = console.width < 120
            table.add_column(heading, justify="right", width=least if narrow else None)
        else:
            table.add_column(heading, overflow="fold")

    def add_row(cells: list[Cell], indent: str, style: str) -> None:
        texts = [_plain(cells[column].text, style, _CELL_CHARACTERS) for column in shown]
        table.add_row(Text(indent) + texts[0], *texts[1:])

    for row in section.rows:
        add_row(row.cells, "", "")
        for detail in row.details:
            add_row(detail, "  ", "dim")
    console.print(table)
    if section.hidden_rows:
        console.print(Text(f"  ... and {section.hidden_rows:,} more (--top shows more)", "dim"))
