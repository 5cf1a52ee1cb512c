"""The processor, the CPU quota, and the native thread that follows waits for a core."""

from __future__ import annotations

import contextlib
from typing import Iterator, NamedTuple

from ..originals import os
from . import cpuinfo
from .native import ffi, lib


class Quota(NamedTuple):
    """`counts` is the file in which the kernel counts the throttling."""

    cores: float
    counts: str


def tightest_quota(root: str = "") -> Quota | None:
    """Of the process's cgroup and those above it. A container sees its own as the topmost."""
    quotas = []
    for folder in _cgroup_folders(root):
        text = _read(f"{folder}/cpu.max") or "".join(
            _read(f"{folder}/cpu.cfs_{name}_us") for name in ("quota", "period")
        )
        numbers = text.split()
        if len(numbers) == 2 and all(number.isdecimal() and int(number) for number in numbers):
            quotas.append(Quota(int(numbers[0]) / int(numbers[1]), f"{folder}/cpu.stat"))
    return min(quotas, default=None)


def _cgroup_folders(root: str) -> Iterator[str]:
    for line in _read(f"{root}/proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "cpu" in controllers.split(","):
            parts = path.rstrip("/").split("/")
            for depth in range(len(parts)):
                yield f"{root}/sys/fs/cgroup/{controllers and 'cpu'}{'/'.join(parts[: depth + 1])}"


def _read(path: str) -> str:
    with contextlib.suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.fsdecode(os.read(descriptor, 65536))
        finally:
            os.close(descriptor)
    return ""


def processor() -> str:
    """x86 tells its own name. That spares the file, which takes milliseconds there."""
    name = str(ffi.string(lib.mxp_processor()).decode(errors="replace").strip())
    return name or cpuinfo.model(_read(cpuinfo.PATH))


def follow(quota: Quota | None) -> None:
    """In a forked child too. Without room for a thread, the trace only lacks those counters."""
    lib.mxp_follow_cores(os.fsencode(quota.counts if quota else ""))
