"""Process counters from psutil, and the session's other periodic work."""

from __future__ import annotations

import _thread
from typing import Callable

import psutil

from mxprof.capture.messages import guarded
from mxprof.capture.native import intern, lib
from mxprof.capture.threads import start_hidden

_PERIOD_SECONDS = 0.1


class Sampler:
    def __init__(self, poll: Callable[[], None], is_recording: Callable[[], bool]) -> None:
        self._poll, self._is_recording = poll, is_recording
        self._last: dict[str, int] = {}
        self._stop = _thread.allocate_lock()
        self._stop.acquire()
        start_hidden(self._run)

    def stop(self) -> None:
        if self._stop.locked():
            self._stop.release()

    def _run(self) -> None:
        process = None
        while not self._stop.acquire(timeout=_PERIOD_SECONDS):
            self._poll()
            if not self._is_recording():
                process = None  # CPU use must not be averaged over the pause
                continue
            # The program may be out of descriptors, or closing them all.
            with guarded("sample the process"):
                try:
                    process = self._sample(process)
                except (OSError, psutil.Error):
                    process = None

    def _sample(self, known: psutil.Process | None) -> psutil.Process:
        process = known or psutil.Process()
        self._record("RSS", "bytes", process.memory_info().rss)
        percent = round(process.cpu_percent())
        if known:
            self._record("CPU", "percent", percent)
        return process

    def _record(self, name: str, key: str, value: int) -> None:
        if self._last.get(name) != value:
            self._last[name] = value
            lib.mxp_counter(lib.CAT_PROCESS, 0, intern(name), intern(key), value)
