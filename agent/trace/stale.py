"""The mark on a trace that a run is about to replace.

`mxprof run` can move such a trace aside only after its command has ended. By then the next command
may be reading it, or the container may have stopped. The mark is an empty file with the trace's
time, so it is void as soon as the trace is written.
"""

from __future__ import annotations

import contextlib
import os

from .. import variables


def mark(path: str, mtime_ns: int) -> None:
    unmark(path)
    with contextlib.suppress(OSError), open(_mark_of(path), "x") as file:
        os.utime(file.fileno(), ns=(mtime_ns, mtime_ns))


def unmark(path: str) -> None:
    with contextlib.suppress(OSError):
        os.remove(_mark_of(path))


def is_marked(path: str) -> bool:
    if variables.RUN in os.environ:  # a command may read the old trace before it replaces it
        return False
    try:
        return os.stat(_mark_of(path)).st_mtime_ns == os.stat(path).st_mtime_ns
    except OSError:
        return False


def _mark_of(path: str) -> str:
    folder, name = os.path.split(os.path.realpath(path))
    return os.path.join(folder, f".{name}.stale")
