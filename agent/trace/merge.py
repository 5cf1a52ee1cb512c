"""Writes several traces, or one torn trace, out as one valid trace.

Each file is read twice, as a stream: first for its processes and its clock, then to copy it.
A window takes a third pass between them, to find the phases.
"""

from __future__ import annotations

import collections
import itertools
import json
import os
from typing import Any, Callable, Iterator, List, Sequence

import msgspec

from .. import __version__
from .clocks import Alignment, Anchors, Clock, align
from .events import FORMAT_VERSION, SHARED_ROLE, RawEvent
from .reader import Trace, open_parser
from .source import Source, TraceError

Batches = Iterator[List[RawEvent]]

# Past every real pid and extra track, and it leaves the real pid readable in the last digits.
PID_STRIDE = 10_000_000
_MAX_PID = 2**31 - 1
_MAX_OPEN_FLOWS = 100_000
# The processes that found no room share one pid, whichever file they are from.
_SHARED: tuple[object, ...] = ()


class Input:
    """One file, surveyed."""

    def __init__(self, path: str, advance: Callable[[int], None] | None) -> None:
        if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
            raise TraceError(path, "merge reads its input twice; save this stream to a file first")
        self.trace = Trace(path, advance, salvage=True)
        self.anchors = Anchors()
        for batch in self.trace.batches():
            self.anchors.add(batch.spans)
        self.alignment = Alignment(0.0, "")
        self.new_pids: dict[int, int] = {}
        self.recording_offset = 0
        self._advance = advance

    def raw_events(self) -> Batches:
        source = Source(self.trace.path, self._advance)
        for events in open_parser(source, source.chunks(), salvage=True).objects():
            yield [event for event in events if not _is_checksum(event)]

    def translated_events(self) -> Batches:
        """A built-in trace in mxprof's form, in which it can stand beside others."""
        info = msgspec.to_builtins(self.trace.processes[0].info)
        name = os.path.basename(self.trace.path)
        yield [
            {"ph": "M", "name": "mxprof_info", "pid": 0, "tid": 0, "args": info},
            {"ph": "M", "name": "process_name", "pid": 0, "tid": 0, "args": {"name": name}},
            # MXNet writes no file for a program that is killed.
            {"ph": "M", "name": "mxprof_process", "pid": 0, "tid": 0, "args": {"ended": "exit"}},
        ]
        for spans, counters in Trace(self.trace.path, self._advance, salvage=True).batches():
            yield msgspec.to_builtins([*spans, *counters])


class Merge:
    def __init__(
        self, paths: Sequence[str], method: str, advance: Callable[[int], None] | None = None
    ) -> None:
        self.inputs = [Input(path, advance) for path in paths]
        self.event_count = 0
        self._flow_ids = itertools.count(1)
        clocks = [Clock(part.trace.header, part.anchors) for part in self.inputs]
        self._origin, alignments = align(clocks, method)
        for part, alignment in zip(self.inputs, alignments):
            part.alignment = alignment
        self._assign_pids()

    def _assign_pids(self) -> None:
        """A process that wrote several files stays one process. Others never share a pid."""
        assigned: dict[tuple[object, ...], int] = {}
        pids = _Pids({pid for part in self.inputs for pid in part.trace.processes})
        if any(own.is_shared for part in self.inputs for own in part.trace.processes.values()):
            assigned[_SHARED] = pids.take(0)
        count = 0
        for part in self.inputs:
            header = part.trace.header
            for pid, process in part.trace.processes.items():
                own = (header.host, process.info.host, header.run or id(part), pid)
                identity = _SHARED if process.is_shared else own
                if identity not in assigned:
                    assigned[identity] = pids.take(pid)
                if assigned[identity] != pid:
                    part.new_pids[pid] = assigned[identity]
            part.recording_offset = count
            count += 1 + max(
                (n for p in part.trace.processes.values() for n in p.recordings), default=0
            )

    def as_trace(self, cut: Callable[[Batches], Batches]) -> Trace:
        """The merged events, to be read without writing them to a file."""
        paths = [part.trace.path for part in self.inputs]
        name = " + ".join(paths if len(paths) <= 3 else [paths[0], f"{len(paths) - 1:,} more"])
        return _StreamedTrace(name, self.text(cut))

    def text(self, cut: Callable[[Batches], Batches] | None = None) -> Iterator[bytes]:
        """`cut` chooses among the events, which it gets in mxprof's form."""
        self.event_count = 0
        is_repair = len(self.inputs) == 1 and not (cut and self.inputs[0].trace.is_builtin)
        batches = self.inputs[0].raw_events() if is_repair else self._joined_events()
        header = json.dumps(self._other_data(), separators=(",", ":")).encode()
        yield b'{"displayTimeUnit":"ms",'
        # With a header, a built-in trace that was only repaired would pass for one of mxprof's.
        if not (is_repair and self.inputs[0].trace.is_builtin):
            yield b'"otherData":%b,' % header
        yield b'"traceEvents":['
        separator = b"\n"
        for events in cut(batches) if cut else batches:
            lines = [line for line in map(_encode, events) if line]
            if lines:
                yield separator + b",\n".join(lines)
                separator = b",\n"
                self.event_count += len(lines)
        yield b"\n]}\n"

    def _other_data(self) -> dict[str, Any]:
        other_data: dict[str, Any] = msgspec.structs.asdict(self.inputs[0].trace.header)
        other_data.update(format="mxprof", format_version=FORMAT_VERSION)
        other_data.update(origin_unix_ns=self._origin, mxprof_version=__version__)
        other_data["merged"] = [
            {
                "file": os.path.basename(part.trace.path),
                "host": part.trace.header.host,
                "shift_us": part.alignment.shift_us,
                "aligned": part.alignment.how,
                "torn": part.trace.torn,
            }
            for part in self.inputs
        ]
        return other_data

    def _joined_events(self) -> Batches:
        several_hosts = len({part.trace.header.host for part in self.inputs}) > 1
        unused_frame_ids = itertools.count(1)
        for part in self.inputs:
            open_flows: dict[str, int] = {}
            frame_ids: dict[tuple[int, int], int] = collections.defaultdict(
                unused_frame_ids.__next__
            )
            for events in part.translated_events() if part.trace.is_builtin else part.raw_events():
                for event in events:
                    _move(event, part)
                    if event.get("ph") in ("s", "f"):
                        event["id"] = self._new_flow_id(open_flows, repr(event.get("id")))
                    elif event.get("ph") == "M" and isinstance(event.get("args"), dict):
                        _move_metadata(event.get("name"), event["args"], part, several_hosts)
                    _renumber_frames(event, frame_ids)
                yield events

    def _new_flow_id(self, open_flows: dict[str, int], old_id: str) -> int:
        """An arrow has two ends, so an id is forgotten when it is met again."""
        if old_id in open_flows:
            return open_flows.pop(old_id)
        forget_stale_flows(open_flows)
        new_id = open_flows[old_id] = next(self._flow_ids)
        return new_id


def _is_checksum(event: RawEvent) -> bool:
    """It is of text that is about to change."""
    return event.get("name") == "mxprof_checksum" and event.get("ph") == "M"


def _renumber_frames(event: RawEvent, new_ids: dict[tuple[int, int], int]) -> None:
    """Files use the same ids, even those of one process. A viewer finds a stack by its id alone."""
    for record, key in frame_references(event):
        record[key] = new_ids[event["pid"], record[key]]
        if is_stack_text(event):
            event["name"] = f"stack {record[key]}:"


def is_stack_text(event: RawEvent) -> bool:
    """A user's marker may be in a domain called `stack` too."""
    return event.get("ph") == "i" and event.get("cat") == "stack" and bool(frame_references(event))


def frame_references(event: RawEvent) -> list[tuple[dict[str, Any], str]]:
    """Each place in the event that holds the id of a frame, as a record and its key."""
    args = event.get("args")
    if not isinstance(args, dict) or type(event.get("pid")) is not int:
        return []
    name = event.get("name") if event.get("ph") == "M" else None
    if name == "mxprof_frame":
        places = [(args, "id"), (args, "parent")]
    elif name == "mxprof_process":
        peaks = args.get("memory", {}).values()
        places = [(owner, "stack") for peak in peaks for owner in peak.get("stacks_at_peak", ())]
    else:
        places = [(args, "stack")]
    return [(record, key) for record, key in places if type(record.get(key)) is int]


class _StreamedTrace(Trace):
    def __init__(self, name: str, chunks: Iterator[bytes]) -> None:
        super().__init__(name, salvage=True)
        self._chunks = chunks


def forget_stale_flows(open_flows: dict[str, Any]) -> None:
    """Arrows whose other end never comes must not fill the memory."""
    if len(open_flows) >= _MAX_OPEN_FLOWS:
        for stale in list(itertools.islice(open_flows, _MAX_OPEN_FLOWS // 2)):
            del open_flows[stale]


class _Pids:
    """Hands out each pid once. No search starts over, since thousands of files may have one pid."""

    def __init__(self, real: set[int]) -> None:
        self._taken = real
        self._spare = itertools.count(PID_STRIDE)
        self._stand_ins: dict[int, Iterator[int]] = {}

    def take(self, wanted: int) -> int:
        if wanted not in self._stand_ins:
            self._stand_ins[wanted] = iter(range(wanted + PID_STRIDE, _MAX_PID, PID_STRIDE))
            return wanted
        candidates = itertools.chain(self._stand_ins[wanted], self._spare)
        pid = next(candidate for candidate in candidates if candidate not in self._taken)
        self._taken.add(pid)
        return pid


def _shift(record: object, key: str, part: Input) -> None:
    if isinstance(record, dict) and type(record.get(key)) in (int, float):
        time = record[key]
        if abs(time) < 1e18:
            record[key] = round(time + part.alignment.shift_us, 3)


def _move(event: RawEvent, part: Input) -> None:
    _shift(event, "ts", part)
    pid = event.get("pid")
    if isinstance(pid, int) and pid in part.new_pids:
        event["pid"] = part.new_pids[pid]
        if event.get("tid") == pid:  # Viewers know the main thread by this.
            event["tid"] = event["pid"]
        args = event.get("args")
        if event.get("cat") == "step" and isinstance(args, dict) and args.get("thread") == pid:
            args["thread"] = event["pid"]


def _move_metadata(name: object, args: dict[str, Any], part: Input, several_hosts: bool) -> None:
    host = part.trace.header.host
    if name == "process_name" and several_hosts and host and args.get("name") != SHARED_ROLE:
        args["name"] = f"{args.get('name')} on {host}"
    elif name == "mxprof_info" and isinstance(args.get("parent_pid"), int):
        args["parent_pid"] = part.new_pids.get(args["parent_pid"], args["parent_pid"])
    elif name == "mxprof_sample":
        _shift(args, "from", part)
    elif name in ("mxprof_held", "mxprof_out_of_memory"):
        _shift(args, "at", part)
    elif name == "mxprof_child":
        _shift(args, "at", part)
        args["child"] = part.new_pids.get(args["child"], args["child"])
    elif name in ("mxprof_paused", "mxprof_interval", "mxprof_excerpt"):
        for key in ("from", "until", "at"):
            _shift(args, key, part)
    elif name == "mxprof_process":
        args["stay"] = args.get("stay", 0) + part.recording_offset
        _shift(args, "last_ts", part)
        _shift(args, "truncated_ts", part)
        for memory in args.get("memory", {}).values():
            _shift(memory, "peak_ts", part)


def _encode(event: RawEvent) -> bytes:
    try:
        return msgspec.json.encode(event)
    except (UnicodeError, OverflowError):
        pass  # A lone surrogate, which the standard encoder escapes.
    # A number too large for a float would come out as `Infinity`, which is not JSON.
    finite = json.loads(json.dumps(event), parse_constant=lambda name: None)
    return json.dumps(finite, separators=(",", ":")).encode()
