"""Whole-process measurements, in pairs."""

from __future__ import annotations

import atexit
import math
import os
import re
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Callable, Mapping, NamedTuple, Sequence

WORKLOADS = str(Path(__file__).resolve().with_name("workloads.py"))
PY_SPY = str(Path(sys.executable).with_name("py-spy"))
TURN_SECONDS = 0.1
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


class _Process:
    """Python, in an empty folder. `under` is a command that starts it."""

    def __init__(
        self, arguments: Sequence[str], variables: Mapping[str, str], under: Sequence[str] = ()
    ) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.popen = subprocess.Popen(
            [*under, sys.executable, *arguments],
            cwd=self._folder.name,
            env=environment(variables),
            stdout=self._log,
            stderr=self._log,
        )

    def wait(self, began: float) -> Measured:
        _, self.popen.returncode, usage = os.wait4(self.popen.pid, 0)
        ended = time.monotonic()
        with self._folder as folder, self._log as log:
            log.seek(0)
            if self.popen.returncode:
                sys.exit(f"{self.popen.args!r} gave status {self.popen.returncode}:\n{log.read()}")
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
            cpu = usage.ru_utime + usage.ru_stime
            return Measured(ended - began, cpu, ended, usage.ru_maxrss * 1024, size, log.read())


def measure(
    arguments: Sequence[str], variables: Mapping[str, str], under: Sequence[str] = ()
) -> Measured:
    began = time.monotonic()
    return _Process(arguments, variables, under).wait(began)


def in_turns(arguments: Sequence[str], *sides: Mapping[str, str]) -> list[Measured]:
    """Gives the whole machine to each side in turn, so that its changing speed hits all alike."""
    running, seconds, results = {}, [0.0] * len(sides), {}
    for side, variables in enumerate(sides):
        process = _Process(arguments, variables)
        atexit.register(process.popen.kill)  # or the other's failure would leave it stopped
        os.kill(process.popen.pid, signal.SIGSTOP)
        running[side] = process, os.pidfd_open(process.popen.pid)
    while running:
        for side, (process, descriptor) in list(running.items()):
            began = time.monotonic()
            os.kill(process.popen.pid, signal.SIGCONT)
            if select.select([descriptor], [], [], TURN_SECONDS)[0]:
                results[side] = process.wait(began - seconds[side])
                os.close(running.pop(side)[1])
            else:
                os.kill(process.popen.pid, signal.SIGSTOP)
                seconds[side] += time.monotonic() - began
    return [results[side] for side in range(len(sides))]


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
