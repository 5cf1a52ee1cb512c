"""Long jobs under a size limit, kills at random moments, and forks under load. Exits 1 on a hang, a
changed status, an unreadable trace, or a promise that does not hold."""

from __future__ import annotations

import argparse
import contextlib
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import measuring
import psutil
import soak_kills

JOBS = Path(__file__).resolve().with_name("soak_jobs.py")
MAX_SIZE = 20_000_000
MOST_GROWTH_MB, MOST_SECONDS_OFF = 2.0, 10.0


class Reading(NamedTuple):
    time: float
    rss: int
    written: int


def _watch(job: psutil.Popen, trace: Path) -> tuple[list[Reading], int]:
    """Also returns the largest that the file was."""
    readings, largest = [], 0
    while job.poll() is None:
        with contextlib.suppress(OSError, psutil.Error):
            largest = max(largest, trace.stat().st_size)
            with open(f"/proc/{job.pid}/task/{_flusher_of(job)}/io") as counters:
                written = int(counters.read().split()[3])
            readings.append(Reading(time.time(), job.memory_info().rss, written))
        time.sleep(0.2)
    return readings, max(largest, trace.stat().st_size)


def _flusher_of(job: psutil.Popen) -> int | None:
    names = Path(f"/proc/{job.pid}/task").glob("*/comm")
    return next((int(n.parent.name) for n in names if n.read_text() == "mxprof-flusher\n"), None)


def _part(readings: list[Reading], start: float, end: float) -> list[Reading]:
    return readings[round(start * len(readings)) : round(end * len(readings))]


def long_job(kind: str, seconds: float, folder: Path) -> dict[str, tuple[str, bool]]:
    """For each promise: what was found, and whether it holds."""
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(JOBS, folder)
    settings = {"MXPROF_MAX_SIZE": str(MAX_SIZE), "MXPROF_QUIET": "1", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, JOBS.name, kind, str(seconds)]
    env, trace = measuring.environment({**measuring.ON, **settings}), folder / "profile.json"
    job = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.PIPE)
    readings, largest = _watch(job, trace)
    facts = json.loads(job.stdout.read())
    summary = json.loads(soak_kills.mxprof(str(folder), "summary", "--format", "json", trace.name))

    # The file is full well before the first, and the slowdown comes after the second.
    early, late = _part(readings, 0.2, 0.3), _part(readings, 0.78, 0.88)
    first, last = (statistics.median(r.rss for r in part) / 1e6 for part in (early, late))
    rate = (late[-1].written - early[0].written) / (late[-1].time - early[0].time)
    passes = sum(row["count"] for row in summary["operators"] if row["name"] == "Convolution")
    counts = (summary["steps"]["count"], passes)
    slowdown = next((f for f in summary["findings"] if f["kind"] == "slowdown"), None)
    origin = json.loads(trace.read_bytes())["otherData"]["origin_unix_ns"] / 1e9
    off = origin + slowdown["slowdown"]["at_ms"] / 1000 - facts["slow_from"] if slowdown else 0
    return {
        "RSS": (f"{first:.1f} MB, then {last:.1f} MB", last - first <= MOST_GROWTH_MB),
        "Largest file": (
            f"{largest / 1e6:.2f} MB",
            largest <= MAX_SIZE and summary["run"]["truncated"],
        ),
        "Written once full": (f"{rate / 1e6:.2f} MB/s", True),
        "Steps and passes": (
            f"{counts[0]:,} and {counts[1]:,}",
            counts == (facts["steps"], facts["passes"]) and not summary["dropped_events"],
        ),
        "Slowdown": (
            slowdown["message"] if slowdown else "not found",
            bool(slowdown) and slowdown["src"] == f"{JOBS.name}:{facts['line']}",
        ),
        "Its start is off by": (f"{off:.1f} s", abs(off) <= MOST_SECONDS_OFF),
    }


def long_jobs(minutes: float, keep: Path | None) -> bool:
    kinds = ("training", "server")
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        top = keep or Path(folder)
        results = list(pool.map(lambda kind: long_job(kind, 60 * minutes, top / kind), kinds))
    measuring.print_heading(f"{minutes:g} minutes", *kinds)
    for promise in results[0]:
        cells = (result[promise] for result in results)
        measuring.print_row(promise, *(text + " FAILED" * (not holds) for text, holds in cells))
    return all(holds for result in results for _, holds in result.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="of the two jobs, side by side")
    parser.add_argument("--keep", type=Path, help="a folder for their traces")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--at-once", type=int, default=2, help="programs that are being killed")
    parser.add_argument("--forks", type=int, default=500)
    args = parser.parse_args()
    if args.forks:
        soak_kills.fork_many(args.forks)
    has_passed = not args.minutes or long_jobs(args.minutes, args.keep)
    has_passed &= not args.kills or soak_kills.kill_many(args.kills, args.at_once)
    return int(not has_passed)


if __name__ == "__main__":
    sys.exit(main())
