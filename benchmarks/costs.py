"""The agent's fixed costs: start, import, exit, memory, file size, and the speed of recording."""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from measuring import (
    OFF,
    ON,
    WORKLOADS,
    in_pairs,
    measure,
    median_with_interval,
    print_heading,
    print_row,
)

ROOT = Path(__file__).resolve().parent.parent

# Processes differ by more than this line takes, so it is timed as site.py runs it.
STARTUP = """
import site, sysconfig, time
folder = sysconfig.get_path("purelib")
began = time.perf_counter()
site.addpackage(folder, "mxprof.pth", set())
print(time.perf_counter() - began)
"""
# The import varies by far more than the agent adds, so the agent's own callbacks are timed.
IMPORT = """
import time
from mxprof import import_watch
spent = depth = 0
def timed(function):
    def run(*args):
        global spent, depth
        began, depth = time.perf_counter(), depth + 1
        try:
            return function(*args)
        finally:
            depth -= 1
            spent += 0 if depth else time.perf_counter() - began
    return run
before, after, watch = import_watch._before, import_watch._after, import_watch.watch
before["mxnet.base"] = timed(before["mxnet.base"])
after["mxnet.base"] = [timed(callback) for callback in after["mxnet.base"]]
import_watch.watch = lambda name, callback: watch(name, timed(callback))
import mxnet
print(spent)
"""
WHOLE_IMPORT = """
import time
began = time.perf_counter()
import mxnet
print(time.perf_counter() - began)
"""
EXIT = f"""
import runpy, time
runpy.run_path({WORKLOADS!r}, run_name="__main__")
print(time.monotonic())
"""


def printed_ms(code: str, variables: dict[str, str]) -> float:
    return float(measure(["-c", code], variables).output.split()[0]) * 1000


def exit_ms(length: str, variables: dict[str, str]) -> float:
    run = measure(
        ["-c", EXIT, "tiny", length], {**variables, "MXPROF_QUIET": "0", "PYTHONUNBUFFERED": "1"}
    )
    return (run.ended_at - float(run.output.split()[0])) * 1000


def peak_mb(length: str, variables: dict[str, str]) -> float:
    return measure([WORKLOADS, "tiny", length], variables).peak_rss / 1e6


def added(pairs: int, quantity: partial[float], unit: str) -> str:
    both = in_pairs(pairs, partial(quantity, OFF), partial(quantity, ON))
    return median_with_interval([on - off for off, on in both], 0, unit)


def recording(runs: int) -> tuple[list[float], list[float]]:
    native = ROOT / "native"
    parts = ("*.c", "base/*.c", "record/*.c", "write/*.c", "file/*.c")
    sources = [ROOT / "benchmarks/recording.c", *(f for part in parts for f in native.glob(part))]
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{native}", f"-I{ROOT}/tests/native", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", *flags, *sources, "-ldl", "-o", "recording"], cwd=folder, check=True)
        command = ["./recording", "trace.json"]
        rows = [subprocess.check_output(command, cwd=folder).split() for _ in range(runs)]
    return [float(row[0]) for row in rows], [float(row[1]) / 1e6 for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    pairs = parser.parse_args().pairs
    few = max(1, pairs // 5)

    def spread(code: str, variables: dict[str, str], digits: int) -> str:
        values = [printed_ms(code, variables) for _ in range(pairs)]
        return median_with_interval(values, digits, " ms")

    print_heading("Cost", "Measured", "Target")
    print_row("Python's start, installed but off", spread(STARTUP, OFF, 2), "0.3 ms")
    print_row("`import mxnet`: time inside the agent", spread(IMPORT, ON, 0), "50 ms")
    whole_import = added(pairs, partial(printed_ms, WHOLE_IMPORT), " ms")
    print_row("`import mxnet`: on, less off", whole_import, "50 ms")
    for length, title, count in (("0.01", "1,000", pairs), ("1", "100,000", pairs)):
        print_row(
            f"Exit after {title} operators", added(count, partial(exit_ms, length), " ms"), "100 ms"
        )
    for length, title, count in (("1", "100,000", few), ("10", "1,000,000", min(few, 2))):
        print_row(
            f"Peak memory, {title} operators",
            added(count, partial(peak_mb, length), " MB"),
            "32 MB",
        )
    for name, target in (("profile.json", 700), ("profile.json.gz", 70)):
        size = measure([WORKLOADS, "tiny"], {**ON, "MXPROF_OUTPUT": name}).trace_bytes
        print_row(f"Bytes of `{name}` for each tiny operator", f"{size / 100_000:.0f}", target)
    nanoseconds, millions = recording(pairs)
    print_row("Recording one event", median_with_interval(nanoseconds, 0, " ns"), "50 ns")
    print_row("Events written a second", median_with_interval(millions, 1, " million"), "2 million")
    dropped = measure([WORKLOADS, "threads"], ON).dropped
    print_row("Events dropped, four threads dispatching flat out", dropped, 0)


if __name__ == "__main__":
    main()
