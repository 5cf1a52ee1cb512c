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
    in_turns,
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
LIST_IMPORTS = """
import sys, mxnet
print(*(name for name in sys.modules if not name.startswith("mxnet")))
"""
# The import varies by far more than the agent adds, so the agent's own callbacks are timed.
# What MXNet imports anyway comes first, or the agent would be charged for it.
IMPORT = """
import contextlib, sys, time
for name in sys.argv[1:]:
    with contextlib.suppress(ImportError):
        __import__(name)
sys.argv[1:] = "--model resnet50_v1 --epochs 3 --lr=0.1 -j4 --data s3://bucket/train".split()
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
EXIT = f"""
import runpy, time
runpy.run_path({WORKLOADS!r}, run_name="__main__")
print(time.monotonic())
"""


def printed_ms(arguments: list[str], variables: dict[str, str]) -> float:
    return float(measure(["-c", *arguments], variables).output.split()[0]) * 1000


def import_cpu_ms() -> float:
    off, on = in_turns(["-c", "import mxnet"], OFF, ON)
    return (on.cpu_seconds - off.cpu_seconds) * 1000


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


def run_recording(folder: str) -> tuple[float, float, float, int]:
    """Nanoseconds to record and to read the clock, million events a second, and those dropped."""
    trace = Path(folder, "trace.json")
    record, clock, seconds, dropped = subprocess.check_output(
        [Path(folder, "recording"), trace]
    ).split()
    with trace.open("rb") as file:
        events = sum(1 for _ in file) - 2  # one a line, between the opening and the closing
    trace.unlink()
    return float(record), float(clock), events / float(seconds) / 1e6, int(dropped)


def print_recording(runs: int) -> None:
    native = ROOT / "native"
    core = [file for file in native.rglob("*.c") if file.parent.name not in ("python", "tap")]
    sources = [ROOT / "benchmarks/recording.c", *core]
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{native}", f"-I{ROOT}/tests/native", "-pthread"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["cc", *flags, *sources, "-ldl", "-o", "recording"], cwd=folder, check=True)
        record, clock, millions, dropped = zip(*(run_recording(folder) for _ in range(runs)))
    print_row("Recording one event", median_with_interval(record, 0, " ns"), "50 ns")
    print_row("Of that, reading the clock", median_with_interval(clock, 0, " ns"), "")
    print_row("Events written a second", median_with_interval(millions, 1, " million"), "2 million")
    print_row("Events dropped at that rate", sum(dropped), 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15)
    pairs = parser.parse_args().pairs
    few = max(1, pairs // 5)

    def spread(arguments: list[str], variables: dict[str, str], digits: int) -> str:
        values = [printed_ms(arguments, variables) for _ in range(pairs)]
        return median_with_interval(values, digits, " ms")

    print_heading("Cost", "Measured", "Target")
    print_row("Python's start, installed but off", spread([STARTUP], OFF, 2), "0.3 ms")
    shared = measure(["-c", LIST_IMPORTS], OFF).output.split()
    print_row("`import mxnet`: time inside the agent", spread([IMPORT, *shared], ON, 0), "50 ms")
    import_cpu = median_with_interval([import_cpu_ms() for _ in range(pairs)], 0, " ms")
    print_row("Start, import and exit together: CPU time, in turns", import_cpu, "")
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
    for name, target in (("profile.json", 600), ("profile.json.gz", 70)):
        size = measure([WORKLOADS, "tiny"], {**ON, "MXPROF_OUTPUT": name}).trace_bytes
        print_row(f"Bytes of `{name}` for each tiny operator", f"{size / 100_000:.0f}", target)
    print_recording(pairs)
    dropped = measure([WORKLOADS, "threads"], ON).dropped
    print_row("Events dropped, four threads dispatching flat out", dropped, 0)


if __name__ == "__main__":
    main()
