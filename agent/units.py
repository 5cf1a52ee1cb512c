"""Numbers as people read them."""

from __future__ import annotations


def duration(ms: float) -> str:
    if ms >= 10_000:
        return f"{ms / 1000:,.1f} s"
    return f"{milliseconds(ms)} ms"


def elapsed(ms: float) -> str:
    """A time in a run, which may last for days."""
    seconds = round(ms / 1000)
    for unit, scale, minor, part in (
        ("d", 86400, "h", 3600),
        ("h", 3600, "min", 60),
        ("min", 60, "s", 1),
    ):
        if seconds >= 2 * scale:
            return f"{seconds // scale:,} {unit} {seconds % scale // part} {minor}"
    return duration(ms)


def milliseconds(ms: float) -> str:
    """About three significant digits, and no unit."""
    if ms == 0:
        return "0"
    decimals = 0 if ms >= 99.95 else 1 if ms >= 9.995 else 2 if ms >= 0.9995 else 3
    return f"{ms:,.{decimals}f}"


def rate(per_second: float) -> str:
    """Two or three significant digits, and no unit."""
    if per_second < 0.01:
        return "<0.01"
    return f"{per_second:,.{0 if per_second >= 9.95 else 1 if per_second >= 0.995 else 2}f}"


def size(count: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(count) >= 0.99995 * scale:  # or it would round to 1,000.0 of the next
            return f"{count / scale:,.1f} {unit}"
    return f"{count:.0f} B"


def flops(count: float) -> str:
    for unit, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(count) >= scale:
            return f"{count / scale:,.2f} {unit}FLOP"
    return f"{count:.0f} FLOP"


def plural(count: int, noun: str) -> str:
    ending = "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{ending * (count != 1)}"
