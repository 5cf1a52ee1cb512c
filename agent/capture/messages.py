"""What the agent says on stderr."""

from __future__ import annotations

import sys
from types import TracebackType

from ..originals import os
from ..reports.escape import printable

_STDERR = 2
_ENCODING = sys.getfilesystemencoding()
_warned: set[str] = set()


def say(text: str) -> None:
    """Never through sys.stderr: that is the program's, and so is what its buffer holds at exit."""
    data = text.encode(_ENCODING, "backslashreplace")
    native = sys.modules.get("mxprof.capture.native")
    try:
        native.lib.mxp_say(data, len(data)) if native else os.write(_STDERR, data)
    except OSError:
        return


def warn(message: str) -> None:
    """Says it once."""
    if message not in _warned:
        _warned.add(message)
        say(f"mxprof: warning: {printable(message)}\n")


def _is_from_signal_handler(error: Exception) -> bool:
    """A handler is given the frame that it interrupted, which is also its caller."""
    traceback = error.__traceback__
    while traceback:
        frame = traceback.tb_frame
        for value in frame.f_locals.values() if frame.f_back else ():
            values = value if type(value) is tuple else (value,)
            if any(item is frame.f_back for item in values) and not _is_ours(frame.f_globals):
                return True
        traceback = traceback.tb_next
    return False


def _is_ours(module_globals: dict[str, object]) -> bool:
    return str(module_globals.get("__name__")).startswith("mxprof.")


def report_failure(task: str, error: Exception) -> None:
    """Raises an error that is the program's, like a timeout that happened to land in the agent."""
    if _is_from_signal_handler(error):
        raise error
    if task not in _warned:
        _warned.add(task)
        warn(
            f"could not {task} ({type(error).__name__}: {error}), and the program goes on. "
            "Please report it, with the output of `mxprof doctor`"
        )


class guarded:
    """Turns a failure of the agent's own into one warning."""

    def __init__(self, task: str) -> None:
        self._task = task

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, at: TracebackType | None) -> bool:
        if isinstance(error, Exception):
            report_failure(self._task, error)
        return isinstance(error, Exception)
