"""A comparison as GitHub Actions' workflow commands, which mark the lines in a pull request."""

from __future__ import annotations

from typing import Iterator

from ..gate.results import Comparison
from . import entries
from .repository import place_of

# GitHub drops a step's further errors in silence.
MAX_ERRORS = 10

_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = {**_IN_MESSAGE, **str.maketrans({":": "%3A", ",": "%2C"})}


def workflow_commands(comparison: Comparison, folder: str) -> Iterator[str]:
    """`folder` is where the head ran."""
    found = entries.entries_of(comparison.regressions)
    shown = found if len(found) <= MAX_ERRORS else found[: MAX_ERRORS - 1]
    for entry in shown:
        place = place_of(entry.src, folder)
        where = place._asdict() if place else {}
        yield _command("error", entries.lines(entry), **where, title=f"mxprof: {entry.kind}")
    if rest := len(found) - len(shown):
        more = f"And {rest:,} more regressions; --format json has them all."
        yield _command("error", [more], title="mxprof")
    for way in entries.ways_on(comparison):
        yield _command("notice", list(filter(None, way)), title="mxprof")


def _command(name: str, lines: list[str], **properties: object) -> str:
    pairs = (f"{key}={str(value).translate(_IN_PROPERTY)}" for key, value in properties.items())
    message = "\n".join(lines).translate(_IN_MESSAGE)
    return f"::{name} {','.join(pairs)}::{message}\n"
