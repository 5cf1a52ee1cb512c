"""Instructions for each operator, counted by Valgrind. They show gains that noise hides in times.

Under Valgrind the program is about 50 times as slow, so what the agent does by the clock counts
for too much. The sampler is therefore off.
"""

from __future__ import annotations

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring

LENGTHS = {"tiny": 0.03, "lstm": 0.067}
# Counting begins after a first round, which has the costs that come only once.
PROGRAM = f"""
import os, runpy, subprocess, sys, time
import mxnet as mx
def control(*arguments):
    mx.nd.waitall()
    time.sleep(1)  # for the collector
    command = ["callgrind_control", *arguments, str(os.getpid())]
    subprocess.run(command, check=True, env={{"PATH": os.environ["PATH"]}})
workload = runpy.run_path({measuring.WORKLOADS!r})[sys.argv[1]]
workload(float(sys.argv[2]))
control("--instr=on")
workload(float(sys.argv[2]))
control("--dump")
"""
CALLGRIND = "valgrind --tool=callgrind --instr-atstart=no --fair-sched=yes --separate-threads=yes"
SETTINGS = {"MXPROF_SAMPLE_RATE": "0", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}


def count(workload: str, variables: dict[str, str]) -> tuple[int, int, int]:
    """The instructions of the program's threads and of the agent's, and the operators counted."""
    command = [*CALLGRIND.split(), sys.executable, "-c", PROGRAM, workload, str(LENGTHS[workload])]
    env = measuring.environment({**SETTINGS, **variables})
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        threads = [file.read_text() for file in Path(folder).glob("callgrind.out.*.1-*")]
    if done.returncode:
        sys.exit(f"{workload} failed:\n{done.stderr}")
    totals = [0, 0]
    for text in threads:
        is_agents = "_native.abi3.so" in text and "libmxnet.so" not in text
        totals[is_agents] += sum(map(int, re.findall(r"(?m)^totals: (\d+)", text)))
    operators = re.findall(r"([\d,]+) operators ran", done.stderr) or ["0"]
    return totals[0], totals[1], int(operators[0].replace(",", "")) // 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=LENGTHS, default=list(LENGTHS))
    workloads = parser.parse_args().only
    if not shutil.which("valgrind"):
        sys.exit("This needs Valgrind: apt install valgrind")
    measuring.print_heading("Workload", "Unprofiled", "Added to its threads", "The agent's threads")
    for workload in workloads:
        plain, _, _ = count(workload, measuring.OFF)
        programs, agents, operators = count(workload, measuring.ON)
        cells = (f"{total / operators:,.0f}" for total in (plain, programs - plain, agents))
        measuring.print_row(workload, *cells)


if __name__ == "__main__":
    main()
