"""Measures the gate on the workloads of gate_workload.py. Each comparison judges time too.

The targets are at most 1 false alarm and 1 miss in 20.
"""

from __future__ import annotations

import itertools
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, Sequence

from gate_measuring import busy_process, cached_profile, compare, print_table

from mxprof.gate.profile import Profile
from mxprof.gate.results import Change, Comparison
from mxprof.launch import profiled_environment

SCRIPT = Path(__file__).with_name("gate_workload.py")
WORKLOADS = {
    "mlp": "perceptron, hybridized training",
    "cnn": "convolutions, eager training",
    "lstm": "LSTM, eager inference",
}
STEPS = 20
COMPARISONS = 20
MOST_WRONG = 1 / 20
UNCHANGED_IN_ROUND = 4


class Plant(NamedTuple):
    """`amount` is a share of the base's width, window, peak or step."""

    kind: str
    amount: float
    title: str

    @property
    def key(self) -> str:
        return f"{self.kind}{self.amount:.0%}".rstrip("%")


REQUIRED = (
    Plant("sync", 0, "A new sync in each step"),
    Plant("layer", 0, "An extra layer"),
    Plant("wider", 0.5, "One layer 50% wider"),
    Plant("slower", 0.5, "One layer with 50% more work, same shapes"),
    Plant("memory", 0.25, "25% more peak memory"),
    Plant("python", 1.0, "Python that doubles the step"),
)
SLOWDOWNS = (*(Plant("slower", amount, "") for amount in (0.25, 0.35)), REQUIRED[3])


class Workload:
    """Records a workload's runs. Two checkouts take turns, and in the second all lines moved."""

    def __init__(self, name: str, folder: Path, rounds: int, runs: int) -> None:
        self.name, self._folder, self._rounds, self._runs = name, folder / name, rounds, runs
        self._unchanged_count = rounds * UNCHANGED_IN_ROUND + 1
        for checkout, lead in (("first", ""), ("second", "\n" * 3)):
            script = self._folder / checkout / SCRIPT.name
            if not script.exists():  # Kept runs go with the script that made them.
                script.parent.mkdir(parents=True, exist_ok=True)
                script.write_text(lead + SCRIPT.read_text())

    def record(self) -> None:
        self._run("quiet-0", 0)
        for number in range(self._rounds):
            for index in range(UNCHANGED_IN_ROUND):
                serial = number * UNCHANGED_IN_ROUND + index + 1
                self._run(f"quiet-{serial}", serial % 2)
            for plant in dict.fromkeys([*REQUIRED, *SLOWDOWNS]):
                self._run(f"{plant.key}-{number}", 1, plant.kind, str(self._amount(plant, number)))
        with busy_process():
            for serial in range(self._unchanged_count):
                self._run(f"busy-{serial}", serial % 2)

    def _amount(self, plant: Plant, number: int) -> float:
        recent = self._profiles("quiet", range((number + 1) * UNCHANGED_IN_ROUND + 1))
        if plant.kind == "memory":
            return plant.amount * statistics.median(p.peaks["cpu/0"].lowest for p in recent)
        if plant.kind == "python":
            return plant.amount * statistics.median(p.main.times[0].median_step for p in recent)
        return plant.amount

    def _run(self, label: str, checkout: int, *plant: str) -> None:
        printed = self._folder / f"{label}.txt"
        if printed.exists():
            return
        print(f"{self.name}: {label}", file=sys.stderr)
        trace = {"MXPROF_OUTPUT": str(self._folder / f"{label}.json"), "MXPROF_QUIET": "1"}
        output = subprocess.check_output(
            [sys.executable, SCRIPT.name, self.name, str(STEPS), *plant],
            cwd=self._folder / ("first", "second")[checkout],
            env=profiled_environment(trace),
        )
        printed.write_bytes(output)

    def _profiles(self, label: str, numbers: Sequence[int]) -> list[Profile]:
        return [cached_profile(self._folder / f"{label}-{number}.json") for number in numbers]

    def unchanged(self, base: str, head: str, in_turn: bool) -> list[Comparison]:
        """Compares within each window of runs in a row."""
        comparisons, runs = [], self._runs
        for start in range(self._unchanged_count - 2 * runs + 1)[:COMPARISONS]:
            window = range(start, start + 2 * runs)
            left, right = (window[::2], window[1::2]) if in_turn else (window[:runs], window[runs:])
            comparisons.append(compare(self._profiles(base, left), self._profiles(head, right)))
        return comparisons

    def caught(self, plant: Plant) -> list[bool]:
        """Each choice of rounds gives the head, and an unchanged run of each the base."""
        results = []
        choices = itertools.combinations(range(self._rounds), self._runs)
        for index, rounds in enumerate(itertools.islice(choices, COMPARISONS)):
            serials = [
                n * UNCHANGED_IN_ROUND + 1 + (index + n) % UNCHANGED_IN_ROUND for n in rounds
            ]
            found = compare(self._profiles("quiet", serials), self._profiles(plant.key, rounds))
            results.append(any(self._names(change, plant) for change in found.regressions))
        return results

    def _names(self, change: Change, plant: Plant) -> bool:
        if plant.kind in ("sync", "memory", "python"):
            lines = (self._folder / "second" / SCRIPT.name).read_text().splitlines()
            (number,) = [n for n, text in enumerate(lines, 1) if f"# plant: {plant.kind}" in text]
            place = os.path.basename(change.src or "")
            return change.kind.startswith(plant.kind) and place == f"{SCRIPT.name}:{number}"
        kinds = {"layer": ("operators",), "wider": ("shapes", "time"), "slower": ("time",)}
        return change.kind in kinds[plant.kind] and self._layer(plant) in change.name.split("/")

    def _layer(self, plant: Plant) -> str:
        return (self._folder / f"{plant.key}-0.txt").read_text().strip()

    def real_slowdown(self, plant: Plant) -> float:
        """Of the planted layer's share of the operator time, over all runs."""
        layer = self._layer(plant)

        def against_the_rest(profile: Profile) -> float:
            times = profile.main.times[0].operators
            own = sum(ms for site, ms in times.items() if layer in site.layer.split("/"))
            return own / (sum(times.values()) - own)

        base = self._profiles("quiet", range(self._unchanged_count))
        head = self._profiles(plant.key, range(self._rounds))
        before, after = (statistics.median(map(against_the_rest, side)) for side in (base, head))
        return after / before - 1

    def step_range(self, label: str) -> str:
        paces = [
            p.main.times[0].step or 0 for p in self._profiles(label, range(self._unchanged_count))
        ]
        return f"{min(paces):.1f} to {max(paces):.1f} ms"


def titles(workloads: list[Workload]) -> list[str]:
    return [WORKLOADS[workload.name] for workload in workloads]


def report_false_alarms(workloads: list[Workload]) -> bool:
    rows: dict[str, list[str]] = {}
    is_met = True
    for title, base, head, in_turn in (
        ("Sides in turn", "quiet", "quiet", True),
        ("Base first, then head", "quiet", "quiet", False),
        ("Beside a busy process, in turn", "busy", "busy", True),
        ("Beside a busy process, base first", "busy", "busy", False),
        ("A busy process beside the head only", "quiet", "busy", False),
    ):
        for workload in workloads:
            comparisons = workload.unchanged(base, head, in_turn)
            alarms = [found for found in comparisons if found.regressions]
            doubts = sum(found.verdict == "inconclusive" for found in comparisons)
            rows.setdefault(title, []).append(f"{len(alarms)} of {len(comparisons)} ({doubts})")
            is_met &= len(alarms) <= MOST_WRONG * len(comparisons)
            for found in alarms:
                print(f"{workload.name}, {title}: {found.regressions[0].message}", file=sys.stderr)
    rows["Step time of the runs"] = [workload.step_range("quiet") for workload in workloads]
    rows["The same, beside a busy process"] = [w.step_range("busy") for w in workloads]
    print_table("False alarms (inconclusive)", titles(workloads), rows)
    return is_met


def is_reliable(caught: list[bool]) -> bool:
    return caught.count(False) <= MOST_WRONG * len(caught)


def report_regressions(workloads: list[Workload]) -> bool:
    results = {plant: [workload.caught(plant) for workload in workloads] for plant in REQUIRED}
    rows = {p.title: [f"{sum(c)} of {len(c)}" for c in row] for p, row in results.items()}
    print_table("Caught and rightly named", titles(workloads), rows)
    return all(is_reliable(caught) for row in results.values() for caught in row)


def report_slowdowns(workloads: list[Workload]) -> None:
    rows: dict[str, list[str]] = {f"{plant.amount:.0%} more work": [] for plant in SLOWDOWNS}
    smallest = []
    for workload in workloads:
        least = "none of these"
        is_unbroken = True
        for plant in reversed(SLOWDOWNS):
            caught, real = workload.caught(plant), workload.real_slowdown(plant)
            cell = f"{sum(caught)} of {len(caught)} ({real:+.0%})"
            rows[f"{plant.amount:.0%} more work"].append(cell)
            is_unbroken &= is_reliable(caught)
            least = f"{real:.0%}" if is_unbroken else least
        smallest.append(least)
    rows["Smallest slowdown caught 19 times in 20"] = smallest
    print_table("One layer slower: caught (measured slowdown)", titles(workloads), rows)


def report(workloads: list[Workload]) -> bool:
    is_met = report_false_alarms(workloads) & report_regressions(workloads)
    report_slowdowns(workloads)
    return is_met
