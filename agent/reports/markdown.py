"""A summary as Markdown, for a pull request or a CI job's page."""

from __future__ import annotations

from typing import Iterable, Iterator, TextIO

from .. import units
from ..analysis.results import Summary
from . import escape
from .sections import Cell, Section, describe_run

_CELL_CHARACTERS = 160
_SENTENCE_CHARACTERS = 1000


def write_summary(summary: Summary, sections: Iterable[Section], out: TextIO) -> None:
    blocks = [*_opening(summary), *(block for s in sections for block in _section(s))]
    out.write("\n\n".join(blocks) + "\n")


def _plain(text: str, limit: int = _SENTENCE_CHARACTERS) -> str:
    return escape.markdown(escape.shorten(text, limit))


def _opening(summary: Summary) -> Iterator[str]:
    yield f"## Profile of {_plain(summary.run.path)}"
    yield "Run: " + ", ".join(_plain(fact, _CELL_CHARACTERS) for fact in describe_run(summary))
    if summary.run.source != "onednn-log":
        yield f"**Verdict: {summary.verdict}.** {_plain(summary.verdict_reason)}"
    for note in summary.notes:
        yield f"> Note: {_plain(note)}"
    yield "### Findings" if summary.findings else "No findings."
    for number, finding in enumerate(summary.findings, 1):
        stake = finding.at_stake_ms
        at_stake = "" if stake is None else f" Up to {units.duration(stake)} at stake."
        yield (
            f"{number}. **{_plain(finding.message)}**{at_stake}\n"
            f"   - Evidence: {_plain(finding.evidence)}\n"
            f"   - Remedy: {_plain(finding.remedy)}"
        )


def _section(section: Section) -> Iterator[str]:
    yield f"### {_plain(section.title)}"
    if section.lead:
        yield _plain(section.lead)
    rule = [
        "--:" if section.is_numeric(column) else "---" for column in range(len(section.columns))
    ]
    lines = [section.columns, rule]
    for row in section.rows:
        lines.append(_texts(row.cells))
        for detail in row.details:
            first, *rest = _texts(detail)
            lines.append([f"&emsp;{first}", *rest])
    yield "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if section.hidden_rows:
        yield f"And {section.hidden_rows:,} more."


def _texts(cells: list[Cell]) -> list[str]:
    return [_plain(cell.text, _CELL_CHARACTERS) for cell in cells]
