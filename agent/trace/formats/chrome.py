"""The parser for any other layout: pretty-printed, on one line, or MXNet's own.

It walks the outer object and array, and gives each value inside to the standard JSON parser.
That bounds an event's size, and knows where the last whole event ends. ijson does not serve: its
C backend crashes on a very long integer, and garbles lone surrogates.
"""

from __future__ import annotations

import codecs
import json
import re
from typing import Any, Iterator

from ..events import RawEvent
from ..source import Source, TraceError
from .json_text import decode_value
from .pairing import in_pairs
from .parser import MAX_EVENT_BYTES, MAX_NESTING, NAME_THE_TRACE, Parser

BATCH_EVENTS = 2000
BATCH_CHARACTERS = 1024 * 1024

_BLANK = re.compile(r"[ \t\r\n\0]*")
_BLANK_OR_COMMA = re.compile(r"[ \t\r\n\0,]*")
# The built-in profiler does not escape names, but it gives each a line of its own.
_BUILTIN_STRING = re.compile(r'^( {8}"(?:name|cat)": )"(.*)"(,\r?)$', re.MULTILINE)
_BUILTIN_COUNTER = re.compile(r'^( {8}"args": \{ )"(.*)"(: \d+ \},\r?)$', re.MULTILINE)
_BUILTIN_EVENT = re.compile(r'\{\r?\n {8}"name": (?:.*\n){2,12}? {4}\}')
# What a cut leaves of the last token.
_CUT_TOKEN = re.compile(r"[\w.+\-\\]{0,30}[\s\0]*\Z")


class _TextEnded(Exception):
    pass


class DocumentParser(Parser):
    def __init__(self, source: Source, chunks: Iterator[bytes], salvage: bool) -> None:
        super().__init__(source, chunks, salvage)
        self._pieces = codecs.iterdecode(chunks, "utf-8", "surrogateescape")
        self._text = ""
        self._position = 0
        self._lines_dropped = 0
        self._last_size = 0
        self._found_events = False

    def objects(self) -> Iterator[list[RawEvent]]:
        return in_pairs(self._batches())

    def _batches(self) -> Iterator[list[RawEvent]]:
        try:
            yield from self._document()
        except _TextEnded:
            self.torn = True
        self.torn = self.torn or self.source.cut_short
        if not self._found_events:
            raise self.source.error(
                "the file ends before its first event; record the trace again"
                if self.torn
                else f'this JSON has no "traceEvents" list, so it is not a trace; {NAME_THE_TRACE}'
            )

    def _document(self) -> Iterator[list[RawEvent]]:
        if self._take() == "[":
            yield from self._events()
        else:
            yield from self._members()
        try:
            self._next_character(_BLANK)
        except _TextEnded:
            return
        self._stop_at_damage()

    def _members(self) -> Iterator[list[RawEvent]]:
        while self._next_character(_BLANK_OR_COMMA) != "}":
            key = self._value()
            if self._take() != ":":
                self._stop_at_damage()
            if self._next_character(_BLANK) == "[" and key == "traceEvents":
                self._take()
                yield from self._events()
            elif key == "otherData":
                self._set_header(self._value())
            else:
                self._value()
        self._take()

    def _events(self) -> Iterator[list[RawEvent]]:
        self._found_events = True
        batch: list[RawEvent] = []
        size = 0
        try:
            while self._next_character(_BLANK_OR_COMMA) != "]":
                event = self._value()
                if not isinstance(event, dict) or "ph" not in event:
                    raise self.source.error(
                        f'line {self._line()} has a value that is no trace event (it lacks "ph"); '
                        + NAME_THE_TRACE
                    )
                batch.append(event)
                size += self._last_size
                if len(batch) == BATCH_EVENTS or size > BATCH_CHARACTERS:
                    yield batch
                    batch, size = [], 0
        except _TextEnded:
            yield batch
            raise
        self._take()
        yield batch

    def _value(self) -> Any:
        while True:
            text, start = self._text, self._position
            try:
                value, end = decode_value(text, start)
            except RecursionError:
                raise self._too_deep() from None
            except ValueError as error:
                if self._repair_builtin_names():
                    continue
                # A built-in event is far shorter than this, and its repair needs all of it.
                if len(text) - start < 4096 and self._refill():
                    continue
                if not _is_cut_short(error):
                    self._stop_at_damage()
                if len(text) - start > MAX_EVENT_BYTES:
                    raise self._too_large() from None
                if not self._refill():
                    raise _TextEnded from None
                continue
            if end - start > MAX_EVENT_BYTES:
                raise self._too_large()
            if end == len(text) and isinstance(value, (int, float)) and self._refill():
                continue  # The number may go on in the next piece.
            if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING:
                self._check_nesting(value)
            self._position, self._last_size = end, end - start
            return value

    def _repair_builtin_names(self) -> bool:
        match = _BUILTIN_EVENT.match(self._text, self._position)
        if not match:
            return False
        event = match[0]
        for pattern in (_BUILTIN_STRING, _BUILTIN_COUNTER):
            event = pattern.sub(lambda line: line[1] + json.dumps(line[2]) + line[3], event)
        try:
            decode_value(event)
        except (ValueError, RecursionError):
            return False
        self._text = self._text[: match.start()] + event + self._text[match.end() :]
        return True

    def _next_character(self, skipped: re.Pattern[str]) -> str:
        while True:
            gap = skipped.match(self._text, self._position)
            assert gap, "the patterns match the empty string"
            self._position = gap.end()
            if self._position < len(self._text):
                return self._text[self._position]
            if not self._refill():
                raise _TextEnded

    def _take(self) -> str:
        character = self._next_character(_BLANK)
        self._position += 1
        return character

    def _refill(self) -> bool:
        piece = next(self._pieces, "")
        if piece:
            self._lines_dropped += self._text.count("\n", 0, self._position)
            self._text, self._position = self._text[self._position :] + piece, 0
        return bool(piece)

    def _line(self) -> int:
        return self._lines_dropped + self._text.count("\n", 0, self._position) + 1

    def _stop_at_damage(self) -> None:
        if not self._found_events:
            raise self._not_json()
        if not self._salvage:
            raise self._damaged(self._line())
        self.damaged_lines += 1
        raise _TextEnded

    def _not_json(self) -> TraceError:
        return self.source.error(
            f"line {self._line()} is not valid JSON, so this is not a trace; {NAME_THE_TRACE}"
        )


def _is_cut_short(error: ValueError) -> bool:
    """Whether more text could have made the value whole."""
    if not isinstance(error, json.JSONDecodeError):
        return False
    return error.msg.startswith("Unterminated") or bool(_CUT_TOKEN.match(error.doc, error.pos))
