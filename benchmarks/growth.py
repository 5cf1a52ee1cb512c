"""Measures how the time to read a trace grows with ten times the phases, entries or threads.

    python benchmarks/growth.py

The exit status is 1 if it grows faster than the file, by more than timings vary.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path

import measuring
from reader import record

from mxprof.analysis.summary import summarize
from mxprof.trace import Trace

SETUP = """
import threading
from mxnet import autograd, gluon, nd
net = gluon.nn.Dense(4, in_units=4)
net.initialize()
trainer, x = gluon.Trainer(net.collect_params(), "sgd"), nd.ones((1, 4))
def predict():
    net(x).asnumpy()
def train():
    with autograd.record():
        loss = net(x)
    loss.backward()
    trainer.step(1)
"""
# Each program, for a number of what grows.
PROGRAMS = {
    "loops": lambda n: "for _ in range(10): predict()\nnd.exp(x).asnumpy()\n" * n,
    "epochs": lambda n: (
        f"for epoch in range({n}):\n  for _ in range(4): train()\n  for _ in range(4): predict()"
    ),
    "threads": lambda n: (
        f"for _ in range({n}):\n"
        "  thread = threading.Thread(target=lambda: [predict() for _ in range(10)])\n"
        "  thread.start(), thread.join()"
    ),
}
SIZES = (300, 3000)
PAIRS = 5
TOLERANCE = 1.3


def seconds_to_summarize(path: Path) -> float:
    began = time.process_time()
    summarize(Trace(path))
    return time.process_time() - began


def main() -> int:
    measuring.print_heading(f"From {SIZES[0]} to {SIZES[1]}", "File", "Time", "Met")
    met = []
    for name, program in PROGRAMS.items():
        with tempfile.TemporaryDirectory() as folder:
            small, large = paths = [Path(folder, f"{size}.json") for size in SIZES]
            for size, path in zip(SIZES, paths):
                path.write_text("\n".join(record(Path(folder), SETUP + program(size))))
            growth = large.stat().st_size / small.stat().st_size
            ratios = [
                seconds_to_summarize(large) / seconds_to_summarize(small) for _ in range(PAIRS)
            ]
            met.append(statistics.median(ratios) <= TOLERANCE * growth)
            ratio = measuring.median_with_interval(ratios, 1, " times")
            measuring.print_row(name, f"{growth:.1f} times", ratio, "yes" if met[-1] else "NO")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
