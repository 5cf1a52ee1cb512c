"""What an analysis finds. These records are also the layout of `summary --format json`."""

from __future__ import annotations

from msgspec import field

from ..trace.events import SHARED_ROLE
from ..work.machine import Machine
from .finding import Finding
from .structs import Struct


def ms(microseconds: float) -> float:
    return round(microseconds / 1000, 6)


class ShapeRow(Struct):
    shapes: str
    count: int
    total_ms: float
    median_ms: float | None
    p95_ms: float | None
    flops: int | None = None
    bytes: int | None = None
    gflop_per_s: float | None = None
    gb_per_s: float | None = None
    dtypes: list[str] = []


class OperatorRow(Struct):
    """`share` is None for communication, which runs beside the other operators.

    Where it is `launch_only`, the times lack the runs of which only the launch was timed.
    `flops` and `bytes` are None unless every run was counted. The rates are of those that were.
    """

    name: str
    count: int
    total_ms: float
    share: float | None
    median_ms: float | None
    p95_ms: float | None
    is_async: bool = field(name="async")
    flops: int | None = None
    bytes: int | None = None
    gflop_per_s: float | None = None
    gb_per_s: float | None = None
    dtypes: list[str] = []
    on_gpu: bool = False
    launch_only: bool = False
    by_shape: list[ShapeRow] = []


class LayerRow(Struct):
    """`operator` took most of the forward time and ran `count` times, longest on `shapes`."""

    name: str
    forward_ms: float
    backward_ms: float
    total_ms: float
    share: float
    operator: str
    count: int
    shapes: str | None
    type: str | None = None
    forward_flops: int | None = None
    backward_flops: int | None = None
    forward_bytes: int | None = None
    backward_bytes: int | None = None
    gflop_per_s: float | None = None
    gb_per_s: float | None = None


class ModelRow(Struct):
    """One model in one loop of one process."""

    name: str
    pid: int
    phase: str
    src: str | None
    iterations: int
    median_ms: float
    p95_ms: float
    total_ms: float


class LibraryLineRow(Struct):
    src: str | None
    function: str
    operators: int
    operator_ms: float
    dispatch_ms: float
    blocked_ms: float
    data_ms: float


class LineRow(Struct):
    """`library_lines` are parts of it, in the libraries that it calls."""

    src: str
    function: str
    operators: int
    operator_ms: float
    dispatch_ms: float
    blocked_ms: float
    data_ms: float
    library_lines: list[LibraryLineRow] = []


class CalleeRow(Struct):
    name: str
    src: str | None
    total_ms: float


class FunctionRow(Struct):
    """`asleep_ms` and `gil_ms` are no part of `total_ms`, but like it they include its calls.

    `own_ms` and `own_asleep_ms` are in itself and in its `callees`, the libraries' functions.
    """

    name: str
    src: str | None
    self_ms: float
    total_ms: float
    own_ms: float
    asleep_ms: float
    own_asleep_ms: float
    gil_ms: float
    owner: str | None
    busiest_line: str | None
    callees: list[CalleeRow]


class CauseRow(Struct):
    """`why` is `depends-on`, `queued-behind`, or `rest` for time that no operator took."""

    name: str
    src: str | None
    total_ms: float
    why: str


class WaitRow(Struct):
    """`longest_call` is the one that waited longest, as in `asnumpy via Accuracy.update`.

    `off_timeline_ms` is the part of `total_ms` that came after the timeline stopped.
    """

    src: str | None
    count: int
    total_ms: float
    longest_call: str
    calls: list[str]
    via: list[str]
    custom: str | None
    off_timeline_ms: float
    waited_for: list[CauseRow]
    stack: list[str] = []
    library_line: str | None = None


class SubOperatorRow(Struct):
    name: str
    src: str | None
    count: int
    total_ms: float


class CustomOpRow(Struct):
    name: str
    src: str | None
    count: int
    python_ms: float
    blocked_ms: float
    operator_ms: float
    sub_operators: list[SubOperatorRow]


class OwnerRow(Struct):
    src: str | None
    bytes: int
    layers: list[str]
    stack: list[str] = []
    library_line: str | None = None


class MemoryUse(Struct):
    """One device, in the process where it peaked highest. `curve` has (ms, low, high)."""

    pid: int
    peak_bytes: int
    peak_at_ms: float
    typical_bytes: int | None
    at_peak: list[OwnerRow]
    curve: list[tuple[float, int, int]]
    peak_reserved_bytes: int | None = None  # by MXNet's pool, where it has one
    reserved_curve: list[tuple[float, int, int]] = []


class OutOfMemoryRow(Struct):
    """The pool had `reserved_bytes`, and gave `idle_bytes` of them back before it failed."""

    pid: int
    device: str
    at_ms: float
    operator: str | None
    src: str | None
    layer: str | None
    stack: list[str]
    requested_bytes: int
    live_bytes: int
    idle_bytes: int
    reserved_bytes: int
    free_bytes: int
    total_bytes: int
    owners: list[OwnerRow]

    @property
    def rounding_bytes(self) -> int:
        return max(self.reserved_bytes - self.idle_bytes - self.live_bytes, 0)

    @property
    def outside_bytes(self) -> int:
        return max(self.total_bytes - self.free_bytes - self.live_bytes - self.rounding_bytes, 0)


class IdleTime(Struct):
    """What held a GPU up while it ran no kernel."""

    loading_ms: float = 0.0
    launching_ms: float = 0.0
    syncing_ms: float = 0.0
    python_ms: float = 0.0
    copying_ms: float = 0.0
    communication_ms: float = 0.0
    preparing_ms: float = 0.0
    other_gpus_ms: float = 0.0
    cpu_operators_ms: float = 0.0
    no_request_ms: float = 0.0
    unknown_ms: float = 0.0


class DeviceUse(Struct):
    """One GPU in its process's main loop. The figures are None where only launches were timed."""

    pid: int
    wall_ms: float
    busy_share: float | None = None
    busy_ms: float | None = None
    idle: IdleTime | None = None


class CopyRow(Struct):
    """`to` is `device`, `host` or `peer`."""

    src: str | None
    device: str
    to: str
    communication: bool
    count: int
    total_ms: float
    bytes: int | None
    gb_per_s: float | None


class ProcessMemory(Struct):
    """Of the main process. The growth is over its main loop; `outside_arrays_bytes` is the part
    of it that neither arrays nor the pool explain. `curve` has (ms, RSS, live arrays, pool)."""

    peak_rss_bytes: int | None = None
    growth_bytes: int | None = None
    outside_arrays_bytes: int | None = None
    curve: list[tuple[float, int, int, int]] = []


class CoreUse(Struct):
    """Of the main process in its main loop, as means. `used` and `waiting` are in cores."""

    usable: float
    used: float
    waiting: float
    busy_threads: float
    threads: int
    throttled_share: float


class Breakdown(Struct):
    """The parts add up to `wall_ms`. `engine_busy_ms` is no part: it overlaps them."""

    wall_ms: float = 0.0
    compute_ms: float = 0.0
    dispatch_ms: float = 0.0
    data_ms: float = 0.0
    communication_ms: float = 0.0
    python_ms: float = 0.0
    engine_busy_ms: float = 0.0
    copy_ms: float = 0.0
    idle_ms: float = 0.0

    def parts(self) -> dict[str, float]:
        return {
            "compute": self.compute_ms,
            "dispatch": self.dispatch_ms,
            "data": self.data_ms,
            "communication": self.communication_ms,
            "copy": self.copy_ms,
            "python": self.python_ms,
            "idle": self.idle_ms,
        }

    def share(self, milliseconds: float) -> float:
        return milliseconds / self.wall_ms if self.wall_ms > 0 else 0.0


class StepGroup(Struct):
    """`count` steps in a row, from number `first` to `last`, and their summed time.

    `mean_ms` leaves out the time between requests. The step `slowest` took `max_ms`.
    """

    first: int
    count: int
    time: Breakdown
    last: int
    mean_ms: float
    max_ms: float
    slowest: int


class Steps(Struct):
    """A loop's iterations. `count` includes warm-up, and the quantiles and `series` do not.

    Times are at the engine's pace. `sustained_ms` is the mean, `queueing_ms` the median time in
    which Python queued a step, and `backlog_ms` how long the engine worked on after the last.
    It is `estimated` where a full file has counted only the parts of its later iterations.
    """

    count: int = 0
    kind: str | None = None
    measured: int = 0
    median_ms: float | None = None
    p95_ms: float | None = None
    p99_ms: float | None = None
    backlog_ms: float = 0.0
    sustained_ms: float | None = None
    queueing_ms: float | None = None
    entries: int = 0
    threads: int = 0
    serving: bool = False
    warmup: Breakdown | None = None
    series: list[StepGroup] = []
    estimated: bool = False


class StartupRow(Struct):
    name: str
    src: str | None
    total_ms: float


class PhaseRow(Struct):
    """`periods_ms` says when it ran, as (start, end). Only start-up has `parts`."""

    kind: str
    src: str | None
    wall_ms: float
    iterations: int
    median_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    verdict: str
    verdict_reason: str
    breakdown: Breakdown
    steps: Steps | None
    parts: list[StartupRow]
    periods_ms: list[tuple[float, float]]


class LastCall(Struct):
    """Of a process that did not end by itself, and had no call open."""

    pid: int
    name: str
    src: str | None
    before_end_ms: float
    stack: list[str] = []  # of its thread's last sample


class ExcerptRow(Struct):
    """Detail that a full file kept from `start_ms` to `end_ms`. `flags` choose it.

    `at_ms` and `length_ms` are of the slow step, the error or the stall that is `why`.
    """

    pid: int
    why: str
    start_ms: float
    end_ms: float
    at_ms: float | None
    length_ms: float | None
    step: int | None
    flags: str


class ProcessRow(Struct):
    """In a full file, one with the role `others` stands for several `processes`."""

    pid: int
    role: str
    rank: int | None
    host: str
    ended: str | None
    status: int | None
    operators: int
    operator_ms: float
    steps: int
    median_step_ms: float | None
    breakdown: Breakdown
    verdict: str
    peak_bytes: int | None
    peak_rss_bytes: int | None
    straggler: bool = False
    processes: int = 1

    @property
    def label(self) -> str:
        if self.role == SHARED_ROLE:
            return f"{self.role} ({self.processes:,} without a row)"
        rank = "" if self.rank is None else f" {self.rank}"
        return f"{self.role}{rank} (pid {self.pid})"


class ProblemRow(Struct):
    implementation: str
    problem: str
    count: int
    total_ms: float


class PrimitiveRow(Struct):
    name: str
    exec_count: int
    exec_ms: float
    create_count: int
    create_ms: float
    problems: list[ProblemRow]


class SpanRow(Struct):
    category: str
    name: str
    count: int
    total_ms: float


class OpenSpan(Struct):
    pid: int
    category: str
    name: str
    src: str | None
    layer: str | None
    open_ms: float


class ErrorRow(Struct):
    name: str
    src: str | None
    message: str
    count: int


class RunInfo(Struct):
    """`source` is `mxprof`, `builtin` or `onednn-log`. A full file's timeline has `timeline_ms`."""

    path: str
    source: str
    events: int = 0
    command: str = ""
    host: str = ""
    engine: str | None = None
    cores: int | None = None
    versions: dict[str, str | None] = {}
    settings: dict[str, str] = {}
    processor: str | None = None
    cpu_quota: float | None = None
    torn: bool = False
    truncated: bool = False
    window: str | None = None
    timeline_ms: float | None = None
    shared_rows: bool = False


class Summary(Struct, kw_only=True):
    """`phases` are those of the process `main_pid`, and `steps`, `breakdown` and `verdict`
    describe its main loop. The tables cover all processes."""

    run: RunInfo
    verdict: str = "mixed"
    verdict_reason: str = ""
    advice: str | None = None
    findings: list[Finding] = []
    notes: list[str] = []
    main_pid: int | None = None
    steps: Steps = field(default_factory=Steps)
    breakdown: Breakdown = field(default_factory=Breakdown)
    phases: list[PhaseRow] = []
    main_phase: int | None = None
    models: list[ModelRow] = []
    operator_ms: float = 0.0
    work_coverage: float = 0.0
    machine: Machine | None = None
    layer_coverage: float = 0.0
    largest_outside_layers: str | None = None
    operators: list[OperatorRow] = []
    layers: list[LayerRow] = []
    lines: list[LineRow] = []
    functions: list[FunctionRow] = []
    samples: int = 0  # in which a thread ran
    waits: list[WaitRow] = []
    custom_ops: list[CustomOpRow] = []
    devices: dict[str, DeviceUse] = {}
    copies: list[CopyRow] = []
    memory: dict[str, MemoryUse] = {}
    out_of_memory: list[OutOfMemoryRow] = []
    process_memory: ProcessMemory = field(default_factory=ProcessMemory)
    core_use: CoreUse | None = None
    onednn: list[PrimitiveRow] = []
    other_spans: list[SpanRow] = []
    processes: list[ProcessRow] = []
    unfinished: list[OpenSpan] = []
    last_calls: list[LastCall] = []
    errors: list[ErrorRow] = []
    excerpts: list[ExcerptRow] = []
    dropped_events: int = 0
    lost_names: int = 0
    skipped_operators: int = 0
