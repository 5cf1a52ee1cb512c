"""Measures how fast `mxprof summary` reads a large trace, and in how much memory.

    python benchmarks/reader.py [--megabytes 1000] [--workload tiny|training]

A short real run is recorded, and repeated in time until the file has the size asked for.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = {
    "tiny": """
from mxnet import nd
x = nd.ones(4)
for _ in range(10_000):
    x = x + 1
nd.waitall()
""",
    "training": """
from mxnet import autograd, gluon, nd
cell = gluon.rnn.LSTMCell(32, input_size=32)
cell.initialize()
trainer = gluon.Trainer(cell.collect_params(), "sgd")
batch = nd.ones((8, 35, 32))
for _ in range(10):
    with autograd.record():
        outputs, _ = cell.unroll(35, batch, merge_outputs=True)
        loss = outputs.sum()
    loss.backward()
    trainer.step(8)
    loss.asscalar()
""",
}
TARGET_EVENTS_PER_SECOND = 500_000
TARGET_MEGABYTES = 300


def record(folder: Path, workload: str) -> list[str]:
    (folder / "workload.py").write_text(WORKLOADS[workload])
    env = {**os.environ, "MXNET_PROFILER_AUTOSTART": "1", "MXPROF_QUIET": "1"}
    subprocess.run([sys.executable, "workload.py"], cwd=folder, env=env, check=True)
    return (folder / "profile.json").read_text().rstrip().splitlines()


def write_repeated(lines: list[str], path: Path, size: int) -> None:
    events = [line.rstrip(", ") for line in lines[1:-1]]
    timed = [event for event in events if '"ts":' in event]
    metadata = [event for event in events if '"ts":' not in event]
    # Alternately text, and a time to be moved.
    pieces = re.split(r'(?<="ts":)([\d.]+)', ",\n".join(timed))
    times = [float(piece) for piece in pieces[1::2]]
    period = max(event["ts"] + event.get("dur", 0) for event in map(json.loads, timed))
    period -= min(times)
    with path.open("w") as file:
        file.write(lines[0] + "\n" + ",\n".join(metadata))
        offset = 0.0
        while file.tell() < size:
            pieces[1::2] = [f"{start + offset:.3f}" for start in times]
            file.write(",\n" + "".join(pieces))
            offset += period
        file.write("\n]}")


def measure(path: Path) -> tuple[int, float, float]:
    """Events read, and the whole command's seconds and peak megabytes."""
    command = [sys.executable, "-m", "mxprof", "summary", "--format", "json", str(path)]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("mxprof summary failed")
    return json.loads(output)["run"]["events"], seconds, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workload", choices=WORKLOADS, action="append")
    args = parser.parse_args()
    print(f"Targets: {TARGET_EVENTS_PER_SECOND:,} events/s, under {TARGET_MEGABYTES} MB\n")
    print("| Workload | File MB | Events | Median seconds | Events/s | Peak MB |")
    print("|---|--:|--:|--:|--:|--:|")
    for workload in args.workload or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.json")
            write_repeated(record(Path(folder), workload), path, args.megabytes * 10**6)
            events, times, peaks = zip(*(measure(path) for _ in range(args.repeats)))
            seconds = statistics.median(times)
            print(
                f"| {workload} | {path.stat().st_size / 1e6:,.0f} | {events[0]:,} | {seconds:.1f} "
                f"| {events[0] / seconds:,.0f} | {max(peaks):.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
