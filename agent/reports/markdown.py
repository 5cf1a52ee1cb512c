"""A summary as Markdown, for a pull request or a CI job's page."""

from __future__ import annotations

from typing import Iterator, TextIO

from ..analysis.results import Summary
from . import escape, wording
from .table import Cell, Section

_CELL_CHARACTERS = 160
_SENTENCE_CHARACTERS = 1000


def write_summary(summary: Summary, sections: list[Section], out: TextIO) -> None:
    blocks = [*_opening(summary), *(block for s in sections for block in _section(s))]
    out.write("\n\n".join(blocks) + "\n")


def plain(text: str, limit: int = _SENTENCE_CHARACTERS) -> str:
    return escape.markdown(escape.shorten(text, limit))


def _opening(summary: Summary) -> Iterator[str]:
    yield f"## Profile of {plain(summary.run.path)}"
    facts = wording.describe_run(summary)
    yield "Run: " + ", ".join(plain(fact, _CELL_CHARACTERS) for fact in facts)
    for label, text in wording.opening(summary):
        if label == "Verdict":
            yield f"**Verdict: {summary.verdict}.** {plain(summary.verdict_reason)}"
        else:
            yield f"> Note: {plain(text)}" if label == "Note" else f"**{label}:** {plain(text)}"
    yield "### Findings" if summary.findings else wording.describe_no_findings(summary)
    for number, finding in enumerate(summary.findings, 1):
        heading = (
            f"{number}. **{plain(wording.headline(finding))}** {wording.describe_stake(finding)}"
        )
        # An item's lines start under its text, whose place depends on the number's width.
        indent = " " * len(f"{number}. ")
        details = (f"{indent}- {k}: {plain(text)}" for k, text in wording.finding_details(finding))
        yield "\n".join([heading.rstrip(), *details])


def _section(section: Section) -> Iterator[str]:
    yield f"### {plain(section.title)}"
    if section.lead:
        yield plain(section.lead)
    yield table_text(section, _CELL_CHARACTERS)


def table_text(section: Section, cell_characters: int) -> str:
    def texts(cells: list[Cell]) -> list[str]:
        return [plain(cell.text, cell_characters) for cell in cells]

    rule = [
        "--:" if section.is_numeric(column) else "---" for column in range(len(section.columns))
    ]
    lines = [section.columns, rule]
    for row in section.rows:
        lines.append(texts(row.cells))
        for detail in row.details:
            first, *rest = texts(detail)
            lines.append([f"&emsp;{first}", *rest])
    if section.rest:
        lines.append(texts(section.rest))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
