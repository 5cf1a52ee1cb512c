"""The fast parser, for the layout that mxprof writes: one event a line."""

from __future__ import annotations

import re
from typing import Any, Callable, Dict, Iterator, List, TypeVar

import msgspec

from ..events import MALFORMED, Event, describe_problem, typed_event
from .json_text import decode_value
from .parser import MAX_EVENT_BYTES, MAX_NESTING, Parser

T = TypeVar("T")

HEAD_BYTES = 128 * 1024

_OPENING = re.compile(rb'\{.*"otherData":\{.*"traceEvents":\[\r?\n(?:\{.*\},?\r?\n|\]\}|.*\Z)')
_CLOSING = re.compile(rb"\s*\]\s*\}[\s\0]*")
_TAIL_EVENT = re.compile(rb'"ph": ?"M"|"unfinished": ?true')
_EVENTS = msgspec.json.Decoder(List[Event])
_OBJECTS = msgspec.json.Decoder(List[Dict[str, Any]])
# Far cheaper than measuring the depth: only a line with this many brackets can be too deep.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{\n"))
_MANY_BRACKETS = b"[" * (MAX_NESTING + 1)
_BRACKETS_ALIKE = bytes.maketrans(b"{", b"[")


def is_line_layout(head: bytes) -> bool:
    return _OPENING.match(head) is not None


def _decode_valid_objects(text: bytes) -> list[dict[str, Any]]:
    _EVENTS.decode(text)
    return _OBJECTS.decode(text)


def _problem_of(event: dict[str, Any] | None) -> str:
    """Where a torn write meets older text, the line may be valid JSON and still no event."""
    if event is None:
        return "broken JSON"
    try:
        typed_event(event)
    except MALFORMED as error:
        return describe_problem(error)
    return ""


class LineParser(Parser):
    _closed = False
    _first_break: tuple[int, str] | None = None
    _body_resumed = False

    def objects(self) -> Iterator[list[dict[str, Any]]]:
        return self._parse(_decode_valid_objects, list)

    def events(
        self, convert: Callable[[list[dict[str, Any]]], list[Event]]
    ) -> Iterator[list[Event]]:
        """Typed events in batches. `convert` types those that the fast decoder refuses."""
        return self._parse(_EVENTS.decode, convert)

    def _parse(
        self,
        decode: Callable[[bytes], list[T]],
        convert: Callable[[list[dict[str, Any]]], list[T]],
    ) -> Iterator[list[T]]:
        line_number = 1
        for block in self._blocks():
            if line_number == 1:
                opening, _, block = block.partition(b"\n")
                self._read_opening(opening)
                line_number = 2
            brackets = block.translate(_BRACKETS_ALIKE, _NOT_BRACKETS)
            if _MANY_BRACKETS in brackets:
                self._check_nesting_of_lines(block)
            events = self._decode_whole(block, decode)
            if events is None:
                events = convert(self._decode_each_line(block, line_number))
            yield events
            line_number += brackets.count(b"\n")
        self.torn = not self._closed or bool(self._first_break) or self.source.cut_short

    def _blocks(self) -> Iterator[bytes]:
        """Runs of whole lines, and then whatever follows the last newline."""
        rest = b""
        for chunk in self._chunks:
            first_end = chunk.find(b"\n")
            if len(rest) + (len(chunk) if first_end < 0 else first_end) > MAX_EVENT_BYTES:
                if (rest + chunk).strip(b" \0") not in (b"", b"]}"):
                    raise self._too_large()
                rest = rest.strip(b" \0")
            whole = chunk.rfind(b"\n") + 1
            if whole:
                yield rest + memoryview(chunk)[:whole]
                rest = b""
            rest += chunk[whole:]
        yield rest

    def _read_opening(self, line: bytes) -> None:
        opening = self._decode_line(line + b"]}")
        if opening is None:
            raise self.source.error("the first line is damaged; record the trace again")
        self._set_header(opening.get("otherData"))

    def _check_nesting_of_lines(self, block: bytes) -> None:
        for line in block.split(b"\n"):
            if line.count(b"[") + line.count(b"{") > MAX_NESTING:
                self._decode_line(line)

    def _decode_whole(self, block: bytes, decode: Callable[[bytes], list[T]]) -> list[T] | None:
        if self._first_break or self._closed:
            return None
        events: bytes | memoryview
        if block.endswith(b"},\n"):  # Nearly every block, so spare it the copies.
            events, closes = memoryview(block)[:-2], False
        else:
            text = block.rstrip()
            closes = text.rpartition(b"\n")[2] == b"]}"
            events = (text[:-3] if closes else text).rstrip(b",\r")
        try:
            decoded = decode(b"".join((b"[", events, b"]")))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        self._closed = closes
        return decoded

    def _decode_each_line(self, block: bytes, first_number: int) -> list[dict[str, Any]]:
        events = []
        for number, line in enumerate(block.split(b"\n"), first_number):
            if not line.strip(b" \t\r\0"):
                continue
            if _CLOSING.fullmatch(line):
                self._closed = True
                continue
            event = self._decode_line(line)
            problem = _problem_of(event)
            if event is None or problem:
                self._first_break = self._first_break or (number, problem)
                self.damaged_lines += 1
            elif not (self._first_break or self._closed):
                events.append(event)
            elif _TAIL_EVENT.search(line) and not self._body_resumed:
                # A write that was cut short leaves part of the older tail behind it.
                self._first_break = self._first_break or (number, "it is past the end")
            elif self._salvage:
                self._body_resumed = True
                events.append(event)
            elif not self.source.is_being_written():
                raise self._damaged(*self._first_break or (number, "it is past the end"))
        return events

    def _decode_line(self, line: bytes) -> dict[str, Any] | None:
        text = line.lstrip().rstrip(b", \t\r\0").decode(errors="surrogateescape")
        try:
            value, end = decode_value(text)
        except RecursionError:
            raise self._too_deep() from None
        except ValueError:
            return None
        if line.count(b"[") + line.count(b"{") > MAX_NESTING:
            self._check_nesting(value)
        return value if isinstance(value, dict) and end == len(text) else None
