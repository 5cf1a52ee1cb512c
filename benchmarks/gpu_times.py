"""Compares a profile with the simulated GPU's own log. Run it with a CUDA build's Python.

Each figure is the median of several runs, with their range or interval.
"""

from __future__ import annotations

import argparse
import collections
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from measuring import OFF, ON, environment, median_with_interval, print_heading, print_row

from mxprof.analysis.results import Summary
from mxprof.analysis.summary import summarize
from mxprof.trace import Trace

TESTS = Path(__file__).resolve().parent.parent / "tests"
sys.path.insert(0, str(TESTS))
from gpu import simulated  # noqa: E402

PROGRAM = str(TESTS / "scripts" / "gpu_training.py")
KERNELS = {
    ("Convolution",): ("conv_forward",),
    ("_backward_Convolution",): ("conv_backward_data", "conv_backward_filter"),
    ("FullyConnected", "_backward_FullyConnected"): ("gemm",),
}
SLOW_LAUNCHES = {"SIM_KERNEL_US": "2", "SIM_LAUNCH_US": "8"}
BOTTLENECKS = {
    "Compute": (["resnet"], {}),
    "Launches, eager": (["tiny", "--mode", "eager", "--steps", "30"], SLOW_LAUNCHES),
    "Launches, static": (["tiny", "--mode", "static", "--steps", "30"], SLOW_LAUNCHES),
    "Input": (["convolutions", "--loading-ms", "150"], {}),
    "Two GPUs' traffic": (["wide", "--batch", "32", "32"], {"SIM_GBPS": "5"}),
}


class Run(NamedTuple):
    log: simulated.Log
    summary: Summary
    origin_ns: int


def record(arguments: list[str], variables: dict[str, str], folder: str) -> simulated.Log:
    device = {"LD_LIBRARY_PATH": str(simulated.build(Path(sys.prefix) / "simulator"))}
    env = environment({**device, "SIM_LOG": "device.log", **variables})
    command = [sys.executable, PROGRAM, *arguments]
    subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)
    return simulated.Log(Path(folder, "device.log"))


def profile(arguments: list[str], variables: dict[str, str]) -> Run:
    with tempfile.TemporaryDirectory() as folder:
        log, path = record(arguments, {**ON, **variables}, folder), Path(folder, "profile.json")
        origin = json.loads(path.read_text())["otherData"]["origin_monotonic_ns"]
        return Run(log, summarize(Trace(path)), origin)


def percent(values: list[float]) -> str:
    return median_with_interval([100 * value for value in values], 1, "%")


def error(run: Run, names: tuple[str, ...]) -> float:
    found = sum(row.total_ms for row in run.summary.operators if row.name in names)
    return found / sum(map(run.log.total_ms, KERNELS[names])) - 1


def true_busy_share(run: Run) -> float:
    summary = run.summary
    ns = sum(
        max(min(k.end - run.origin_ns, 1e6 * end) - max(k.start - run.origin_ns, 1e6 * start), 0)
        for start, end in summary.phases[summary.main_phase or 0].periods_ms
        for k in run.log.kernels
        if k.device == 0 and k.kind == "kernel"
    )
    return ns / 1e6 / summary.devices["gpu/0"].wall_ms


def compare_operators(count: int) -> None:
    print_heading("Mode", "Convolution", "Its backward", "Dense", "Reserved", "Syncs on, off")
    for mode in ("eager", "hybrid", "static"):
        arguments = ["convolutions", "--mode", mode]
        runs = [profile(arguments, {}) for _ in range(count)]
        with tempfile.TemporaryDirectory() as folder:
            logs = runs[0].log, record(arguments, OFF, folder)
        reserved = [
            (run.summary.memory["gpu/0"].peak_reserved_bytes or 0) / run.log.peak_bytes[0] - 1
            for run in runs
        ]
        print_row(
            mode,
            *(percent([error(run, names) for run in runs]) for names in KERNELS),
            percent(reserved),
            ", ".join(str(log.syncs["cudaStreamSynchronize"]) for log in logs),
        )


def compare_verdicts(count: int) -> None:
    print_heading("Bottleneck", "Verdicts", "Busy", "Busy in the log", "Events for an operator")
    for name, (arguments, variables) in BOTTLENECKS.items():
        runs = [profile(arguments, variables) for _ in range(count)]
        verdicts = collections.Counter(run.summary.verdict for run in runs)
        operators = sum(row.count for row in runs[0].summary.operators if row.on_gpu)
        print_row(
            name,
            ", ".join(f"{times} {verdict}" for verdict, times in verdicts.items()),
            percent([run.summary.devices["gpu/0"].busy_share or 0.0 for run in runs]),
            percent([true_busy_share(run) for run in runs]),
            f"{runs[0].log.calls['cuEventRecord'] / operators:.1f}",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    count = parser.parse_args().runs
    compare_operators(count)
    print()
    compare_verdicts(count)
