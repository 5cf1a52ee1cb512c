"""Measures how fast `mxprof summary` reads a large trace, and in how much memory.

    python benchmarks/reader.py [--megabytes 1000] [--workload tiny|training|requests]

A short real run is recorded, and repeated in time until the file has the size asked for.
The exit status is 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring

from mxprof.trace import Trace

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
    "requests": """
from mxnet import gluon, nd
net = gluon.nn.Dense(4, in_units=4)
net.initialize()
for _ in range(3000):
    net(nd.ones((1, 4))).asnumpy()
""",
}
TARGET_EVENTS_PER_SECOND = 500_000
TARGET_MEGABYTES = 300
# The command reports its own peak, because a child's ru_maxrss starts from its parent's.
COMMAND = """
import sys
from mxprof.commands import main
status = main()
print(open("/proc/self/status").read(), file=sys.stderr)
sys.exit(status)
"""


def record(folder: Path, program: str) -> list[str]:
    (folder / "workload.py").write_text(program)
    env = measuring.environment({**measuring.ON, "MXPROF_QUIET": "1"})
    subprocess.run([sys.executable, "workload.py"], cwd=folder, env=env, check=True)
    return (folder / "profile.json").read_text().rstrip().splitlines()


def write_repeated(lines: list[str], path: Path, size: int) -> None:
    """Each copy has later times and step numbers than the one before."""
    events = [line.rstrip(", ") for line in lines[1:-1]]
    timed = [e for e in events if '"ts":' in e and not re.search('"cat":"(setup|process)"', e)]
    metadata = [event for event in events if '"ts":' not in event]
    spans = [event for event in map(json.loads, timed) if event["ph"] == "X"]
    period = max(span["ts"] + span["dur"] for span in spans) - min(span["ts"] for span in spans)
    steps = sum(span["cat"] == "step" for span in spans)
    # In turn: text, a key, and its number.
    pieces = re.split(r'("ts":|"step":|"index":)([\d.]+)', ",\n".join(timed))
    numbers = [(key == '"ts":', float(value)) for key, value in zip(pieces[1::3], pieces[2::3])]
    with path.open("w") as file:
        file.write(lines[0] + "\n" + ",\n".join(metadata))
        copy = 0
        while file.tell() < size:
            pieces[2::3] = [
                f"{value + copy * period:.3f}" if is_time else f"{value + copy * steps:.0f}"
                for is_time, value in numbers
            ]
            file.write(",\n" + "".join(pieces))
            copy += 1
        file.write("\n]}")


def measure(path: Path) -> tuple[int, float, float]:
    """Events read, and the whole command's seconds and peak megabytes."""
    command = [sys.executable, "-c", COMMAND, "summary", "--format", "json", str(path)]
    began = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    seconds = time.monotonic() - began
    peak = re.search(r"VmHWM:\s*(\d+) kB", done.stderr)
    if done.returncode or not peak:
        sys.exit(f"mxprof summary failed:\n{done.stderr}")
    events = json.loads(done.stdout)["run"]["events"]
    return events, seconds, int(peak[1]) * 1024 / 1e6


def seconds_to_decode(path: Path) -> float:
    """With no analysis."""
    began = time.monotonic()
    for _ in Trace(path).batches():
        pass
    return time.monotonic() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--workload", choices=WORKLOADS, action="append")
    args = parser.parse_args()
    print(
        f"Targets: {TARGET_EVENTS_PER_SECOND:,} events a second, in under {TARGET_MEGABYTES} MB. "
        f"Times are the median of {args.repeats}.\n"
    )
    measuring.print_heading(
        "Trace", "File MB", "Events", "Thousands a second", "Decoding alone", "Peak MB", "Met"
    )
    met = []
    for workload in args.workload or WORKLOADS:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "large.json")
            write_repeated(record(Path(folder), WORKLOADS[workload]), path, args.megabytes * 10**6)
            runs = [(*measure(path), seconds_to_decode(path)) for _ in range(args.repeats)]
            events, times, peaks, decoding_times = zip(*runs)
            speed = events[0] / statistics.median(times)
            met.append(speed >= TARGET_EVENTS_PER_SECOND and max(peaks) < TARGET_MEGABYTES)
            rates = [
                measuring.median_with_interval([events[0] / t / 1000 for t in each], 0, "")
                for each in (times, decoding_times)
            ]
            measuring.print_row(
                workload,
                f"{path.stat().st_size / 1e6:,.0f}",
                f"{events[0]:,}",
                *rates,
                f"{max(peaks):.0f}",
                "yes" if met[-1] else "NO",
            )
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
