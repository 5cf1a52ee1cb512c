"""Names IPython's code after its cell, as `In[7]`, and marks the time between cells as a pause."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from ...originals import time
from ..native import encode, lib
from .context import Context
from .patching import Area, patch
from .proxies import Args, Around, Kwargs

_TIMED = (b"<timed exec>", b"<timed eval>")  # the files of what `%%time` runs
_LEAST_IDLE_NS = 100_000_000  # cells that are run in a row count as one program


def _running_shell() -> Any:
    module = sys.modules.get("IPython.core.interactiveshell")
    return getattr(getattr(module, "InteractiveShell", None), "_instance", None)


def _first_code(lines: list[str], start: int = 0) -> int:
    """IPython drops the blank lines at the start of a cell, and of a cell magic's body."""
    return next((n for n in range(start, len(lines)) if lines[n].strip()), start)


def _magics(lines: list[str]) -> list[tuple[str, int]]:
    """The cell magics that a cell begins with, each with the place of its body."""
    found, place = [], _first_code(lines)
    while place < len(lines) and lines[place].lstrip().startswith("%%"):
        name, place = lines[place].split()[0], _first_code(lines, place + 1)
        found.append((name, place))
    return found


def _find(history: Any, filename: str, counts: dict[str, int]) -> tuple[int, int]:
    """The cell's number, or 0 for code that nobody typed, and its lines before the code."""
    typed, compiled = history.input_hist_raw, history.input_hist_parsed
    if len(typed) < 2:  # a program runs the cells without a history, so they all have one count
        return list(counts).index(filename) + 1, 0
    code = "".join(sys.modules["linecache"].cache.get(filename, ((),) * 3)[2]).strip()
    # Since IPython 9, the count is already that of the next cell while one runs.
    for number in (counts[filename], counts[filename] - 1):
        if code and 0 < number < len(typed):
            lines = typed[number].splitlines()
            if compiled[number].strip() == code:
                return number, _first_code(lines)
            # As `%%capture` does, a magic may run its body as a cell.
            start = len(typed[number].rstrip().splitlines()) - len(code.splitlines())
            if any(place == start for _, place in _magics(lines)):
                return number, start
    return 0, 0


def _name_cell(compiler: Any, filename: str) -> None:
    shell = _running_shell()
    history, counts = getattr(shell, "history_manager", None), vars(compiler).get("_filename_map")
    if history is None or not counts:
        return
    number, lines_before = _find(history, filename, counts)
    if number:
        lib.mxp_name_cell(encode(filename), number, lines_before)
    lines = history.input_hist_raw[-1].splitlines()
    body = next((place for name, place in _magics(lines) if name == "%%time"), 0)
    for timed in _TIMED:
        lib.mxp_name_cell(timed, len(history.input_hist_raw) - 1 if body else 0, body)


def _cache(context: Context, args: Args, kwargs: Kwargs) -> Around:
    _name_cell(args[0], (yield))


def install(area: Area) -> None:
    idle_since = 0

    def trigger(context: Context, args: Args, kwargs: Kwargs) -> None:
        """Nothing is switched off, since another thread may go on working."""
        nonlocal idle_since
        now = time.monotonic_ns()
        if args[1:2] == ("post_execute",):
            idle_since = now
        elif args[1:2] == ("pre_execute",):
            if idle_since and now - idle_since > _LEAST_IDLE_NS:
                lib.mxp_mark_idle(idle_since)
            idle_since = 0

    @area.on_import("IPython.core.events")
    def events(module: ModuleType) -> None:
        patch(module.EventManager, "trigger", advice=trigger)

    @area.on_import("IPython.core.compilerop")
    def compiler(module: ModuleType) -> None:
        patch(module.CachingCompiler, "cache", advice=_cache)
        in_use = getattr(_running_shell(), "compile", None)
        for filename in list(getattr(in_use, "_filename_map", ())):
            _name_cell(in_use, filename)
