"""What stacks and sampling add to the overhead, in points: hundredths of the unprofiled run."""

from __future__ import annotations

import argparse
import statistics
import sys
from functools import partial

import measuring
from measuring import OFF, ON, WORKLOADS
from overhead import TITLES

WITHOUT = {**ON, "MXPROF_STACKS": "0", "MXPROF_SAMPLE_RATE": "0"}
MOST_POINTS = 3


def seconds(workload: str, variables: dict[str, str]) -> float:
    return measuring.measure([WORKLOADS, workload], variables).seconds


def wall_points(workload: str, count: int) -> list[float]:
    plain = statistics.median(seconds(workload, OFF) for _ in range(3))
    pairs = measuring.in_pairs(count, *(partial(seconds, workload, side) for side in (WITHOUT, ON)))
    return [100 * (with_them - without) / plain for without, with_them in pairs]


def cpu_points(workload: str) -> tuple[float, float]:
    """Of the agent without them, and of them."""
    runs = measuring.side_by_side([WORKLOADS, workload], OFF, WITHOUT, ON)
    plain, without, with_them = (run.cpu_seconds for run in runs)
    return 100 * (without - plain) / plain, 100 * (with_them - without) / plain


def main() -> int:
    titles = {name: title for name, (title, _) in TITLES.items()}
    titles["gluonts"] = "GluonTS's DeepAR, training"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=15, help="for wall time; may be 0")
    parser.add_argument("--cpu-rounds", type=int, default=6, help="side by side; may be 0")
    parser.add_argument("--only", nargs="+", choices=titles, default=list(titles))
    args = parser.parse_args()
    measuring.print_heading("Workload", "Wall time", "CPU time", "The rest of mxprof, CPU time")
    is_missed = False
    for workload in args.only:
        wall = wall_points(workload, args.pairs) if args.pairs else []
        rounds = [cpu_points(workload) for _ in range(args.cpu_rounds)]
        rest, cpu = ([points[index] for points in rounds] for index in (0, 1))
        cells = (measuring.median_with_interval(c, 1, "") if c else "-" for c in (wall, cpu, rest))
        measuring.print_row(titles[workload], *cells)
        is_missed |= any(statistics.median(c) > MOST_POINTS for c in (wall, cpu) if c)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
