"""The first RSS and CPU sample, while MXNet is imported. native/model/process.c takes the rest."""

from __future__ import annotations

import contextlib

import psutil

from .native import lib


def sample() -> None:
    with contextlib.suppress(OSError, psutil.Error):  # the program may be out of descriptors
        process = psutil.Process()
        times = process.cpu_times()
        lib.mxp_process_sample(process.memory_info().rss, round((times.user + times.system) * 1e9))
