"""Forks, and the ways out of a process that skip atexit."""

from __future__ import annotations

import os
import signal
import sys
from types import ModuleType
from typing import Any

from mxprof.capture.messages import guarded
from mxprof.capture.native import lib
from mxprof.hooks.patching import Area, Args, Call, Kwargs, patch


def install(area: Area) -> None:
    session = area.session
    owner = os.getpid()

    def restart() -> None:
        nonlocal owner
        forker = sys._getframe().f_back
        module = str(forker.f_globals.get("__name__")) if forker else ""
        if module == "subprocess":  # only for a preexec_fn, and exec comes next
            return
        with guarded("profile a forked child"):
            owner = os.getpid()
            session.restart_in_child(
                "multiprocessing" if module.startswith("multiprocessing.") else "fork"
            )

    def end(ending: int, status: int) -> None:
        if os.getpid() == owner:
            with guarded("finish the trace"):
                session.end(ending, status)

    def exit_now(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        status = args[0] if args else kwargs.get("status")
        if isinstance(status, int):
            try:
                end(lib.END_OS_EXIT, status & 0xFF)
            finally:  # a signal handler's exception must not cancel the exit
                wrapped(*args, **kwargs)
        return wrapped(*args, **kwargs)

    def execute(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        try:
            end(lib.END_EXEC, -1)
            return wrapped(*args, **kwargs)
        finally:  # it failed
            lib.mxp_end(lib.END_NONE, -1)

    def set_handler(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        before = wrapped(*args, **kwargs)
        lib.mxp_watch_signals()  # again, where the default is back
        return before

    def kill(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        """A thread that kills its own process must not run on while the trace is finished."""
        is_suicide = len(args) == 2 and args[0] == os.getpid() and args[1] in signal.valid_signals()
        if is_suicide and lib.mxp_is_fatal(args[1]):
            return signal.raise_signal(args[1])
        return wrapped(*args, **kwargs)

    @area.on_import("os")
    def exits(module: ModuleType) -> None:
        os.register_at_fork(
            before=session.before_fork,
            after_in_parent=session.after_fork_in_parent,
            after_in_child=restart,
        )
        wrappers = {"_exit": exit_now, "execv": execute, "execve": execute, "kill": kill}
        for name, wrapper in wrappers.items():
            patch(module, name, wrapper)
            setattr(sys.modules["posix"], name, getattr(module, name))  # where pickle looks
        patch(signal, "signal", set_handler)
