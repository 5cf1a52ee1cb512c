"""Forks, greenlets, libraries, garbage collections, and the ways out that skip atexit."""

from __future__ import annotations

import gc
import sys
from sys import _getframe
from types import ModuleType

from ... import _native
from ...originals import os
from ..messages import guarded
from ..native import lib
from . import cells
from .context import Context
from .patching import Area, patch
from .proxies import Args, Around, Kwargs


def _load_library(context: Context, args: Args, kwargs: Kwargs) -> Around:
    """The program may never look up a function, which is how the native core learns of a load."""
    yield
    _native.follow_libraries()


def install(area: Area) -> None:
    session = area.session
    owner = os.getpid()
    gc.callbacks.append(_native.time_collection)
    cells.install(area)

    def restart() -> None:
        nonlocal owner
        forker = _getframe().f_back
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

    def exit_now(context: Context, args: Args, kwargs: Kwargs) -> None:
        status = args[0] if args else kwargs.get("status")
        if isinstance(status, int):
            try:  # noqa: SIM105
                end(lib.END_OS_EXIT, status & 0xFF)
            except BaseException:  # a signal handler's exception must not cancel the exit
                pass

    def execute(context: Context, args: Args, kwargs: Kwargs) -> Around:
        try:
            end(lib.END_EXEC, -1)
            yield
        finally:  # it failed
            lib.mxp_end(lib.END_NONE, -1)

    @area.on_import("os")
    def system_calls(module: ModuleType) -> None:
        os.register_at_fork(after_in_child=restart)
        posix = sys.modules["posix"]
        for name, advice in {"_exit": exit_now, "execv": execute, "execve": execute}.items():
            is_posixs = getattr(module, name) is getattr(posix, name)
            patch(module, name, advice=advice)
            if is_posixs:  # where pickle looks
                setattr(posix, name, getattr(module, name))

    @area.on_import("ctypes")
    def libraries(module: ModuleType) -> None:
        patch(module.CDLL, "__init__", advice=_load_library)

    @area.on_import("greenlet")
    def greenlets(module: ModuleType) -> None:
        _native.follow_greenlets(module.getcurrent)
