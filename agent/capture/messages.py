"""What the agent says on stderr."""

from __future__ import annotations

import contextlib
import os
import sys
from typing import Iterator

from mxprof.reports.escape import printable

_STDERR = 2
_warned: set[str] = set()


def say(text: str) -> None:
    with contextlib.suppress(Exception):
        if sys.stderr is not sys.__stderr__ and not sys.stderr.closed:  # a notebook's, say
            sys.stderr.write(text)
        # A program that closed its stderr may have got the number back for a data file, which
        # Python opens as not inheritable. Text left in sys.stderr could change the exit status.
        elif os.get_inheritable(_STDERR):
            os.write(_STDERR, text.encode(sys.getfilesystemencoding(), "backslashreplace"))


def warn(message: str) -> None:
    """Says it once."""
    if message not in _warned:
        _warned.add(message)
        say(f"mxprof: warning: {printable(message)}\n")


def report_failure(task: str, error: Exception) -> None:
    if task not in _warned:
        _warned.add(task)
        warn(
            f"could not {task} ({type(error).__name__}: {error}), and the program goes on. "
            "Please report it, with the output of `mxprof doctor`"
        )


@contextlib.contextmanager
def guarded(task: str) -> Iterator[None]:
    """Turns a failure of the agent's own into one warning."""
    try:
        yield
    except Exception as error:
        report_failure(task, error)
