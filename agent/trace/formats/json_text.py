"""Decodes the JSON that msgspec refuses, into values that msgspec can encode."""

from __future__ import annotations

import json
import re
from typing import Any, NoReturn

_ANY_SURROGATE = re.compile(r"[\ud800-\udfff]|\\u[dD][89a-fA-F]")
# An escaped backslash and a whole pair are matched too, so that no match starts inside them.
_LONE_SURROGATE = re.compile(
    r"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|\\u(d[89a-f][0-9a-f]{2})|([\ud800-\udfff])",
    re.IGNORECASE,
)


def escape_lone_surrogates(json_text: str) -> str:
    """JSON in whose strings each lone surrogate has become its backslash escape, as text."""
    return _LONE_SURROGATE.sub(_as_text, json_text)


def _as_text(match: re.Match[str]) -> str:
    if not match.lastindex:
        return match[0]
    return f"\\\\u{int(match[1], 16) if match[1] else ord(match[2]):04x}"


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")


_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)


def decode_value(text: str, start: int = 0) -> tuple[Any, int]:
    """The value at `start`, and where it ends. Strings may hold raw control characters."""
    value, end = _DECODER.raw_decode(text, start)
    if _ANY_SURROGATE.search(text, start, end):
        value = _DECODER.decode(escape_lone_surrogates(text[start:end]))
    return value, end
