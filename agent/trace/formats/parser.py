"""What the parsers of the two layouts share: limits, and the record of what they found."""

from __future__ import annotations

from typing import Iterator

import msgspec

from ..events import FORMAT_VERSION, Header, RawEvent
from ..source import Source, TraceError

MAX_EVENT_BYTES = 8 * 1024 * 1024
MAX_NESTING = 64
NAME_THE_TRACE = "name the file that the profiler wrote, profile.json by default"


class Parser:
    """Parses one arrangement of a trace's JSON. With `salvage`, damage is no error."""

    def __init__(self, source: Source, chunks: Iterator[bytes], salvage: bool) -> None:
        self.source = source
        self.header = Header()
        self.torn = False
        self.damaged_lines = 0
        self._chunks = chunks
        self._salvage = salvage

    def objects(self) -> Iterator[list[RawEvent]]:
        """The events in batches, as plain JSON objects."""
        raise NotImplementedError

    def _set_header(self, other_data: object) -> None:
        if not isinstance(other_data, dict) or other_data.get("format") != "mxprof":
            return
        version = other_data.get("format_version")
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise self.source.error(
                f"the trace has format version {version}, and this mxprof reads up to version "
                f"{FORMAT_VERSION}; upgrade with `pip install --upgrade mxprof`"
            )
        try:
            self.header = msgspec.convert(other_data, Header)
        except msgspec.ValidationError as error:
            raise malformed(self.source, "otherData", error) from None
        if abs(self.header.origin_unix_ns or 0) > 1e20:
            raise malformed(self.source, "otherData", "origin_unix_ns is out of range")

    def _check_nesting(self, value: object) -> None:
        level = [value]
        for _ in range(MAX_NESTING + 1):
            containers = [item for item in level if isinstance(item, (dict, list))]
            if not containers:
                return
            level = [
                child
                for item in containers
                for child in (item.values() if isinstance(item, dict) else item)
            ]
        raise self._too_deep()

    def _too_deep(self) -> TraceError:
        return self.source.error(
            f"a value is nested more than {MAX_NESTING} levels deep, which is the limit; "
            "no profiler writes that, so check that this is the right file"
        )

    def _too_large(self) -> TraceError:
        return self.source.error(
            f"an event is larger than {MAX_EVENT_BYTES >> 20} MB, which is the limit; "
            "no profiler writes that, so check that this is the right file"
        )

    def _damaged(self, line: int, problem: str = "broken JSON") -> TraceError:
        return self.source.error(
            f"line {line} is not a valid event ({problem}), and more follows it; "
            f"`mxprof merge {self.source.path} -o repaired.json` keeps what can be read"
        )


def malformed(source: Source, what: str, problem: object) -> TraceError:
    return source.error(
        f"{what} does not follow the trace format ({problem}); "
        "use the file as the profiler wrote it"
    )
