"""A second look at a file that is compared."""

from __future__ import annotations

import contextlib
import os

from ..errors import UserError
from ..gate.baseline import is_baseline
from ..trace import Trace


def can_be_read_again(path: str) -> bool:
    """A pipe can be read once, and a descriptor's name means nothing to a later command."""
    return os.path.isfile(path) and not path.startswith(("/dev/fd/", "/dev/stdin"))


def _start(path: str) -> bytes:
    with contextlib.suppress(UserError):
        return Trace(path).head() if can_be_read_again(path) else b""
    return b""


def is_baseline_file(path: str) -> bool:
    return is_baseline(_start(path))


def is_recording(path: str) -> bool:
    return b'"traceEvents"' in _start(path) or is_baseline_file(path)


def is_trace_file(path: str) -> bool:
    """Of a file that the gate has read."""
    return can_be_read_again(path) and not is_baseline_file(path)


def folder_of(path: str) -> str:
    """Where a trace's run started. Its source lines are relative to that."""
    if not is_trace_file(path):
        return "."
    trace = Trace(path)
    next(trace.batches(), None)
    return trace.header.folder or "."
