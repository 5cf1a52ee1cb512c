"""Keeps users' names, paths and messages plain text wherever they are shown."""

import re

# Controls, line separators, direction overrides and lone surrogates.
_UNPRINTABLE = (
    *(("\x00", "\x1f"), ("\x7f", "\x9f"), ("\u2028", "\u202e")),
    *(("\u2066", "\u2069"), ("\ud800", "\udfff"), ("\ufffe", "\uffff")),
)
# An underscore between two letters or digits cannot start emphasis.
_MARKDOWN = r"[\\`*\[\]<>|&~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\."


def printable(text: str) -> str:
    """`text` on one line, with a backslash escape for what could steer a terminal or a CI job."""
    # GitHub's runner obeys `##[` anywhere in a line, and `::` at its start.
    text = text.replace("##[", r"##\x5b")
    if text.lstrip().startswith("::"):
        text = text.replace(":", r"\x3a", 1)
    if text.isprintable():
        return text
    # Without `re`, whose functions the profiled program may have replaced.
    return "".join(
        ascii(c)[1:-1] if any(low <= c <= high for low, high in _UNPRINTABLE) else c for c in text
    )


def inert_json(text: str) -> str:
    """The same JSON, in which GitHub's runner finds no command."""
    return text.replace("##[", r"##\u005b")


def markdown(text: str) -> str:
    """`text` as literal Markdown, safe in a table cell."""
    return re.sub(_MARKDOWN, r"\\\g<0>", printable(text))


def shorten(text: str, limit: int) -> str:
    """At most `limit` characters. The end, which has a path's file and line, gets most."""
    if len(text) <= limit:
        return text
    head = (limit - 3) // 3
    return f"{text[:head]}...{text[head + 3 - limit :]}"
