"""The native core, as Python sees it."""

from __future__ import annotations

import ctypes
import json
import os
from typing import Any, Callable, NamedTuple

from mxprof import _native
from mxprof._native import ffi, lib

if not lib.mxp_export_calls():
    raise ImportError("mxprof._native could not add its functions")

make_wrapper = _native.make_wrapper
set_locator = _native.set_locator

__all__ = ["ffi", "lib", "make_wrapper", "set_locator"]


class Total(NamedTuple):
    """Durations are in nanoseconds. For memory, `last` is the average over time."""

    category: str
    name: str
    is_counter: bool
    is_async: bool
    calls: int
    sum: int
    min: int
    max: int
    last: int


def encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")


def intern(text: str | bytes) -> int:
    data = encode(text) if isinstance(text, str) else text
    return int(lib.mxp_intern(data, len(data)))


def text_of(text_id: int) -> str:
    data = ffi.unpack(lib.mxp_text(text_id), lib.mxp_text_length(text_id))
    return str(data.decode("utf-8", "replace"))


def to_json(value: Any) -> bytes:
    """Lone surrogates, which strict parsers reject, become visible escapes."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if not text.isascii():
        text = "".join(f"\\\\u{ord(c):04x}" if "\ud800" <= c <= "\udfff" else c for c in text)
    return text.encode()


def pointer_to(callback: Any) -> Any:
    """A ctypes callback, as the native core takes it."""
    return ffi.cast("void *", ctypes.cast(callback, ctypes.c_void_p).value)


def add_metadata(name: str, args: dict[str, Any]) -> None:
    pid = os.getpid()
    lib.mxp_metadata(to_json({"ph": "M", "name": name, "pid": pid, "tid": pid, "args": args}))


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
            *(row.is_counter, row.is_async, row.count, row.sum, row.min, row.max, row.last),
        )
        for row in rows
    ]


def health() -> Any:
    result = ffi.new("struct mxp_health *")
    lib.mxp_health(result)
    return result
