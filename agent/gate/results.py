"""The outcome of a comparison, as `mxprof diff --format json` prints it."""

from __future__ import annotations

from typing import Iterable, NamedTuple, TypeVar

from msgspec import Struct

from .. import units
from ..analysis.iteration_sums import BETWEEN, WHOLE
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import OTHER, STARTUP
from .profile import LOADERS, PhaseWork, Profile

K = TypeVar("K")

MIN_RUNS = 3


class Change(Struct):
    """`base` and `head` are in `unit`: `count`, `bytes`, `flops`, `ms`, `shapes` or `dtype`.

    Of a budget, `base` is the limit. Plain Python lies between the calls at `src` and `until`,
    and mostly in `function`. A cause has the changes that follow from it as its `consequences`.
    """

    kind: str
    name: str
    src: str | None
    base: float | str
    head: float | str
    unit: str
    message: str
    layer: str | None = None
    until: str | None = None
    p_value: float | None = None
    phase: str | None = None
    test: str | None = None
    function: str | None = None
    consequences: list[Change] = []


class Measure(Struct):
    """A total of both sides. `base` is None where there is only a head."""

    name: str
    unit: str
    base: float | None
    head: float
    phase: str | None = None


class TimeVerdict(Struct):
    """`status` is `pass`, `regression`, `inconclusive` or `skipped`."""

    status: str
    reason: str
    runs_needed: int | None = None
    detectable: float | None = None


class Side(Struct):
    sources: list[str]
    steps: list[int]


class Comparison(Struct):
    """`verdict` is `regression`, `pass`, or `inconclusive` where only time is in doubt.

    `tests` are those of a pytest run that were compared. `accept` is a command.
    """

    verdict: str
    per: str
    base: Side | None
    head: Side
    time: TimeVerdict
    regressions: list[Change] = []
    changes: list[Change] = []
    measures: list[Measure] = []
    notes: list[str] = []
    tests: list[str] = []
    accept: str | None = None


class Outcome(Struct):
    """What one check found: what fails the gate, and what is only worth knowing."""

    regressions: list[Change] = []
    changes: list[Change] = []

    def add(self, other: Outcome) -> None:
        self.regressions += other.regressions
        self.changes += other.changes

    def passed(self) -> Outcome:
        return Outcome([], self.regressions + self.changes)

    def of_phase(self, phase: PhaseLabel) -> Outcome:
        for change in (*self.regressions, *self.changes):
            for own in (change, *change.consequences):
                own.phase, own.test = phase.kind, phase.test
        return self


class PhaseLabel(NamedTuple):
    """A phase of a profile as results name it: by its `kind`, and by what a figure is `per`."""

    kind: str | None
    per: str
    is_main: bool = False
    test: str | None = None

    @property
    def place(self) -> str:
        return self.per if self.per.startswith(("in ", "for ")) else f"in {self.per}"


def phase_of(profile: Profile, key: str) -> PhaseLabel:
    if profile.is_suite:
        return PhaseLabel(None, "in the test", test=key)
    if key == WHOLE:
        return PhaseLabel(profile.capture.step_kind or None, "a run", True)
    if key == next(iter(profile.phases)):
        return PhaseLabel(key, "a step", True)
    return {
        INFERENCE: PhaseLabel(key, "an inference step"),
        BETWEEN: PhaseLabel(OTHER, "between two entries of the loop"),
        STARTUP: PhaseLabel(key, "in one-off work at start-up"),
        OTHER: PhaseLabel(key, "in one-off work after start-up"),
        LOADERS[TRAIN]: PhaseLabel(TRAIN, "for a batch in the loader's workers"),
        LOADERS[INFERENCE]: PhaseLabel(INFERENCE, "for a batch in the inference loader's workers"),
    }[key]


class Pair(NamedTuple):
    """One phase's work on both sides."""

    phase: PhaseLabel
    base: PhaseWork
    head: PhaseWork

    @property
    def is_timed(self) -> bool:
        return min(len(self.base.times), len(self.head.times)) >= MIN_RUNS


def amount(value: float, unit: str) -> str:
    if unit == "bytes":
        return units.size(value)
    if unit == "ms":
        return units.duration(value)
    if unit == "flops":
        return units.flops(value)
    return f"{value:,.3f}".rstrip("0").rstrip(".")


def from_to(base: float, head: float, unit: str) -> str:
    """Both values, exact where rounding would make them look alike."""
    before, after = amount(base, unit), amount(head, unit)
    if before == after and unit == "bytes":
        before, after = f"{base:,.0f} B", f"{head:,.0f} B"
    return f"{before} -> {after}"


def sums(pairs: Iterable[tuple[K, float]]) -> dict[K, float]:
    totals: dict[K, float] = {}
    for key, value in pairs:
        totals[key] = totals.get(key, 0.0) + value
    return totals
