"""Whole-process measurements, in pairs."""

from __future__ import annotations

import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

WORKLOADS = str(Path(__file__).resolve().with_name("workloads.py"))
PY_SPY = str(Path(sys.executable).with_name("py-spy"))
OFF: dict[str, str] = {}
ON = {"MXNET_PROFILER_AUTOSTART": "1"}
PAUSED = {**ON, "MXPROF_START": "paused", "MXPROF_OUTPUT": os.devnull}


def built_in(mode: int) -> dict[str, str]:
    return {**ON, "MXPROF_DISABLE": "1", "MXNET_PROFILER_MODE": str(mode)}


def environment(variables: Mapping[str, str]) -> dict[str, str]:
    # An editable install has no bytecode until a run writes it.
    ours = ("MXNET_", "MXPROF_", "PYTHONDONTWRITEBYTECODE")
    return {**{k: v for k, v in os.environ.items() if not k.startswith(ours)}, **variables}


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all threads
    ended_at: float  # by time.monotonic()
    peak_rss: int
    trace_bytes: int
    output: str

    @property
    def dropped(self) -> int:
        (count,) = re.findall(r"([\d,]+) events? dropped", self.output)
        return int(count.replace(",", ""))


def measure(
    arguments: Sequence[str], variables: Mapping[str, str], under: Sequence[str] = ()
) -> Measured:
    """Runs Python once, in an empty folder. `under` is a command that starts it."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as log:
        command, env = [*under, sys.executable, *arguments], environment(variables)
        began = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        ended = time.monotonic()
        log.seek(0)
        if process.returncode:
            sys.exit(f"{command} failed:\n{log.read()}")
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        cpu = usage.ru_utime + usage.ru_stime
        return Measured(ended - began, cpu, ended, usage.ru_maxrss * 1024, size, log.read())


def side_by_side(arguments: Sequence[str], *sides: Mapping[str, str]) -> list[Measured]:
    """Runs the sides at once on one core, so that the machine's changing speed hits all alike."""
    core = max(os.sched_getaffinity(0))
    with ThreadPoolExecutor(
        len(sides), initializer=os.sched_setaffinity, initargs=(0, {core})
    ) as pool:
        return list(pool.map(partial(measure, arguments), sides))


def in_pairs(
    count: int, first: Callable[[], float], second: Callable[[], float]
) -> list[tuple[float, float]]:
    pairs = []
    for number in range(count):
        if number % 2:
            later = second()
            pairs.append((first(), later))
        else:
            pairs.append((first(), second()))
    return pairs


def median_with_interval(values: Sequence[float], digits: int, unit: str) -> str:
    """The 95% interval comes from order statistics. Under six values it is their range."""
    ordered, count = sorted(values), len(values)
    outside = 0
    while sum(math.comb(count, k) for k in range(outside + 2)) / 2**count <= 0.025:
        outside += 1
    low, middle, high = ordered[outside], statistics.median(ordered), ordered[-1 - outside]
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(*cells)
    print("|---" * len(cells) + "|")
