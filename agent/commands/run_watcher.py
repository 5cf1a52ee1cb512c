"""Tells the user when the command of `mxprof run` has recorded nothing, and moves old traces aside.

The command takes the place of `mxprof run`, so this is done by a process beside it. Old traces stay
as they are until the end: the command may read them, and other ranks may share them.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
from typing import Any, Mapping

from .. import variables
from ..capture import notices
from ..capture.identity import Run
from ..capture.messages import warn
from ..trace import stale
from .run_files import Files, is_going, move_aside

_POLL_SECONDS = 0.005
_STDERR = 2
_NOTHING = (
    "nothing was recorded: by the command's end, no Python had imported MXNet with mxprof "
    "installed and its variables set. tox, `env -i` and sudo remove the variables. For tox, "
    f"install mxprof in its environment (deps), and set `pass_env = {variables.AUTOSTART}, "
    f"{variables.MODE}, MXPROF_*` (passenv in tox 3), or put `mxprof run` in its commands"
)


class Watcher:
    def __init__(self, environment: Mapping[str, str]) -> None:
        run = Run.parse(environment[variables.RUN])
        assert run
        self._run, self._files = run, Files(environment)
        self._is_disabled = variables.is_disabled(environment)

    def start(self) -> None:
        """The command runs even if it cannot be watched."""
        run = self._run
        for path, time in self._files.old.items():
            stale.mark(path, time)
        if run.pid == 1:  # the command would inherit the watcher as a child, and kill it by ending
            return
        with contextlib.suppress(OSError), contextlib.closing(notices.listen(run.id)) as listener:
            ending = _ending_of(run.pid)
            if child := os.fork():
                os.waitpid(child, 0)
                return
            try:
                # Neither the command's `wait` nor a signal to its group must find the watcher.
                os.setsid()
                if not os.fork():
                    _let_go(keep=[_STDERR, listener.fileno(), *ending])
                    self._watch(listener, ending)
            finally:
                os._exit(0)

    def cancel(self) -> None:
        notices.send(self._run.id, notices.CANCELLED)
        for path in self._files.old:
            stale.unmark(path)

    def _watch(self, listener: Any, ending: list[int]) -> None:
        files, has_recorded = self._files, False
        while files.old or not has_recorded:
            ready = select.select([listener, *ending], [], [], None if ending else _POLL_SECONDS)[0]
            if listener in ready:
                if listener.recv(1) == notices.CANCELLED:
                    return
                has_recorded = True
                self._release(everything=files.is_for_any_rank)
            elif ready or not (ending or is_going(self._run) or _has_notice(listener)):
                # A Python on another host, or with only some of the variables, sends no notice.
                has_recorded = has_recorded or files.has_new()
                if not (has_recorded or self._is_disabled):
                    warn(_NOTHING)
                self._release(everything=has_recorded and files.is_for_any_rank)
                for path in files.old:
                    _put_away(path)
                return

    def _release(self, everything: bool) -> None:
        for path in list(self._files.old):
            if everything or not self._files.is_stale(path):
                stale.unmark(path)
                del self._files.old[path]


def _has_notice(listener: Any) -> bool:
    return bool(select.select([listener], [], [], 0)[0])


def _ending_of(pid: int) -> list[int]:
    """A descriptor that is ready once the process has ended, from Python 3.9 and Linux 5.3 on."""
    try:
        return [os.pidfd_open(pid)]
    except (AttributeError, OSError):
        return []


def _let_go(keep: list[int]) -> None:
    """Of the command's pipes, and of signals meant for it: the watcher ends when it does."""
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {*keep}:
        with contextlib.suppress(OSError):
            os.close(descriptor)


def _put_away(path: str) -> None:
    said = f"this run did not write {path}, which is from an earlier one"
    try:
        aside = os.path.basename(move_aside(path))
    except FileNotFoundError:  # another rank was quicker
        return
    except OSError as error:
        warn(f"{said} and cannot be moved aside ({error.strerror}). Do not take it for this run's")
        return
    stale.unmark(path)
    warn(f"{said}. It is now {aside}")
