"""Kills at random moments, and forks under load. Exits 1 on a hang, a changed status, an
unreadable trace, or a loss beyond the promise."""

from __future__ import annotations

import argparse
import collections
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import measuring

PATIENCE_SECONDS = 60
MOST_LOST_MS = 250
ON = {**measuring.ON, "MXPROF_SAMPLE_RATE": "1000"}

# Profiled or not, Python discards a KeyboardInterrupt that lands in an array's __del__.
BUSY = """
import _thread, os, signal, sys, time
from mxnet import nd
def interrupt_again():
    time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)
def discarded(error):
    if error.exc_type is KeyboardInterrupt and error.object.__name__ == "__del__":
        _thread.start_new_thread(interrupt_again, ())
sys.unraisablehook = discarded
x = nd.ones((50, 50))
print(flush=True)
while True:
    for _ in range(100):
        y = nd.dot(x, x) + 1
    y.wait_to_read()
"""
# Unprofiled, MXNet hangs if one thread forks while another is inside it. So the load is queued
# operators, a writer that is behind, and children that write at the same time.
FORKING = """
import os, signal, sys
from mxnet import nd
x, children = nd.ones((50, 50)), {}
def reap():
    pid, status = os.wait()
    assert status == children.pop(pid), status
for number in range(int(sys.argv[1])):
    for _ in range(200):
        nd.dot(x, x)
    is_killed = number % 3 == 0
    pid = os.fork()
    if not pid:
        nd.exp(x).wait_to_read()
        if is_killed:
            os.kill(os.getpid(), signal.SIGTERM)
        os._exit(7)
    children[pid] = signal.SIGTERM if is_killed else 7 << 8
    if len(children) > 3:
        reap()
while children:
    reap()
nd.waitall()
"""


def mxprof(folder: str, *arguments: str) -> None:
    command = [sys.executable, "-m", "mxprof", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"unreadable trace: {done.stderr}")


def kill_once(number: int, delay: float) -> tuple[bool, float]:
    """Whether the file was torn, and the milliseconds from its last event to the signal."""
    with tempfile.TemporaryDirectory() as folder:
        env, command = measuring.environment(ON), [sys.executable, "-c", BUSY]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
            try:
                process.stdout.readline()
                time.sleep(delay)
                killed_at = time.time_ns()
                process.send_signal(number)
                if process.wait(PATIENCE_SECONDS) != -number:
                    sys.exit(f"signal {number} gave status {process.returncode}")
            except subprocess.TimeoutExpired:
                process.kill()
                sys.exit(f"signal {number} did not end it:\n{process.stderr.read().decode()}")
            finally:
                process.kill()
        path, is_torn = Path(folder, "profile.json"), False
        try:
            trace = json.loads(path.read_bytes())
        except ValueError:
            if number != signal.SIGKILL:
                raise
            mxprof(folder, "merge", "profile.json", "-o", "whole.json")
            trace, is_torn = json.loads(Path(folder, "whole.json").read_bytes()), True
    # Start-up's spans end long before the loop begins, with no event in between to lose.
    spans = (e for e in trace["traceEvents"] if e["ph"] == "X" and e["cat"] != "setup")
    ends = [span["ts"] + span["dur"] for span in spans]
    killed_us = (killed_at - trace["otherData"]["origin_unix_ns"]) / 1000
    return is_torn, (killed_us - max(ends)) / 1000 if ends else delay * 1000


def fork_many(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = measuring.environment({**ON, "MXPROF_QUIET": "1"})
        command = [sys.executable, "-c", FORKING, str(count)]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=PATIENCE_SECONDS + count)
        events = json.loads(Path(folder, "profile.json").read_bytes())["traceEvents"]
    names = collections.Counter(e["name"] for e in events if e.get("cat") == "operator")
    if (names["exp"], names["dot"]) != (count, 200 * count):
        sys.exit(f"operators were lost or doubled: {names}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--forks", type=int, default=500)
    args = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    fork_many(args.forks)
    print(f"{args.forks} forks: every status as expected, every operator there once")
    chance = random.Random(0)
    signals = [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT] * args.kills
    results = [kill_once(number, chance.uniform(0, 0.6)) for number in signals[: args.kills]]
    most_lost = max((lost for _, lost in results), default=0)
    torn = sum(is_torn for is_torn, _ in results)
    print(f"{args.kills} kills: every status as expected, every trace readable, {torn} torn")
    print(f"at most {most_lost:.0f} ms were lost, of {MOST_LOST_MS} allowed")
    return int(most_lost > MOST_LOST_MS)


if __name__ == "__main__":
    sys.exit(main())
