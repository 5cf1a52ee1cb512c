"""Attaches the native tap to libmxnet, and says what could not be attached."""

from __future__ import annotations

import ctypes
from types import ModuleType
from typing import Callable

from ..originals import os
from ..work.attributes import COST_ATTRIBUTES
from .config import Config
from .messages import guarded, warn
from .native import ffi, lib, pointer_to
from .versions import LAYOUTS, Layout

# For each hook: its bit, and what a trace lacks without it.
_DETAILS = {
    "nodes": (lib.HOOK_NODES, "Operators have no shapes, and those of a graph have no layer."),
    "backward": (lib.HOOK_BACKWARD, "Backward operators have no layer."),
    "segments": (lib.HOOK_SEGMENTS, "A static or bound graph's segment is timed as a whole."),
    "memory": (lib.HOOK_MEMORY, "Memory is not recorded."),
    "C API": (lib.HOOK_API, "C API calls are not recorded."),
    "oneDNN": (lib.HOOK_ONEDNN, ""),
}
_ENGINE_HOOKS = lib.HOOK_ENGINE | lib.HOOK_NODES | lib.HOOK_BACKWARD | lib.HOOK_SEGMENTS
_FALLBACK_LACKS = (
    "Operators have no source line, layer, shapes, step or arrow, and waits have no causes.",
    "Operators in a bulk are timed as one; set MXNET_EXEC_BULK_EXEC_TRAIN, _INFERENCE and "
    "_MAX_NODE_TRAIN to 0 to time each.",
    "An operator that was skipped after a failed input looks as if it ran.",
)
_LATE = "The agent came after MXNet: earlier memory and earlier CustomOps' Python are not recorded."


class Tap:
    def __init__(self, base: ModuleType, config: Config, late: bool) -> None:
        self._base, self._late = base, late
        self.engine = config.engine
        # native/tap/launches.c has its stubs only for x86-64.
        self._gpu_times = config.gpu_times and os.uname().machine == "x86_64"
        self._hooked = 0

    def attach(self, on_refusal: Callable[[], None]) -> None:
        """The engine is checked when the program first uses it, so `on_refusal` may come later."""

        def refused() -> None:
            with guarded("fall back on MXNet's own profiler"):
                self._fall_back()
                on_refusal()

        self._refused = ctypes.CFUNCTYPE(None)(refused)
        library = self._base._LIB
        number = ctypes.c_int()
        library.MXGetVersion(ctypes.byref(number))
        layout = LAYOUTS.get((number.value // 10000, number.value // 100 % 100))
        wanted = lib.HOOK_API | lib.HOOK_ONEDNN | lib.HOOK_GPU_TIMES * self._gpu_times
        if layout:
            wanted |= lib.HOOK_MEMORY | (_ENGINE_HOOKS if self.engine == "tap" else 0)
        if lib.mxp_open_library(os.fsencode(library._name)):
            if self._late:
                lib.mxp_builtin_switch_off()
            for name in COST_ATTRIBUTES:
                lib.mxp_record_attribute(name.encode())
            fields = ffi.new("struct mxp_layout *", layout or Layout())
            self._hooked = lib.mxp_tap(fields, wanted, pointer_to(self._refused))
        if self.engine == "tap" and not self._hooked & lib.HOOK_ENGINE:
            self._fall_back()
            return
        freer = self._hooked & lib.HOOK_NODES and lib.mxp_array_freer()
        if freer:
            free = library._FuncPtr(int(ffi.cast("uintptr_t", freer)))
            free.__name__ = "MXNDArrayFree"
            library.MXNDArrayFree = free

    def _fall_back(self) -> None:
        self.engine = "builtin"
        warn(
            f"the tap does not know this build of MXNet {self._base.__version__}, so operator "
            "times come from MXNet's own profiler, without lines or layers. "
            "Set MXPROF_ENGINE=builtin to use it from the start, without this warning"
        )

    def hooks(self) -> dict[str, bool]:
        attached = {name: bool(self._hooked & bit) for name, (bit, _) in _DETAILS.items()}
        return {"engine": lib.mxp_is_attached(), **attached}

    @property
    def missing(self) -> list[str]:
        is_builtin = self.engine == "builtin"
        covered = self._hooked | (_ENGINE_HOOKS if is_builtin else 0)
        lacks = [lack for bit, lack in _DETAILS.values() if lack and not covered & bit]
        return [*(_FALLBACK_LACKS if is_builtin else ()), *lacks, *[_LATE] * self._late]
