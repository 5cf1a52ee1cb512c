"""A finding, as `summary --format json` has it."""

from __future__ import annotations

from .structs import Struct

WARNING, NOTE = "warning", "note"


class ThreadStack(Struct):
    pid: int
    tid: int
    stack: list[str]


class CostChange(Struct):
    """For each iteration. `category` is a span's, or the state of samples, which have no count."""

    category: str
    name: str
    src: str | None
    before_ms: float
    after_ms: float
    before_count: float | None
    after_count: float | None


class Slowdown(Struct):
    """It began `at_ms` into the run, at `time` in UTC, and may have ended `until_ms` into it."""

    at_ms: float
    time: str | None
    step: int
    until_ms: float | None
    gradual: bool
    before_ms: float
    after_ms: float
    costs: list[CostChange]


class Finding(Struct):
    """`function` is the one that it names, at its busiest line `function_src`.

    A `NOTE` says where time goes, and a healthy program may get one. `operators` are those that it
    is about, the costliest first. Only a stall has `threads`, and a slowdown `slowdown`.
    """

    kind: str
    message: str
    src: str | None
    evidence: str
    remedy: str
    at_stake_ms: float | None
    phase: str | None = None
    phase_src: str | None = None
    stack: list[str] = []
    library_line: str | None = None
    function: str | None = None
    function_src: str | None = None
    severity: str = WARNING
    at_stake_bytes: int | None = None
    operators: list[str] = []
    threads: list[ThreadStack] = []
    slowdown: Slowdown | None = None
