"""Counts, sizes, durations and tolerances, as people type them. Errors are ValueErrors."""

from __future__ import annotations

import re
from typing import Callable, NamedTuple

_QUANTITY = re.compile(r"\+?(\d{1,3}(?:,\d{3})+|\d[\d_]*)?(\.\d*)?(e[+-]?\d{1,2})? *(\D*)")
_PREFIXES = {"k": 1, "m": 2, "g": 3, "t": 4}
_BYTES = {
    "": 1.0,
    "b": 1.0,
    **{prefix + end: 1000.0**power for prefix, power in _PREFIXES.items() for end in ("", "b")},
    **{prefix + end: 1024.0**power for prefix, power in _PREFIXES.items() for end in ("i", "ib")},
}
_MILLISECONDS = {
    "": 1.0,
    "us": 1e-3,
    "\xb5s": 1e-3,
    "\u03bcs": 1e-3,
    "ms": 1.0,
    "s": 1e3,
    "min": 6e4,
}


class Tolerance(NamedTuple):
    """A share of the base, or an amount."""

    share: float = 0.0
    amount: float = 0.0

    def of(self, base: float) -> float:
        return self.share * base + self.amount


def _read(value: object, scales: dict[str, float], expected: str) -> float:
    text = " ".join(str(value).strip().strip("'\"").lower().split())
    match = _QUANTITY.fullmatch(text) if len(text) < 40 else None
    if match and match[4] in scales and (match[1] or len(match[2] or "") > 1):
        digits = (match[1] or "").replace(",", "").replace("_", "")
        return float(digits + (match[2] or "") + (match[3] or "")) * scales[match[4]]
    raise ValueError(f"{str(value)[:60]!r} is not {expected}")


def count(value: object) -> float:
    return _read(value, {"": 1.0}, "a number from 0 up, such as 2 or 0.5")


def size(value: object) -> float:
    """Bytes."""
    return _read(value, _BYTES, 'a size, such as "500MB" or "1.5GiB"')


def duration(value: object) -> float:
    """Milliseconds."""
    return _read(value, _MILLISECONDS, 'a duration, such as "0.5ms" or "2s"')


def share(value: object) -> float:
    """A bare 0.1 or 10 could mean either 10% or not, so only 0 may lack its sign."""
    expected = 'a percentage with its sign, such as "10%"'
    return _read(value, {"%": 0.01, "": 0.0} if _is_zero(value) else {"%": 0.01}, expected)


def count_tolerance(value: object) -> Tolerance:
    return _tolerance(value, count, 'a number or a percentage, such as 2 or "5%"')


def size_tolerance(value: object) -> Tolerance:
    with_unit = {unit: scale for unit, scale in _BYTES.items() if unit or _is_zero(value)}
    expected = 'a percentage or a size with its unit, such as "10%" or "50MB"'
    return _tolerance(value, lambda text: _read(text, with_unit, expected), expected)


def _tolerance(value: object, amount: Callable[[object], float], expected: str) -> Tolerance:
    try:
        return Tolerance(share=share(value)) if "%" in str(value) else Tolerance(0, amount(value))
    except ValueError:
        raise ValueError(f"{str(value)[:60]!r} is not {expected}") from None


def _is_zero(value: object) -> bool:
    return str(value).strip() in ("0", "0.0")
