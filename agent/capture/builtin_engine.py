"""The fallback: MXNet's own profiler dumps to a private file, and its operators become ours."""

from __future__ import annotations

import ctypes
import os
import re
import threading
import time
from typing import Any

from mxprof.capture.messages import guarded
from mxprof.capture.native import intern, lib
from mxprof.capture.threads import start_hidden
from mxprof.config import IMPERATIVE, SYMBOLIC

MISSING = (
    "Operators have no source line, layer, shapes, step or arrow, and waits have no causes.",
    "Operators in a bulk are timed as one; set MXNET_EXEC_BULK_EXEC_TRAIN, _INFERENCE and "
    "_MAX_NODE_TRAIN to 0 to time each.",
    "An operator that was skipped after a failed input looks as if it ran.",
)

# It does not escape names, so its files are not always JSON.
_EVENT = (
    rb'"name": "(.*)",\s+"cat": "(operator|Custom Operator)",\s+"ph": "([BE])",\s+'
    rb'"ts": (\d+),(?s:.*?)"tid": (\d+)'
)
_BOOKKEEPING = frozenset(
    b"DeleteVariable DeleteOperator WaitForVar CustomOperatorWait SetupExec Dummy_Wait".split()
)
_PERIOD_SECONDS = 0.1
_FIRST_TID = 4_500_000  # above real ids, and below the writer's extra tracks


def _configure(library: Any, filename: str, mode: int) -> None:
    settings = {
        b"filename": os.fsencode(filename),
        b"profile_symbolic": b"%d" % bool(mode & SYMBOLIC),
        b"profile_imperative": b"%d" % bool(mode & IMPERATIVE),
        b"profile_memory": b"0",
        b"profile_api": b"0",
        b"continuous_dump": b"0",  # so each dump holds just what is new
    }
    texts = ctypes.c_char_p * len(settings)
    library.MXSetProfilerConfig(len(settings), texts(*settings), texts(*settings.values()))


def switch_off(library: Any) -> None:
    """Without a file name, it writes nothing at exit."""
    library.MXSetProfilerState(0)
    _configure(library, "", 0)


class BuiltinEngine:
    def __init__(self, library: Any) -> None:
        self._library = library
        self._mode = 0
        self._has_run = False
        self._lock = threading.RLock()
        self._tids: dict[bytes, int] = {}
        self._since = time.monotonic_ns()  # a forked child inherits its parent's last events
        self._stopped = threading.Event()
        switch_off(library)
        start_hidden(self._keep_collecting)

    def _keep_collecting(self) -> None:
        while not self._stopped.wait(_PERIOD_SECONDS):
            with guarded("collect operator times"):
                self.collect()

    def stop(self) -> None:
        self._stopped.set()
        self.set_mode(0)
        self.collect()

    def set_mode(self, mode: int) -> None:
        with self._lock:
            self._mode = mode & (SYMBOLIC | IMPERATIVE)
            self._has_run = self._has_run or bool(self._mode)
            _configure(self._library, "", self._mode)
            self._library.MXSetProfilerState(int(bool(self._mode)))

    def hold(self) -> None:
        """A fork in the middle of a dump would leave MXNet's lock taken in the child."""
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()

    def collect(self) -> None:
        import tempfile

        with self._lock:
            if not self._has_run:
                return
            with tempfile.TemporaryDirectory(prefix="mxprof-") as folder:
                path = os.path.join(folder, "builtin.json")
                _configure(self._library, path, self._mode)
                self._library.MXSetProfilerState(1)  # each dump disables the next until then
                self._library.MXDumpProfile(0)
                self.set_mode(self._mode)
                with open(path, "rb") as file:
                    self._add_spans(file.read())

    def _add_spans(self, dump: bytes) -> None:
        to_monotonic = time.monotonic_ns() - time.time_ns()
        start = 0
        for name, category, phase, microseconds, thread in re.findall(_EVENT, dump):
            moment = int(microseconds) * 1000 + to_monotonic
            own_name = name.rpartition(b"::")[2]
            if phase == b"B":
                start = moment
            elif start >= self._since and own_name not in (*_BOOKKEEPING, b"", b"pure_python"):
                kind = lib.CAT_OPERATOR if category == b"operator" else lib.CAT_CUSTOM
                if own_name == b"ImperativeBulk" or own_name.startswith(b"[") or b"," in own_name:
                    kind = lib.CAT_BULK
                tid = self._tids.setdefault(thread, _FIRST_TID + len(self._tids))
                lib.mxp_foreign_span(
                    kind, intern(name), 0 if _is_async(name) else tid, start, moment
                )


def _is_async(name: bytes) -> bool:
    return name.startswith((b"Custom", b"_backward_Custom", b"KVStoreDist", b"horovod"))
