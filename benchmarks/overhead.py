"""What mxprof adds to a whole process, beside what the tools that it replaces add."""

from __future__ import annotations

import argparse
import re
import statistics
import sys
from functools import partial
from typing import NamedTuple

import measuring
from measuring import OFF, ON, PAUSED, WORKLOADS, built_in


class Case(NamedTuple):
    title: str
    target: float


CASES = {
    "tiny": Case("100,000 tiny `x + 1`", 1.10),
    "lstm": Case("Unrolled LSTM cell, training", 1.10),
    "tutorial": Case("The tutorial's network, training", 1.02),
    "gluonts": Case("GluonTS's DeepAR, training", 1.05),
    "server": Case("A threaded server's p99 latency", 1.05),
    "tiny-paused": Case("The tiny operators, paused", 1.04),
    "lstm-paused": Case("The LSTM cell, paused", 1.10),
}
PY_SPY = [measuring.PY_SPY, "record", "--subprocesses", "--output", "py-spy.svg", "--"]


def require_whole(workload: str, run: measuring.Measured) -> None:
    if run.dropped:
        sys.exit(f"{workload}: events were dropped, so the time means nothing")


def seconds(workload: str, variables: dict[str, str], under: list[str]) -> float:
    """The latency that the workload prints, or else the time of its process."""
    run = measuring.measure([WORKLOADS, workload], variables, under)
    if variables is ON:
        require_whole(workload, run)
    latency = re.search(r"(?m)^p99 (\S+)$", run.output)
    return float(latency[1]) if latency else run.seconds


def ratios_in_turns(workload: str, variables: dict[str, str]) -> tuple[float, float]:
    """Of the time, and of the CPU time."""
    plain, profiled = measuring.in_turns([WORKLOADS, workload], OFF, variables)
    require_whole(workload, profiled)
    return profiled.seconds / plain.seconds, profiled.cpu_seconds / plain.cpu_seconds


def cell(ratios: list[float]) -> str:
    return measuring.median_with_interval(ratios, 3, "x") if ratios else "-"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=21, help="for mxprof")
    parser.add_argument("--peer-pairs", type=int, default=3, help="for the others; may be 0")
    parser.add_argument("--turn-pairs", type=int, default=6, help="taking turns; may be 0")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    measuring.print_heading(
        *("Workload", "Unprofiled", "mxprof", "Built-in, MODE=15", "Built-in and py-spy"),
        *("mxprof, in turns", "Its CPU time", "Target"),
    )
    is_missed = False
    for name in args.only:
        case, (workload, _, is_paused) = CASES[name], name.partition("-")
        ours, peer_pairs = (PAUSED, 0) if is_paused else (ON, args.peer_pairs)
        profilers = [
            (ours, [], args.pairs),
            (built_in(15), [], peer_pairs),
            (built_in(15), PY_SPY, peer_pairs),
        ]
        plain = partial(seconds, workload, OFF, [])
        plain()  # fills the page cache
        unprofiled, cells = [], []
        for variables, under, count in profilers:
            pairs = measuring.in_pairs(count, plain, partial(seconds, workload, variables, under))
            ratios = [profiled / without for without, profiled in pairs]
            unprofiled += [without for without, _ in pairs]
            cells.append(cell(ratios))
            is_missed |= variables is ours and statistics.median(ratios) > case.target
        # A request that is stopped halfway has no meaningful latency.
        count = 0 if workload == "server" else args.turn_pairs
        turns = [ratios_in_turns(workload, ours) for _ in range(count)]
        cells += (cell([pair[column] for pair in turns]) for column in (0, 1))
        usual = f"{statistics.median(unprofiled):.2g} s"
        measuring.print_row(case.title, usual, *cells, f"{case.target:.2f}x")
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
