"""Streams a trace as typed batches, and gathers its metadata on the way."""

from __future__ import annotations

import os
import sys
from typing import Callable, Iterator

import msgspec

from .events import (
    MALFORMED,
    STATES,
    UNKNOWN_END,
    Batch,
    ChildDeath,
    Counter,
    Event,
    Excerpt,
    Frame,
    Header,
    HeldStep,
    Info,
    Interval,
    LayerType,
    Metadata,
    OutOfMemory,
    Pause,
    Process,
    RawEvent,
    Recording,
    Sample,
    Signature,
    SourceLine,
    Span,
    SpanSum,
    describe_problem,
    typed_event,
)
from .formats.builtin import BuiltinEvents
from .formats.chrome import DocumentParser
from .formats.mxprof import HEAD_BYTES, LineParser, is_line_layout
from .formats.parser import NAME_THE_TRACE, Parser, malformed
from .kinds import MXNET_CATEGORIES
from .source import Source, TraceError, peek

# Over 30,000 years in microseconds, and an exabyte: no sum of such numbers overflows.
MAX_NUMBER = 1e18
MAX_UNFINISHED = 10_000
# Of one process. That is three times what capture writes for one recording.
MAX_FRAMES = 250_000
MAX_SIGNATURES = 50_000
_ROUNDING_US = 1.0


def open_parser(source: Source, chunks: Iterator[bytes], salvage: bool = False) -> Parser:
    """The parser that suits the file's first bytes."""
    head, chunks = peek(chunks, HEAD_BYTES)
    if is_line_layout(head):
        return LineParser(source, chunks, salvage, _is_sound)
    start = head.lstrip(b" \t\r\n\0")
    if start.startswith((b"{", b"[")):
        return DocumentParser(source, chunks, salvage)
    if not start:
        raise source.error(
            "the file is empty, or its compressed data is damaged; record the trace again"
            if source.cut_short
            else "the file is empty; record the trace again"
        )
    raise not_a_trace(source.path, head, "with JSON")


def not_a_trace(path: str, head: bytes, expected: str) -> TraceError:
    return TraceError(
        path,
        f"this is not a trace: it starts with {repr(head.lstrip()[:24])[1:]}, not {expected}; "
        + NAME_THE_TRACE,
    )


class Trace:
    """One pass over a trace. The attributes are complete once `batches()` is exhausted.

    `advance` is called with each number of bytes read from the file, for a progress bar.
    With `salvage`, damage in mid-file is passed over, and is no error.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        advance: Callable[[int], None] | None = None,
        salvage: bool = False,
    ) -> None:
        self.path = os.fspath(path)
        self.header = Header()
        self.processes: dict[int, Process] = {}
        self.totals: list[SpanSum] = []
        self.unfinished: list[Span] = []
        self.lines: dict[str, SourceLine] = {}
        self.signatures: dict[int, Signature] = {}
        self.event_count = 0
        self.torn = False
        self.damaged_lines = 0
        self._salvage = salvage
        self._source = Source(self.path, advance)
        self._chunks = self._source.chunks()
        self._builtin = BuiltinEvents()
        self._is_of_mxnet = False
        self._on_sample: Callable[[int, int, Sample], None] | None = None
        self._on_held: Callable[[int, HeldStep], None] | None = None

    @property
    def dropped_events(self) -> int:
        return sum(process.dropped_events for process in self.processes.values())

    @property
    def text_bytes(self) -> int:
        """What has been read, once it is unpacked."""
        return self._source.text_bytes

    @property
    def is_builtin(self) -> bool:
        """Known from the first batch on, unlike the header, which may come last."""
        return self._builtin.seen

    def head(self) -> bytes:
        """The start of the file's text, without consuming it."""
        head, self._chunks = peek(self._chunks, HEAD_BYTES)
        return head

    def chunks(self) -> Iterator[bytes]:
        """The file's text, for a caller that finds in `head()` that it is no trace."""
        return self._chunks

    def batches(
        self,
        on_sample: Callable[[int, int, Sample], None] | None = None,
        on_held: Callable[[int, HeldStep], None] | None = None,
    ) -> Iterator[Batch]:
        """`on_sample` gets each sample of the timeline, after its process's and thread's ids."""
        self._on_sample, self._on_held = on_sample, on_held
        parser = open_parser(self._source, self._chunks, self._salvage)
        if isinstance(parser, LineParser):
            stream = parser.events(self._convert)
        else:
            stream = map(self._convert, parser.objects())
        for events in stream:
            self.header = parser.header
            yield self._sort_out(events)
        self.header, self.torn = parser.header, parser.torn
        self.damaged_lines = parser.damaged_lines
        has_shared_row = any(process.is_shared for process in self.processes.values())
        for process in self.processes.values():
            _put_history_in_order(process)
            if process.intervals and not process.recordings:  # a tear has taken it
                last_ts = process.intervals[-1].until
                process.recordings[0] = Recording(truncated=True, last_ts=last_ts)
            elif has_shared_row and not process.recordings:
                process.recordings[0] = Recording(ended=UNKNOWN_END, truncated=True)
        if self.is_builtin:
            origin = self._builtin.origin_us
            known = origin is not None and 0 < origin < MAX_NUMBER
            origin_ns = int(origin or 0) * 1000 if known else None
            self.header = Header(format="builtin", origin_unix_ns=origin_ns)
            self._note(self._builtin.info())
        elif not self.header.format and not self._is_of_mxnet:
            raise self._source.error(
                "this trace has no MXNet events; name one that mxprof or MXNet's profiler wrote"
            )

    def _convert(self, objects: list[RawEvent]) -> list[Event]:
        events: list[Event] = []
        for raw in objects:
            try:
                is_builtin = self._builtin.claims(raw)
                event = self._builtin.translate(raw) if is_builtin else typed_event(raw)
            except MALFORMED as error:
                what = _describe(raw.get("name"))
                raise malformed(self._source, what, describe_problem(error)) from None
            if event is not None:
                events.append(event)
        self.event_count += len(objects) - len(events)
        return events

    def _sort_out(self, events: list[Event]) -> Batch:
        self.event_count += len(events)
        spans: list[Span] = []
        counters: list[Counter] = []
        pid = None
        limit, minus_limit = MAX_NUMBER, -MAX_NUMBER
        for event in events:
            if type(event) is Span:
                if not (
                    event.dur >= 0.0 and event.ts > minus_limit and event.ts + event.dur < limit
                ):
                    raise self._out_of_range(event.name)
                if event.pid != pid:
                    pid = self._process(event.pid).pid
                args = event.args
                if args.waited_for:
                    self._check_range(event.name, *[cause.us for cause in args.waited_for])
                if not args.unfinished:
                    spans.append(event)
                elif len(self.unfinished) < MAX_UNFINISHED:
                    self.unfinished.append(event)
            elif type(event) is Counter:
                self._check_range(event.name, event.ts, event.args.value)
                self._process(event.pid)
                counters.append(event)
            elif type(event) is Metadata:
                self._note(event)
        if not self._is_of_mxnet:
            self._is_of_mxnet = any(span.cat in MXNET_CATEGORIES for span in spans)
        return Batch(spans, counters)

    def _note(self, event: Metadata) -> None:
        try:
            if event.name == "mxprof_sample":
                self._add_sample(event)
            elif event.name == "mxprof_held" and self._on_held:
                step = msgspec.convert(event.args, HeldStep)
                sizes = (line.bytes for line in step.lines)
                self._check_range(event.name, step.at, step.peak_bytes, *sizes)
                self._on_held(self._process(event.pid).pid, step)
            elif event.name == "mxprof_frame":
                self._add_frame(self._process(event.pid), msgspec.convert(event.args, Frame))
            elif event.name == "mxprof_signature" and len(self.signatures) < MAX_SIGNATURES:
                signature = msgspec.convert(event.args, Signature)
                self.signatures[signature.id] = signature
            elif event.name == "mxprof_info":
                self._process(event.pid).info = msgspec.convert(event.args, Info)
                self._is_of_mxnet = True
            elif event.name == "mxprof_process":
                recording = msgspec.convert(event.args, Recording)
                self._check_range(event.name, recording.last_ts, recording.truncated_ts or 0.0)
                for memory in recording.memory.values():
                    sizes = (
                        owner.bytes for owner in (*memory.at_peak, *(memory.held_at_peak or ()))
                    )
                    self._check_range(event.name, memory.peak_ts, memory.peak_bytes, *sizes)
                    sizes = (owner.bytes for owner in memory.stacks_at_peak)
                    self._check_range(
                        event.name, memory.live_bytes, memory.peak_reserved_bytes, *sizes
                    )
                self._process(event.pid).recordings[recording.number] = recording
            elif event.name == "mxprof_totals":
                total = msgspec.convert({**event.args, "pid": event.pid}, SpanSum)
                self._check_range(event.name, total.count, total.total_us)
                self._process(event.pid)
                self.totals.append(total)
            elif event.name == "mxprof_interval":
                interval = msgspec.convert(event.args, Interval)
                self._check_period(event.name, interval)
                self._process(event.pid).intervals.append(interval)
            elif event.name == "mxprof_excerpt":
                excerpt = msgspec.convert(event.args, Excerpt)
                self._check_period(event.name, excerpt)
                self._process(event.pid).excerpts.append(excerpt)
            elif event.name == "mxprof_paused":
                pause = msgspec.convert(event.args, Pause)
                self._check_range(event.name, pause.start, pause.until or 0.0)
                self._process(event.pid).pauses.append(pause)
            elif event.name == "mxprof_child":
                death = msgspec.convert(event.args, ChildDeath)
                self._check_range(event.name, death.at)
                self._process(event.pid).child_deaths.setdefault(death.child, death)
            elif event.name == "mxprof_out_of_memory":
                self._add_out_of_memory(event)
            elif event.name == "mxprof_layer":
                layer = msgspec.convert(event.args, LayerType)
                self._process(event.pid).layer_types[layer.layer] = layer.type
            elif event.name == "mxprof_line":
                line = msgspec.convert(event.args, SourceLine)
                self.lines[line.src] = line
        except (msgspec.ValidationError, UnicodeError) as error:
            raise malformed(self._source, _describe(event.name), error) from None

    def _add_sample(self, event: Metadata) -> None:
        sample, process = msgspec.convert(event.args, Sample), self._process(event.pid)
        self._check_range(event.name, sample.start or 0.0, sample.us, sample.stack)
        if sample.us < 0.0:
            raise self._out_of_range(event.name)
        if sample.state not in STATES:  # a later release may know more
            return
        if sample.start is None:
            process.sample_sums.append(sample)
        elif self._on_sample:
            self._on_sample(event.pid, msgspec.convert(event.tid, int), sample)

    def _add_out_of_memory(self, event: Metadata) -> None:
        failure = msgspec.convert(event.args, OutOfMemory)
        numbers = (own for own in msgspec.structs.astuple(failure) if type(own) in (int, float))
        self._check_range(event.name, *numbers, *(owner.bytes for owner in failure.owners))
        self._process(event.pid).out_of_memory.append(failure)

    def _add_frame(self, process: Process, frame: Frame) -> None:
        if len(process.frames) >= MAX_FRAMES:
            process.has_unread_frames = True
        elif frame.id >= 0:
            frame.function, frame.path = sys.intern(frame.function), sys.intern(frame.path)
            frame.owner = sys.intern(frame.owner)
            process.frames[frame.id] = frame

    def _process(self, pid: int) -> Process:
        if pid not in self.processes:
            self.processes[pid] = Process(pid)
        return self.processes[pid]

    def _check_range(self, name: str, *numbers: float) -> None:
        for number in numbers:
            if not -MAX_NUMBER < number < MAX_NUMBER:
                raise self._out_of_range(name)

    def _check_period(self, name: str, period: Interval | Excerpt) -> None:
        self._check_range(name, *_numbers_in(period))
        loops = period.loops if isinstance(period, Interval) else ()
        if period.until < period.start or min(_numbers_in(loops), default=0) < 0:
            raise self._out_of_range(name)

    def _out_of_range(self, name: str) -> TraceError:
        return malformed(self._source, _describe(name), "a time or a size is out of range")


def _is_sound(raw: RawEvent) -> bool:
    trace = Trace("")
    trace._on_sample, trace._on_held = lambda *_: None, lambda *_: None
    try:
        trace._sort_out(trace._convert([raw]))
    except TraceError:
        return False
    return True


def _numbers_in(value: object) -> Iterator[float]:
    if isinstance(value, (int, float)):
        yield value
    elif isinstance(value, msgspec.Struct):
        yield from _numbers_in(msgspec.structs.astuple(value))
    elif isinstance(value, (tuple, dict)):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _numbers_in(part)


def _put_history_in_order(process: Process) -> None:
    intervals = sorted(process.intervals, key=lambda own: (own.start, -own.until))
    process.intervals = intervals[:1]
    for interval in intervals[1:]:
        if interval.start >= process.intervals[-1].until - _ROUNDING_US:
            process.intervals.append(interval)
    process.excerpts.sort(key=lambda own: own.start)


def _describe(name: object) -> str:
    return f"the event {str(name)[:80]!r}"
