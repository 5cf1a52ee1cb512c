"""Waits until the engine has run all that is queued, without `waitall`.

That call would raise a failed operator's error and clear it, so the program would later read the
operator's output as if it were good. It cannot be interrupted either.
"""

from __future__ import annotations

import ctypes
from typing import Any

from ..originals import time
from .versions import LAYOUTS

_POINTER = ctypes.sizeof(ctypes.c_void_p)
_LONGEST_SLEEP = 0.002


def _word(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def wait(library: Any) -> None:
    number = ctypes.c_int()
    library.MXGetVersion(ctypes.byref(number))
    get_engine = getattr(library, "_ZN5mxnet6Engine3GetEv", None)
    if not get_engine or (number.value // 10000, number.value // 100 % 100) not in LAYOUTS:
        if library["MXNDArrayWaitAll"]():  # by item, which has no hook
            raise RuntimeError(f"an operator failed: {library.MXGetLastError().decode()}")
        return
    # A smaller size sends off the operators that wait in this thread's bulk.
    library.MXEngineSetBulkSize(0, ctypes.byref(number))
    library.MXEngineSetBulkSize(number.value, ctypes.byref(number))
    get_engine.restype = ctypes.c_void_p
    engine = get_engine()
    type_info = _word(_word(engine) - _POINTER)
    if b"ThreadedEngine" not in ctypes.string_at(_word(type_info + _POINTER)):
        return  # NaiveEngine has no queue
    pending, sleep = ctypes.c_int.from_address(engine + _POINTER), 0.0001  # its first member
    while pending.value:
        time.sleep(sleep)
        sleep = min(2 * sleep, _LONGEST_SLEEP)
