"""The native core, as Python sees it."""

from __future__ import annotations

import ctypes
import sys
from typing import Any, Callable, NamedTuple

from .. import _native
from .._native import ffi, lib

if not lib.mxp_export_calls():
    raise ImportError("mxprof._native could not add its functions")
if sys.__stderr__ is not None:
    lib.mxp_trust_stderr()

__all__ = ["ffi", "lib"]

Span = _native.Span


class Total(NamedTuple):
    """Durations are in nanoseconds. For memory, `last` is the average over time."""

    category: str
    name: str
    is_counter: bool
    calls: int
    sum: int
    min: int
    max: int
    last: int


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def intern(kind: int, text: str | bytes) -> int:
    data = encode(text) if isinstance(text, str) else text
    return int(lib.mxp_intern(kind, data, len(data)))


def intern_layer(path: str) -> int:
    """Where room is short, the text is more general than the path."""
    data = encode(path)
    return int(lib.mxp_layer(data, len(data)))


def make_span(
    category: int, name: str | dict[Any, int], flags: int = 0, scope: int = 0, src: int = 0
) -> Span:
    """What a hook records. A mapping names it by the call's first argument, or gives NO_TEXT."""
    if not isinstance(name, str):
        return _native.make_span(category, flags, 0, scope, src, name)
    text = intern_layer(name) if category == lib.CAT_LAYER else intern(lib.TEXT_OPERATOR, name)
    return _native.make_span(category, flags, text, scope, src)


def text_of(text_id: int) -> str:
    data = ffi.unpack(lib.mxp_text(text_id), lib.mxp_text_length(text_id))
    return str(data.decode("utf-8", "replace"))


def pointer_to(callback: Any) -> Any:
    """A ctypes callback, as the native core takes it."""
    return ffi.cast("void *", ctypes.cast(callback, ctypes.c_void_p).value)


def fetch_rows(row_type: str, query: Callable[[Any, int], int]) -> list[Any]:
    """Asks again, with more room, until the rows fit."""
    capacity = 256
    while True:
        rows = ffi.new(f"{row_type}[]", capacity)
        count = query(rows, capacity)
        if count <= capacity:
            return [ffi.new(f"{row_type} *", rows[index]) for index in range(count)]
        capacity = 2 * count


def totals(scope: int, reset: bool = False) -> list[Total]:
    rows = fetch_rows("struct mxp_total", lambda *room: lib.mxp_totals(scope, reset, *room))
    return [
        Total(
            text_of(row.category),
            text_of(row.name),
            *(row.is_counter, row.count, row.sum, row.min, row.max, row.last),
        )
        for row in rows
    ]


def health() -> Any:
    result = ffi.new("struct mxp_health *")
    lib.mxp_health(result)
    return result
