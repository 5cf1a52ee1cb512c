"""Whole-process time under mxprof and under the built-in profiler, against the unprofiled run."""

from __future__ import annotations

import argparse
import statistics
import sys
from functools import partial

import measuring
from measuring import OFF, ON, PAUSED, WORKLOADS, built_in

TITLES = {
    "tiny": ("100,000 tiny `x + 1`", 1.10),
    "lstm": ("Unrolled LSTM cell, 35 time steps, training", 1.10),
    "tutorial": ("The tutorial's network, training", 1.03),
    "tiny-paused": ("100,000 tiny `x + 1`, paused", 1.04),
    "lstm-paused": ("Unrolled LSTM cell, paused", 1.10),
}


def require_whole(workload: str, run: measuring.Measured) -> None:
    if run.dropped:
        sys.exit(f"{workload}: events were dropped, so the time means nothing")


def seconds(workload: str, variables: dict[str, str]) -> float:
    run = measuring.measure([WORKLOADS, workload], variables)
    if variables is ON:
        require_whole(workload, run)
    return run.seconds


def cpu_ratio(workload: str, variables: dict[str, str]) -> float:
    plain, profiled = measuring.side_by_side([WORKLOADS, workload], OFF, variables)
    require_whole(workload, profiled)
    return profiled.cpu_seconds / plain.cpu_seconds


def cell(ratios: list[float]) -> str:
    return measuring.median_with_interval(ratios, 3, "x") if ratios else "-"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=21, help="for mxprof")
    parser.add_argument("--peer-pairs", type=int, default=6, help="for the built-in; may be 0")
    parser.add_argument("--cpu-pairs", type=int, default=6, help="side by side; may be 0")
    parser.add_argument("--only", nargs="+", choices=TITLES, default=list(TITLES))
    args = parser.parse_args()
    measuring.print_heading(
        "Workload",
        "Unprofiled",
        "mxprof",
        "Built-in, MODE=15",
        "Built-in, MODE=3",
        "mxprof, CPU time",
        "Target",
    )
    is_missed = False
    for case in args.only:
        (title, target), (workload, _, is_paused) = TITLES[case], case.partition("-")
        ours, peer_pairs = (PAUSED, 0) if is_paused else (ON, args.peer_pairs)
        profilers = [(ours, args.pairs), (built_in(15), peer_pairs), (built_in(3), peer_pairs)]
        seconds(workload, OFF)  # fills the page cache
        unprofiled, cells = [], []
        for variables, count in profilers:
            sides = (partial(seconds, workload, side) for side in (OFF, variables))
            pairs = measuring.in_pairs(count, *sides)
            ratios = [profiled / plain for plain, profiled in pairs]
            unprofiled += [plain for plain, _ in pairs]
            cells.append(cell(ratios))
            is_missed |= variables is ours and statistics.median(ratios) > target
        cells.append(cell([cpu_ratio(workload, ours) for _ in range(args.cpu_pairs)]))
        measuring.print_row(
            title, f"{statistics.median(unprofiled):.1f} s", *cells, f"{target:.2f}x"
        )
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
