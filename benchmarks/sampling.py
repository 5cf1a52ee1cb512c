"""Each function's share by mxprof's samples, by py-spy's and by timers, all in the same run."""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Mapping

import measuring

PROGRAMS = {
    "one_thread": "One thread",
    "two_threads": "A thread that feeds a queue",
    "workers": "Two DataLoader workers",
}
# For each kind of time: the weight for `mxprof export`, and py-spy's options.
KINDS = {"running": ("python", []), "wall": ("wall", ["--idle"])}
MOST_POINTS = 5
# With --nonblocking it would drop the stacks that change as it reads, as MXNet's deep ones do.
PY_SPY = ["record", "--subprocesses", "--format", "raw", "--output", "py-spy.txt"]


def mxprof(folder: Path, *arguments: str) -> str:
    command = [sys.executable, "-m", "mxprof", *arguments, "profile.json"]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def read_folded(path: Path) -> Iterator[tuple[set[str], int]]:
    for line in path.read_text().splitlines():
        stack, _, value = line.rpartition(" ")
        yield {frame.partition(" (")[0] for frame in stack.split(";")}, int(value)


def exported(folder: Path, weight: str) -> list[tuple[set[str], int]]:
    mxprof(folder, "export", "--weight", weight, "-o", "folded.txt")
    return list(read_folded(folder / "folded.txt"))


def in_percent(amounts: Mapping[str, float]) -> dict[str, float]:
    return {name: 100 * amount / sum(amounts.values()) for name, amount in amounts.items()}


def run_once(program: str, kind: str, folder: Path) -> list[dict[str, float]]:
    """The shares by mxprof, by py-spy and by timers."""
    weight, options = KINDS[kind]
    script = Path(__file__).resolve().with_name("timed_programs.py")
    spy = [measuring.PY_SPY, *PY_SPY, *options]
    env = measuring.environment({**measuring.ON, "OMP_NUM_THREADS": "1"})
    # py-spy's status says nothing about the program's.
    done = subprocess.run(
        [*spy, "--", sys.executable, script, program], cwd=folder, env=env, capture_output=True
    )
    if not (folder / "timers.json").exists():
        sys.exit(f"{program} failed:\n{done.stderr.decode()}")
    timers = json.loads((folder / "timers.json").read_text())[kind]
    sampled = [
        {name: sum(value for names, value in stacks if name in names) for name in timers}
        for stacks in (exported(folder, weight), list(read_folded(folder / "py-spy.txt")))
    ]
    return [in_percent(amounts) for amounts in (*sampled, timers)]


def folded_operators_off_by_us(folder: Path) -> float:
    operators = json.loads(mxprof(folder, "summary", "--format", "json"))["operators"]
    folded = sum(value for _, value in exported(folder, "operators"))
    return abs(folded - 1000 * sum(operator["total_ms"] for operator in operators))


def largest_gap(first: Mapping[str, float], second: Mapping[str, float]) -> float:
    return max(abs(first[name] - second[name]) for name in first)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--verbose", action="store_true", help="print each function's shares")
    args = parser.parse_args()
    measuring.print_heading(
        "Program", "Time", "mxprof and timers", "mxprof and py-spy", "py-spy and timers"
    )
    worst_points = worst_us = 0.0
    for program in args.only:
        for kind in KINDS:
            gaps = []
            for _ in range(args.runs):
                with tempfile.TemporaryDirectory() as folder:
                    ours, spy, timers = run_once(program, kind, Path(folder))
                    worst_us = max(worst_us, folded_operators_off_by_us(Path(folder)))
                gaps.append([largest_gap(*p) for p in ((ours, timers), (ours, spy), (spy, timers))])
                worst_points = max(worst_points, *gaps[-1][:2])
                for name in timers if args.verbose else ():
                    print(f"{name:20} {ours[name]:5.1f} {spy[name]:5.1f} {timers[name]:5.1f}")
            cells = (measuring.median_with_interval(column, 1, "") for column in zip(*gaps))
            measuring.print_row(PROGRAMS[program], kind.capitalize(), *cells)
    print(f"Folded operator stacks differ from the summary by at most {worst_us:.1f} µs")
    return int(worst_points > MOST_POINTS or worst_us > 1)


if __name__ == "__main__":
    sys.exit(main())
