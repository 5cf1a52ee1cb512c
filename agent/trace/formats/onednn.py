"""Reads the lines that oneDNN prints with DNNL_VERBOSE set, amid any other output."""

from __future__ import annotations

import re
from typing import Iterator

from ..events import Args, Span

_MAX_LINE_BYTES = 64 * 1024
_PREFIX = re.compile(rb"(?:mkl|one|)dnnl?_verbose,")
# Before oneDNN 1.0 a line has no engine. A time stamp is optional, and newer ones say `primitive`.
_LINE = re.compile(
    _PREFIX.pattern + rb"(?:[\d.]+,)?(?:primitive,)?(?P<phase>exec|create)(?::\w+)?,(?:[cg]pu,)?"
    rb"(?P<primitive>\w+),(?P<impl>[^,]*),.*,(?P<problem>[^,]*),"
    rb"(?P<ms>\d{1,12}(?:\.\d*)?(?:e-\d+|e\+0?\d)?)\s*$"
)


def looks_like_json(head: bytes) -> bool:
    """A log may well start with a bracket: MXNet's own messages start `[12:00:00]`."""
    return re.match(rb'[\s\0]*(?:\{\s*(?:["}]|\Z)|\[\s*(?:[\[\]{"]|\Z))', head) is not None


def primitive_spans(chunks: Iterator[bytes]) -> Iterator[list[Span]]:
    """A span for each line. A log has no time line, so each starts at 0."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        rest = rest[-_MAX_LINE_BYTES:]
        yield _parse(lines)
    yield _parse([rest])


def _parse(lines: list[bytes]) -> list[Span]:
    spans = []
    for line in lines:
        prefix = _PREFIX.search(line)
        match = prefix and _LINE.match(line, prefix.start(), prefix.start() + _MAX_LINE_BYTES)
        if match:
            phase, name, impl, problem, time = (g.decode(errors="replace") for g in match.groups())
            args = Args(phase=phase, impl=impl, problem=problem)
            spans.append(Span(name, 0.0, float(time) * 1000, "mkldnn", args=args))
    return spans
