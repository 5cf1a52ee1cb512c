"""A summary as the output of a notebook's cell."""

from __future__ import annotations

import io
import re

from ..analysis.results import Summary
from .html import template
from .table import Section
from .terminal import write_summary

# The other tables start folded, so that the cell's output stays short.
_UNFOLDED = ("unfinished", "errors", "operators", "lines")


def as_text(summary: Summary, sections: list[Section]) -> str:
    text = io.StringIO()
    write_summary(summary, sections, text)
    return re.sub("\x1b\\[[0-9;]*m", "", text.getvalue()).rstrip("\n")  # a kernel sets FORCE_COLOR


def as_html(summary: Summary, sections: list[Section]) -> str:
    """It has no script and no id, and its styles reach nothing outside it."""
    unfolded = _UNFOLDED if len(sections) > 3 else [section.key for section in sections]
    return template("in_place.html").render(summary=summary, sections=sections, unfolded=unfolded)
