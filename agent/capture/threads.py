"""Threads that the program does not notice."""

from __future__ import annotations

import _thread
import gc
import signal
from typing import Callable


def start_hidden(work: Callable[[], None]) -> None:
    """It is not in threading.enumerate(), does not delay the exit, and receives no signal."""

    def run() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, range(1, signal.SIGSYS + 1))
        work()

    _thread.start_new_thread(run, ())


def finishes_within(seconds: float, work: Callable[[], None]) -> bool:
    """Runs `work` on a hidden thread, where it carries on if the time runs out."""
    done = _thread.allocate_lock()
    done.acquire()

    def run() -> None:
        try:
            work()
        finally:
            done.release()

    collects = gc.isenabled()
    try:
        gc.disable()  # or the program's finalizers could run on that thread
        start_hidden(run)
        return done.acquire(timeout=seconds)
    finally:
        if collects:
            gc.enable()
