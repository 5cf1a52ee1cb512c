"""For soak.py: kills at random moments, and forks under load."""

from __future__ import annotations

import collections
import contextlib
import gzip
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import measuring

PATIENCE_SECONDS = 60
MOST_LOST_MS, MOST_LOST_MS_WHEN_FULL = 250, 3000
ON = {**measuring.ON, "MXPROF_SAMPLE_RATE": "1000"}

# Profiled or not, Python discards a KeyboardInterrupt that lands in an array's __del__.
BUSY = """
import _thread, os, signal, sys, time
from mxnet import gluon, nd
def interrupt_again():
    time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)
def discarded(error):
    if error.exc_type is KeyboardInterrupt and error.object.__name__ == "__del__":
        _thread.start_new_thread(interrupt_again, ())
sys.unraisablehook = discarded
x, net = nd.ones((50, 50)), gluon.nn.Activation("relu")
print(flush=True)
while True:
    for _ in range(100):
        y = net(nd.dot(x, x) + 1)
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


class Kill(NamedTuple):
    """One that `is_aimed` waits until a write is under way."""

    number: int
    delay: float
    max_size: int
    name: str
    is_aimed: bool


class Outcome(NamedTuple):
    kill: Kill
    is_full: bool
    is_torn: bool
    has_history: bool
    lost_ms: float


def mxprof(folder: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "mxprof", *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"unreadable trace: {done.stderr}")
    return done.stdout


def _await_write(path: Path) -> None:
    """The cursor, at the file's start, ends in a `d` meanwhile."""
    deadline = time.monotonic() + 5
    with path.open("rb") as file:
        while b' d"' not in os.pread(file.fileno(), 200, 0) and time.monotonic() < deadline:
            pass


def _run_until_killed(folder: str, kill: Kill) -> int:
    """Returns the time of the signal."""
    settings = {"MXPROF_MAX_SIZE": str(kill.max_size), "MXPROF_OUTPUT": kill.name}
    env, command = measuring.environment({**ON, **settings}), [sys.executable, "-c", BUSY]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=env, **pipes) as process:
        try:
            process.stdout.readline()
            time.sleep(kill.delay)
            if kill.is_aimed:
                _await_write(Path(folder, kill.name))
            os.kill(process.pid, kill.number)
            killed_at = time.time_ns()
            if process.wait(PATIENCE_SECONDS) != -kill.number:
                sys.exit(f"signal {kill.number} gave status {process.returncode}")
        except subprocess.TimeoutExpired:
            process.kill()
            sys.exit(f"signal {kill.number} did not end it:\n{process.stderr.read().decode()}")
        finally:
            process.kill()
    return killed_at


def _load(path: Path) -> dict | None:
    with contextlib.suppress(ValueError, EOFError, OSError, zlib.error):
        data = path.read_bytes()
        return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
    return None


def kill_once(kill: Kill) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        killed_at, path = _run_until_killed(folder, kill), Path(folder, kill.name)
        if path.stat().st_size > kill.max_size:
            sys.exit(f"{path.stat().st_size} bytes after {kill}")
        mxprof(folder, "summary", kill.name)
        trace = _load(path)
        is_torn = trace is None
        if is_torn and kill.number != signal.SIGKILL:
            sys.exit(f"the trace is torn after {kill}")
        if is_torn:
            mxprof(folder, "merge", kill.name, "-o", "whole.json")
            trace = _load(Path(folder, "whole.json"))
    events = trace["traceEvents"]
    # Start-up's spans end long before the loop begins, with no event in between to lose.
    ends = [e["ts"] + e["dur"] for e in events if e["ph"] == "X" and e["cat"] != "setup"]
    history = [e["args"]["until"] for e in events if e["name"] == "mxprof_interval"]
    killed_us = (killed_at - trace["otherData"]["origin_unix_ns"]) / 1000
    lost_ms = (killed_us - max(ends + history)) / 1000 if ends or history else kill.delay * 1000
    is_full = any(e["name"] == "mxprof_process" and e["args"]["truncated"] for e in events)
    return Outcome(kill, is_full, is_torn, bool(history), lost_ms)


def _random_kill(chance: random.Random) -> Kill:
    number = chance.choice([*[signal.SIGKILL] * 4, signal.SIGTERM, signal.SIGINT])
    name = "profile.json.gz" if chance.random() < 0.1 else "profile.json"
    if chance.random() < 0.3:
        return Kill(number, chance.uniform(0, 0.6), 10**9, name, False)
    size = round(10 ** chance.uniform(4.5, 7))
    is_aimed = number == signal.SIGKILL and name == "profile.json" and chance.random() < 0.1
    return Kill(number, chance.uniform(0, 3), size, name, is_aimed)


def kill_many(count: int, at_once: int) -> bool:
    """Whether each kill lost no more than is promised."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has it ignored
    chance = random.Random(0)
    with ThreadPoolExecutor(at_once) as pool:
        outcomes = list(pool.map(kill_once, [_random_kill(chance) for _ in range(count)]))
    print(f"{count} kills: every status as expected, every trace readable and within its limit")
    groups = collections.defaultdict(list)
    for outcome in outcomes:
        groups[outcome.kill.is_aimed, outcome.is_full].append(outcome)
    measuring.print_heading("Kills", "File", "Count", "Torn", "With history", "Most ms lost")
    has_passed = True
    for (is_aimed, is_full), own in sorted(groups.items()):
        most_lost = max(outcome.lost_ms for outcome in own)
        has_passed &= most_lost <= (MOST_LOST_MS_WHEN_FULL if is_full else MOST_LOST_MS)
        measuring.print_row(
            "In mid-write" if is_aimed else "At random",
            "Full" if is_full else "Not full",
            len(own),
            sum(outcome.is_torn for outcome in own),
            sum(outcome.has_history for outcome in own),
            f"{most_lost:.0f}",
        )
    return has_passed


def fork_many(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        env = measuring.environment({**ON, "MXPROF_QUIET": "1"})
        command = [sys.executable, "-c", FORKING, str(count)]
        subprocess.run(command, cwd=folder, env=env, check=True, timeout=PATIENCE_SECONDS + count)
        events = json.loads(Path(folder, "profile.json").read_bytes())["traceEvents"]
    names = collections.Counter(e["name"] for e in events if e.get("cat") == "operator")
    if (names["exp"], names["dot"]) != (count, 200 * count):
        sys.exit(f"operators were lost or doubled: {names}")
    print(f"{count} forks: every status as expected, every operator there once")
