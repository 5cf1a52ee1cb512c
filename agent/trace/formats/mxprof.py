"""The fast parser, for the layout that mxprof writes: one event a line."""

from __future__ import annotations

import collections
import re
from typing import Callable, Iterator, List, TypeVar

import msgspec

from ..events import MALFORMED, Event, RawEvent, describe_problem, typed_event
from ..source import Source
from . import torn_tail
from .json_text import decode_value
from .parser import MAX_EVENT_BYTES, MAX_NESTING, Parser

T = TypeVar("T")

HEAD_BYTES = 128 * 1024
# A full file's tail takes up to 4 MB.
_TAIL_BYTES = 5_000_000

_OPENING = re.compile(rb'\{.*"otherData":\{.*"traceEvents":\[\r?\n(?:\{.*\},?\r?\n|\]\}|.*\Z)')
_CLOSING = re.compile(rb"\s*\]\s*\}[\s\0]*")
_TAIL_EVENT = re.compile(rb'"ph": ?"M"|"unfinished": ?true')
_EVENTS = msgspec.json.Decoder(List[Event])
_OBJECTS = msgspec.json.Decoder(List[RawEvent])
# Far cheaper than measuring the depth: only a line with this many brackets can be too deep.
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{\n"))
_MANY_BRACKETS = b"[" * (MAX_NESTING + 1)
_BRACKETS_ALIKE = bytes.maketrans(b"{", b"[")


def is_line_layout(head: bytes) -> bool:
    return _OPENING.match(head) is not None


def _decode_valid_objects(text: bytes) -> list[RawEvent]:
    _EVENTS.decode(text)
    return _OBJECTS.decode(text)


def _problem_of(event: RawEvent | None) -> str:
    """Where a torn write meets older text, the line may be valid JSON and still no event."""
    if event is None:
        return "broken JSON"
    try:
        typed_event(event)
    except MALFORMED as error:
        return describe_problem(error)
    return ""


class _Blocks(Iterator[bytes]):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._length = blocks, 0
        self._ahead: collections.deque[bytes] = collections.deque()

    def __next__(self) -> bytes:
        if not self._ahead:
            return next(self._blocks)
        self._length -= len(self._ahead[0])
        return self._ahead.popleft()

    def rest(self) -> bytes | None:
        """All that is still to come, unless that is more than a tail. It is not used up."""
        while self._length <= _TAIL_BYTES:
            if (block := next(self._blocks, None)) is None:
                return b"".join(self._ahead)
            self._ahead.append(block)
            self._length += len(block)
        return None


class LineParser(Parser):
    """`is_sound` judges an event that may be spliced from two."""

    def __init__(
        self,
        source: Source,
        chunks: Iterator[bytes],
        salvage: bool,
        is_sound: Callable[[RawEvent], bool],
    ) -> None:
        super().__init__(source, chunks, salvage)
        self._is_sound = is_sound

    _cursor = ""  # only a writer's own text has one, which ends with "d" while it writes
    _closed = False
    _first_break: tuple[int, str] | None = None
    _body_resumed = False

    def objects(self) -> Iterator[list[RawEvent]]:
        return self._parse(_decode_valid_objects, list)

    def events(self, convert: Callable[[list[RawEvent]], list[Event]]) -> Iterator[list[Event]]:
        """Typed events in batches. `convert` types those that the fast decoder refuses."""
        return self._parse(_EVENTS.decode, convert)

    def _parse(
        self,
        decode: Callable[[bytes], list[T]],
        convert: Callable[[list[RawEvent]], list[T]],
    ) -> Iterator[list[T]]:
        line_number = 1
        blocks, may_be_full = _Blocks(self._blocks()), True
        for block in blocks:
            if line_number == 1:
                opening, _, block = block.partition(b"\n")
                self._read_opening(opening)
                line_number = 2
            brackets = block.translate(_BRACKETS_ALIKE, _NOT_BRACKETS)
            if _MANY_BRACKETS in brackets:
                self._check_nesting_of_lines(block)
            is_near_end = may_be_full and self.source.bytes_left <= _TAIL_BYTES
            starts_tail = is_near_end and b'"truncated":true' in block
            events = None if starts_tail else self._decode_whole(block, decode)
            if events is None and is_near_end and (rest := blocks.rest()) is not None:
                may_be_full = False
                if (mended := self._mend_full_tail(block + rest, decode)) is not None:
                    self.torn = True
                    yield convert(mended)
                    return
            if events is None and starts_tail:
                events = self._decode_whole(block, decode)
            if events is None:
                events = convert(self._decode_each_line(block, line_number))
            yield events
            line_number += brackets.count(b"\n")
        self.torn = not self._closed or bool(self._first_break) or self.source.cut_short

    def _mend_full_tail(
        self, text: bytes, decode: Callable[[bytes], list[T]]
    ) -> list[RawEvent] | None:
        """`text` runs to the file's end. None unless it has a full file's tail, which is torn."""
        if self._first_break or self._closed or not torn_tail.is_of_full_file(text):
            return None
        self._check_nesting_of_lines(text)
        is_whole, self._closed = (
            self._decode_whole(text, decode) is not None and self._closed,
            False,
        )
        is_suspect = self._cursor.endswith(" d") or (
            self._cursor and self.source.is_being_written()
        )
        if is_whole and not is_suspect:
            return None
        lines, events, tears = [], [], []
        is_checked = is_suspect and torn_tail.has_checks(text)
        for line in text.split(b"\n"):
            event = self._decode_line(line)
            if event is not None and is_checked and not torn_tail.passes_check(line, event):
                event = None
            if event is not None and not _problem_of(event) and self._is_sound(event):
                lines.append(line)
                events.append(event)
            elif line.strip(b" \t\r\0"):
                tears.append((len(events), bool(_CLOSING.fullmatch(line))))
        broken = [place for place, closes in tears if not closes or place < len(events)]
        is_closed = any(closes for _, closes in tears)
        tear = broken[0] if broken else None if is_closed else len(events)
        if tear is None and is_suspect:
            tear = torn_tail.find_splice(lines, events)
        if tear is None or len(broken) > 2 or not torn_tail.is_tear(events[:tear], events[tear:]):
            return None
        self.damaged_lines += sum(not closes for _, closes in tears)
        return torn_tail.mend(events[:tear], events[tear:])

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
        self._set_header(other_data := opening.get("otherData"))
        cursor = other_data.get("cursor") if isinstance(other_data, dict) else None
        self._cursor = cursor if isinstance(cursor, str) else ""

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

    def _decode_each_line(self, block: bytes, first_number: int) -> list[RawEvent]:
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

    def _decode_line(self, line: bytes) -> RawEvent | None:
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
