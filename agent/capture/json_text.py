"""JSON for capture. The functions of `json` call built-ins that the program may have replaced."""

from __future__ import annotations

from json import JSONDecoder
from json.encoder import encode_basestring
from typing import Any

_scan: Any = JSONDecoder().scan_once  # type: ignore[attr-defined]


def from_json(text: str) -> Any:
    return _scan(text.lstrip(), 0)[0]


def to_json(value: Any, indent: str = "", margin: str = "\n") -> str:
    """Takes dicts, lists, strings, finite numbers, booleans and None."""
    if isinstance(value, str):
        text = encode_basestring(value)
        # Lone surrogates, which strict parsers reject, become visible escapes.
        return text if text.isascii() else "".join(map(_without_surrogate, text))
    if not isinstance(value, (dict, list)):
        return "null" if value is None else repr(value).lower()
    inner, outer, colon = (margin + indent, margin, ": ") if indent and value else ("", "", ":")
    if isinstance(value, list):
        return f"[{','.join(inner + to_json(item, indent, inner) for item in value)}{outer}]"
    members = (inner + to_json(key) + colon + to_json(value[key], indent, inner) for key in value)
    return f"{{{','.join(members)}{outer}}}"


def _without_surrogate(character: str) -> str:
    return f"\\\\u{ord(character):04x}" if "\ud800" <= character <= "\udfff" else character
