"""Start-up. It waits for ``import mxnet``, and until then loads nothing heavy."""

import atexit
import sys

from . import import_watch, variables
from .originals import os, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Callable, ContextManager

    from .capture.session import Session

_is_on = False
_is_waiting = False
_finish: "Callable[[], None] | None" = None  # set once the session has begun
_bad_switch = ""
# By the monotonic clock. A fork did not see Python start, so that time is kept by pid.
_python_start: "dict[int, int]" = {}
_import_start = 0
# While the agent stands by, the variables that it would have set for child processes.
withheld_variables: "dict[str, str]" = {}
_around_start: "Callable[[], ContextManager[None]] | None" = None


def start() -> None:
    """What the start-up hook calls when MXNET_PROFILER_AUTOSTART has a value."""
    global _bad_switch
    value = os.environ.get(variables.AUTOSTART, "")
    if value == variables.ON_FOR_AGENT_ONLY:
        os.environ[variables.AUTOSTART] = "1"
    if variables.is_disabled(os.environ):
        return
    switch = variables.parse_switch(value)
    if switch is None:
        _bad_switch = value
    if switch:
        _switch_on()
        if not _is_waiting:  # both start-up hooks may run
            _python_start[os.getpid()] = time.monotonic_ns()
            _grow_descriptor_table()
    _wait_for_mxnet()


def _grow_descriptor_table() -> None:
    """native/base/descriptor.c takes a high number. Once NumPy has started threads, making room for
    that takes the kernel several milliseconds. A dup2 from no descriptor makes room, and fails."""
    try:  # noqa: SIM105, since contextlib is not loaded yet
        os.dup2(2**31 - 1, 700)
    except OSError:
        pass


def attach() -> None:
    global _bad_switch
    if variables.is_disabled(os.environ) or (_finish and not withheld_variables):
        return
    _bad_switch = ""
    os.environ[variables.AUTOSTART] = "1"  # for child processes
    _stop_standing_by()
    _switch_on()
    if not _finish:
        _start_with_mxnet()


def stand_by(around_start: "Callable[[], ContextManager[None]]") -> None:
    """Attaches paused, with no file and no sign to child processes, unless the agent is on."""
    global _around_start
    _around_start = around_start
    if not (_is_on or variables.is_disabled(os.environ)):
        _switch_on()
        _withhold_variables()
        _start_with_mxnet()


def _withhold_variables() -> None:
    for name in variables.SET_BY_AGENT:
        if name in os.environ:
            withheld_variables[name] = os.environ.pop(name)


def current_session() -> "Session | None":
    """Without loading the agent."""
    return getattr(sys.modules.get("mxprof.capture.session"), "current", None)


def _stop_standing_by() -> None:
    os.environ.update(withheld_variables)
    withheld_variables.clear()
    session = current_session()
    if session:
        session.stands_by = False
        session.set_running(not session.config.paused)


def _start_with_mxnet() -> None:
    base = sys.modules.get("mxnet.base")
    if base is None:
        _wait_for_mxnet()
    elif _load_agent():
        _begin(base, late=True)
        _after_import(base)


def _switch_on() -> None:
    global _is_on
    if not _is_on:
        atexit.register(_at_exit)  # first, so that it runs after the program's handlers and MXNet's
        if "mxnet" not in sys.modules:
            import_watch.watch("mxnet", before=_before_import, after=_after_import)
    _is_on = True
    if not os.environ.get(variables.RUN):
        os.environ[variables.RUN] = variables.new_run()
    export_variables()


def _at_exit() -> None:
    if _finish:
        _finish()


def export_variables() -> None:
    """Sets what child processes inherit. os.environ keeps the values that the user gave."""
    for name in (variables.AUTOSTART, variables.MODE):
        if name in os.environ:
            os.putenv(name, os.environ[name])
    if _is_on and variables.parse_switch(os.environ.get(variables.AUTOSTART, "")):
        os.putenv(variables.AUTOSTART, variables.ON_FOR_AGENT_ONLY)


def _wait_for_mxnet() -> None:
    global _is_waiting
    if not _is_waiting:
        _is_waiting = True
        import_watch.watch("mxnet.base", before=_before_library_loads, after=_after_library_loads)


def _before_import() -> None:
    global _import_start
    _import_start = time.monotonic_ns()


def _after_import(_: "ModuleType") -> None:
    if _finish:
        from .capture.hooks import setup
        from .capture.messages import guarded

        with guarded("follow imports"):
            setup.follow_imports(_import_start)


def _load_agent() -> bool:
    global _is_on
    import_watch.install()
    from .capture.messages import warn
    from .errors import CAPTURE_NEEDS

    try:
        from . import _native  # noqa: F401
        from .capture import hooks  # noqa: F401
    except Exception as error:
        _is_on = False
        way_out = CAPTURE_NEEDS if "_native" in str(error) else "Install mxprof again"
        instead = "" if withheld_variables else ", so MXNet's own profiler runs instead"
        warn(f"the agent cannot load ({error}){instead}. {way_out}")
    return _is_on


def _before_library_loads() -> None:
    """Keeps the built-in profiler from starting, and libmxnet from aborting on a word."""
    if _is_on and not _load_agent():
        if not withheld_variables:
            os.putenv(variables.AUTOSTART, "1")
        return
    if _bad_switch:
        from .capture.messages import warn

        warn(f"{variables.AUTOSTART}={_bad_switch!r} is neither on nor off, so it is off. Use 1")
    # os.environ keeps them, and _after_library_loads puts them back.
    os.unsetenv(variables.AUTOSTART)
    os.unsetenv(variables.MODE)


def _after_library_loads(base: "ModuleType") -> None:
    import ctypes

    # Any C API call makes the built-in profiler read its variables, once and for all.
    base._LIB.MXGetVersion(ctypes.byref(ctypes.c_int()))
    export_variables()
    if _is_on:
        _begin(base, late=False)


def _begin(base: "ModuleType", late: bool) -> None:
    global _finish
    from contextlib import nullcontext

    from .capture import hooks, session
    from .capture.messages import guarded

    if _finish:  # an import that failed is being tried again
        return
    _finish = session.end_at_exit
    with guarded("start"), (_around_start or nullcontext)():
        # A notebook may set the variable itself, just before the import.
        is_asked = not late and variables.parse_switch(os.environ.get(variables.AUTOSTART, ""))
        stands_by = bool(withheld_variables) and not is_asked
        _stop_standing_by()
        python_start = _python_start.get(os.getpid(), 0)
        hooks.install(session.begin(base, late, python_start, stands_by))
        if stands_by:
            _withhold_variables()
        if python_start and _import_start:
            hooks.setup.record_before_import(python_start, _import_start)
