"""What is good in the tail of a full file, whose writer was killed in mid-write.

Such a tail has the start of the new text and the rest of the old. Each has most of the run's
history, so both are read, and whatever the two have in common counts once.
"""

from __future__ import annotations

import itertools
import re
import struct
from typing import Any, Iterable, Iterator, Sequence

from ..events import RawEvent

_PROCESS, _CHECKSUM = "mxprof_process", "mxprof_checksum"
_SIGNS = re.compile(rb'"truncated_ts":|"mxprof_(?:interval|checksum)"')
_CHECK = re.compile(rb',"check":(\d{1,5}) *\},?$', re.MULTILINE)
# These belong to the excerpts, whose spans a later write may have added to the totals.
_OF_EXCERPTS = ("mxprof_excerpt", "mxprof_held")
# In the order in which a sum loses them.
_KEYS_LOST = (("stack",), ("layer", "signature"), ("src",), ("name",))
_WORD, _FACTOR, _HASH_BITS = 2**64 - 1, 0x9E3779B97F4A7C15, 50


def is_of_full_file(text: bytes) -> bool:
    return _SIGNS.search(text) is not None


def has_checks(text: bytes) -> bool:
    return _CHECK.search(text) is not None


def passes_check(line: bytes, event: RawEvent) -> bool:
    """A tear may join two lines into a valid one. Sums and intervals end in a check for that."""
    if found := _CHECK.search(line):
        return _hash(line[: found.start()]) & 0xFFFF == int(found[1])
    return not (_is_sum(event) or event.get("name") == "mxprof_interval")


def find_splice(lines: Sequence[bytes], events: Sequence[RawEvent]) -> int | None:
    """For a tear that broke no line. Returns a place at or before it, or None."""
    starts = [place for place, event in enumerate(events) if event.get("name") == _PROCESS]
    seen = set()
    for start, end in zip(starts, [*starts[1:], len(events)]):
        if _recording(events[start]) in seen:
            return start
        seen.add(_recording(events[start]))
        end -= events[end - 1].get("name") == "mxprof_end"
        place = next((n for n in range(start, end) if events[n].get("name") == _CHECKSUM), None)
        if place is None and _args(events[start]).get("truncated"):
            return start + 1
        if place is not None:
            if _checksum(lines[start:place]) != _args(events[place]).get("ledger"):
                return start + 1
            if _checksum(lines[place + 1 : end]) != _args(events[place]).get("excerpts"):
                return place + 1
    return None


def is_tear(before: Sequence[RawEvent], after: Iterable[RawEvent]) -> bool:
    """Or else the damage lies in the body, which goes on after it."""
    if any(event.get("name") == _PROCESS and _args(event).get("truncated") for event in before):
        return True
    ledger = itertools.takewhile(lambda event: event.get("name") != _CHECKSUM, after)
    return all(event["ph"] == "M" or _args(event).get("unfinished") for event in ledger)


def mend(before: list[RawEvent], after: Iterable[RawEvent]) -> list[RawEvent]:
    """The events before the tear, and those after it that they lack."""
    kept, sums = list(_with_excerpts_ended(before)), _Sums()
    recordings = {_recording(event) for event in before if event.get("name") == _PROCESS}
    finished = set()
    for event in before:
        sums.add(event)
        if event.get("name") == _PROCESS:
            finished.discard(event.get("pid"))
        elif event.get("name") == _CHECKSUM:
            finished.add(event.get("pid"))
    is_intact = False
    for event in after:
        if event.get("name") == _PROCESS:
            is_intact = _recording(event) not in recordings
            recordings.add(_recording(event))
        elif not is_intact and (event.get("pid") in finished or not _is_of_history(event)):
            continue
        if is_intact or (event["name"] != _PROCESS and sums.add(event)):
            kept.append(event)
    return kept


def _with_excerpts_ended(events: list[RawEvent]) -> Iterator[RawEvent]:
    """Those of the part that the tear is in hold no more than the spans before it."""
    names = (event.get("name") for event in events)
    part = max((place for place, name in enumerate(names) if name == _PROCESS), default=0)
    spans = (event for event in events[part:] if event["ph"] == "X")
    ends = (span["ts"] + span["dur"] for span in spans if not _args(span).get("unfinished"))
    end = max(ends, default=0.0)
    for place, event in enumerate(events):
        if place < part or event.get("name") != "mxprof_excerpt":
            yield event
        elif event["args"]["from"] < end:
            yield {**event, "args": {**event["args"], "until": min(event["args"]["until"], end)}}


def _is_of_history(event: RawEvent) -> bool:
    is_timed_sample = event.get("name") == "mxprof_sample" and "from" in _args(event)
    return event["ph"] == "M" and event["name"] not in _OF_EXCERPTS and not is_timed_sample


def _is_sum(event: RawEvent) -> bool:
    return event.get("name") in ("mxprof_totals", "mxprof_sample") and "from" not in _args(event)


class _Sums:
    """A sum only grows, or moves to one with fewer keys. So a new one has no less than its old."""

    def __init__(self) -> None:
        self._largest: dict[str, float] = {}

    def add(self, event: RawEvent) -> bool:
        """False if a sum that came before may have this one in it."""
        if not _is_sum(event):
            return True
        keys = dict(_args(event))
        amount = keys.pop("count" if "count" in keys else "us")
        keys = {"name": "(others)", **keys, "total_us": None, "pid": event.get("pid")}
        texts = [repr(sorted(keys.items()))]
        for lost in _KEYS_LOST:
            keys = {key: value for key, value in keys.items() if key not in lost}
            texts.append(repr(sorted({"name": "(others)", **keys}.items())))
        is_new = all(self._largest.get(text, -1) < amount for text in texts)
        self._largest[texts[0]] = max(self._largest.get(texts[0], -1), amount)
        return is_new


def _args(event: RawEvent) -> dict[str, Any]:
    args = event.get("args")
    return args if isinstance(args, dict) else {}


def _recording(event: RawEvent) -> tuple[object, object]:
    return event.get("pid"), _args(event).get("stay")


def _checksum(lines: Iterable[bytes]) -> int:
    return _hash(b"".join(line + b"\n" for line in lines)) >> (64 - _HASH_BITS)


def _hash(text: bytes) -> int:
    """As native/base/hash.h has it."""
    whole = len(text) // 8
    value = _mix(_mix(1) ^ len(text))
    for word in struct.unpack_from(f"<{whole}Q", text):
        value = _mix(value ^ word)
    return _mix(value ^ int.from_bytes(text[8 * whole :], "big"))


def _mix(word: int) -> int:
    word = (word ^ word >> 31) * _FACTOR & _WORD
    return word ^ word >> 29
