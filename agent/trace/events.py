"""A trace's contents as typed records; see docs/reference/trace-format.md.

Times are microseconds. msgspec reads these annotations at run time, so they use `typing`'s
spellings, which Python 3.8 can evaluate.
"""

import math
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Type, Union

from msgspec import UNSET, Struct, UnsetType, ValidationError, convert, field

FORMAT_VERSION = 1
NO_STACK = -1
SHARED_ROLE, LOADER_WORKER = "others", "DataLoader worker"
# A pool ends its workers by signal as a matter of course.
POOLED_ROLES = (LOADER_WORKER, "multiprocessing")
# How a process ended that shares the row of that role, which does not say.
UNKNOWN_END = "unknown"
RUNNING, GIL, ASLEEP = STATES = ("running", "gil", "asleep")

RawEvent = Dict[str, Any]
Shapes = Tuple[Optional[Tuple[int, ...]], ...]


class WaitCause(Struct, frozen=True, gc=False):
    """One entry of a blocking call's `waited_for`."""

    name: str = ""
    src: Optional[str] = None
    us: float = 0.0
    why: str = "depends-on"
    communication: bool = False


class Args(Struct, frozen=True, gc=False, omit_defaults=True):
    # msgspec looks for each key after the last, so the common ones are in the writer's order.
    src: Optional[str] = None
    stack: int = NO_STACK
    layer: Optional[str] = None
    queued: float = -1.0  # negative where unknown, as for `cpu`
    signature: int = 0
    shapes: Optional[Shapes] = None
    cpu: float = -1.0
    step: int = 0
    alloc: int = 0
    scratch: int = 0
    subnormal: bool = False
    onednn_fallback: bool = False
    backward: bool = False
    device: str = "cpu/0"
    is_async: bool = field(default=False, name="async")
    launch_only: bool = False
    copy_to: str = ""
    bytes: int = 0
    communication: bool = False
    operator: Optional[str] = None
    custom: Optional[str] = None
    via: Optional[str] = None
    waited_for: Tuple[WaitCause, ...] = ()
    kind: str = "train"
    index: int = 0
    thread: int = 0
    loop: Optional[str] = None
    model: Optional[str] = None
    replaces: bool = False
    reentered: bool = False
    nested: bool = False
    is_for: bool = field(default=False, name="for")
    asleep: float = 0.0
    test: Optional[str] = None
    user: Union[str, bool, None] = None
    phase: str = "exec"
    impl: str = ""
    problem: str = ""
    error: Optional[str] = None
    unfinished: bool = False


class Span(Struct, tag_field="ph", tag="X", gc=False):
    name: str
    ts: float
    dur: float
    cat: str = ""
    pid: int = 0
    tid: int = 0
    args: Args = Args()


class Reading(Struct, frozen=True, gc=False):
    """A counter has one of these."""

    bytes: float = 0.0
    percent: Union[float, UnsetType] = UNSET
    count: Union[float, UnsetType] = UNSET

    @property
    def value(self) -> float:
        return self.bytes or self.percent or self.count or 0.0


class Counter(Struct, tag_field="ph", tag="C", gc=False):
    name: str
    ts: float
    cat: str = ""
    pid: int = 0
    args: Reading = Reading()


class Metadata(Struct, tag_field="ph", tag="M"):
    name: str
    pid: int = 0
    args: Dict[str, Any] = {}
    tid: Any = 0  # only a sample's is read


# No analysis needs these. Without fields, the decoder skips their text.
class FlowStart(Struct, tag_field="ph", tag="s", gc=False):
    pass


class FlowEnd(Struct, tag_field="ph", tag="f", gc=False):
    pass


class Instant(Struct, tag_field="ph", tag="i", gc=False):
    pass


Event = Union[Span, Counter, Metadata, FlowStart, FlowEnd, Instant]


_ANALYSED: Dict[str, Type[Union[Span, Counter, Metadata]]] = {
    "X": Span,
    "C": Counter,
    "M": Metadata,
}


def typed_event(raw: RawEvent) -> Optional[Event]:
    """None for a phase that no analysis needs. Raises one of MALFORMED."""
    kind = _ANALYSED.get(raw["ph"])
    return convert(raw, kind) if kind else None


MALFORMED = (ValidationError, KeyError, TypeError, ValueError, OverflowError)


def describe_problem(error: Exception) -> str:
    return f"it lacks {error}" if isinstance(error, KeyError) else str(error)


class Batch(NamedTuple):
    """A part of the file. `spans` has only completed spans."""

    spans: List[Span]
    counters: List[Counter]


class Header(Struct):
    """`otherData`. `format` is `builtin` for a trace of MXNet's own profiler."""

    format: str = ""
    format_version: int = FORMAT_VERSION
    run: Union[str, int] = ""
    job: str = ""
    origin_unix_ns: Optional[int] = None
    host: str = ""
    folder: str = ""
    command: Union[str, List[str]] = ""
    mxprof_version: str = ""


class Info(Struct):
    """An `mxprof_info` event."""

    role: str = "main"
    rank: Optional[int] = None
    engine: str = "tap"
    missing: Tuple[str, ...] = ()
    versions: Dict[str, Optional[str]] = {}
    command: Union[str, List[str]] = ""
    host: str = ""
    parent_pid: Optional[int] = None
    cores: Optional[int] = None
    cpu_quota: Optional[float] = None
    processor: Optional[str] = None
    settings: Dict[str, str] = {}
    stacks: bool = False
    sample_rate: float = 0.0
    gpu_times: Optional[bool] = None


class Owner(Struct):
    bytes: int
    src: Optional[str] = None
    layer: Optional[str] = None


class StackOwner(Struct):
    bytes: int
    stack: int = NO_STACK
    layer: Optional[str] = None
    operator: Optional[str] = None


class DeviceMemory(Struct):
    peak_bytes: int = 0
    peak_ts: float = 0.0
    live_bytes: int = 0
    at_peak: Tuple[Owner, ...] = ()
    stacks_at_peak: Tuple[StackOwner, ...] = ()
    held_at_peak: Optional[Tuple[Owner, ...]] = None
    peak_reserved_bytes: int = 0


class OutOfMemory(Struct):
    """An `mxprof_out_of_memory` event."""

    at: float
    device: str
    requested_bytes: int
    live_bytes: int = 0
    reserved_bytes: int = 0
    idle_bytes: int = 0
    free_bytes: int = 0
    total_bytes: int = 0
    operator: Optional[str] = None
    src: Optional[str] = None
    layer: Optional[str] = None
    stack: int = NO_STACK
    owners: Tuple[Owner, ...] = ()


class HeldStep(Struct):
    """An `mxprof_held` event. It has a `device` or a `test`."""

    at: float
    peak_bytes: int
    device: str = ""
    test: Optional[str] = None
    lines: Tuple[Owner, ...] = ()


class Recording(Struct):
    """An `mxprof_process` event: one period in which a process wrote to this file."""

    number: int = field(default=0, name="stay")
    ended: Optional[str] = None
    status: Optional[int] = None
    last_ts: float = 0.0
    dropped_events: int = 0
    lost_names: int = 0
    lost_stacks: bool = False
    shared_layers: bool = False
    skipped_operators: int = 0
    pending_operators: int = 0
    truncated: bool = False
    truncated_ts: Optional[float] = None
    shared_rows: bool = False
    processes: int = 1
    memory: Dict[str, DeviceMemory] = {}


_KEYS_OF_SUM = (
    *("src", "layer", "custom", "backward", "is_async", "signature"),
    *("launch_only", "communication"),
)


class SpanSum(Struct):
    """An `mxprof_totals` event: spans that were counted but are not in the timeline."""

    cat: str
    name: str
    count: int
    total_us: float
    src: Optional[str] = None
    stack: int = NO_STACK
    layer: Optional[str] = None
    custom: Optional[str] = None
    backward: bool = False
    is_async: bool = field(default=False, name="async")
    kind: Optional[str] = None
    signature: int = 0
    launch_only: bool = False
    communication: bool = False
    error: Optional[str] = None
    pid: int = 0

    @classmethod
    def of(cls, cat: str, name: str, args: Args, **more: Any) -> "SpanSum":
        """Of none yet of such spans."""
        keys = {key: getattr(args, key) for key in _KEYS_OF_SUM}
        return cls(cat, name, 0, 0.0, kind=args.kind if cat == "step" else None, **keys, **more)

    def like(self) -> Span:
        """One of the spans, without its times."""
        args = Args(**{key: getattr(self, key) for key in _KEYS_OF_SUM})
        return Span(self.name, 0, 0, self.cat, args=args)


class Pause(Struct):
    """An `mxprof_paused` event. `until` is None where recording never resumed."""

    start: float = field(name="from")
    until: Optional[float] = None


class ChildDeath(Struct):
    """An `mxprof_child` event."""

    child: int
    signal: int
    at: float
    by_parent: bool = False


class LayerType(Struct):
    """An `mxprof_layer` event."""

    layer: str
    type: str = ""


class SourceLine(Struct):
    """An `mxprof_line` event."""

    src: str
    function: str = ""
    digest: Union[str, int] = ""


class Array(Struct, frozen=True, gc=False):
    """An input or an output. `shape` is None where it was not known when the operator was queued.

    `request` is `null` for an output that is not computed, and `add` for one that is added to.
    """

    shape: Optional[Tuple[int, ...]] = None
    dtype: Optional[str] = None
    stype: str = "default"
    request: str = "write"

    @property
    def size(self) -> int:
        """0 where it is unknown, or no array could be so large."""
        size = 0 if self.shape is None else math.prod(self.shape[:64])
        return size if 0 < size < 2**63 else 0


class Signature(Struct, gc=False):
    """An `mxprof_signature` event. `outputs` is None where only the inputs found room."""

    id: int
    inputs: Tuple[Array, ...] = ()
    outputs: Optional[Tuple[Array, ...]] = None
    attributes: Dict[str, str] = {}
    storage_fallback: bool = False


class Frame(Struct, gc=False):
    """An `mxprof_frame` event."""

    id: int
    function: str = ""
    parent: Optional[int] = None
    path: str = ""
    line: int = 0
    first_line: int = 0
    owner: str = ""
    generator: bool = False


class Sample(Struct, gc=False):
    """An `mxprof_sample` event. `start` is None for a sum of those that are not in the timeline."""

    us: float
    state: str = RUNNING
    lock: bool = False
    stack: int = NO_STACK
    start: Optional[float] = field(default=None, name="from")


class Histogram(Struct, frozen=True):
    """Each bin is a mean time, and how many steps took about that. `slowest` is an index."""

    bins: Tuple[Tuple[float, int], ...] = ()
    max_us: float = 0.0
    slowest: int = 0


class LoopSums(Struct, frozen=True):
    """One loop's steps in one interval."""

    kind: str = "train"
    src: Optional[str] = None
    loop: Optional[str] = None
    count: int = 0
    first: int = 0
    last: int = 0
    entries: int = 0
    threads: bool = False
    us: float = 0.0
    times: Histogram = Histogram()
    latencies: Histogram = Histogram()
    busy_us: float = 0.0
    dispatch_us: float = 0.0
    data_us: float = 0.0
    python_us: float = 0.0
    asleep_us: float = 0.0
    compute_us: float = 0.0
    communication_us: float = 0.0
    copy_us: float = 0.0
    unexplained_us: float = 0.0

    def reported_times(self, is_serving: bool) -> Histogram:
        """A request's time is its latency."""
        return self.latencies if is_serving else self.times


class Cost(Struct, frozen=True, gc=False):
    """One of an interval's largest sums. `cat` is a span's category, or one of STATES."""

    cat: str = ""
    name: str = ""
    src: Optional[str] = None
    count: int = 0
    us: float = 0.0


class Level(Struct, frozen=True, gc=False, array_like=True):
    """A counter in one interval."""

    low: float
    mean: float
    high: float


class Holder(Struct, frozen=True, gc=False):
    src: Optional[str] = None
    bytes: int = 0
    growth: int = 0


class HeldSums(Struct, frozen=True):
    """What one device held in one interval."""

    peak_bytes: int = 0
    bytes: int = 0
    lines: Tuple[Holder, ...] = ()


class Interval(Struct):
    """An `mxprof_interval` event."""

    start: float = field(name="from")
    until: float
    recorded_us: float = 0.0
    busy_us: float = 0.0
    in_calls_us: float = 0.0
    calls_us: float = 0.0
    loops: Tuple[LoopSums, ...] = ()
    costs: Tuple[Cost, ...] = ()
    counters: Dict[str, Level] = {}
    held: Dict[str, HeldSums] = {}


class Excerpt(Struct, frozen=True):
    """An `mxprof_excerpt` event. `why` is `last`, `slow`, `error` or `stall`."""

    start: float = field(name="from")
    until: float
    why: str = ""
    at: Optional[float] = None
    us: float = 0.0
    kind: Optional[str] = None
    src: Optional[str] = None
    index: int = 0


class Process(Struct):
    """What the metadata says of one pid. `recordings` is empty where the file's tail is lost."""

    pid: int
    info: Info = field(default_factory=Info)
    recordings: Dict[int, Recording] = {}
    pauses: List[Pause] = []
    child_deaths: Dict[int, ChildDeath] = {}
    out_of_memory: List[OutOfMemory] = []
    layer_types: Dict[str, str] = {}
    frames: Dict[int, Frame] = {}
    has_unread_frames: bool = False
    sample_sums: List[Sample] = []
    intervals: List[Interval] = []  # in order, and without overlap
    excerpts: List[Excerpt] = []  # by start

    @property
    def last_recording(self) -> Recording:
        return self.recordings[max(self.recordings)] if self.recordings else Recording()

    @property
    def dropped_events(self) -> int:
        return sum(recording.dropped_events for recording in self.recordings.values())

    @property
    def lost_names(self) -> int:
        return self.last_recording.lost_names  # a process counts on from recording to recording

    @property
    def lost_stacks(self) -> bool:
        return self.has_unread_frames or any(own.lost_stacks for own in self.recordings.values())

    @property
    def skipped_operators(self) -> int:
        return sum(recording.skipped_operators for recording in self.recordings.values())

    @property
    def unfinished_operators(self) -> int:
        """With those that were in the queue when the process was killed without warning."""
        return self.skipped_operators + max(self.last_recording.pending_operators, 0)

    @property
    def truncated(self) -> bool:
        return any(recording.truncated for recording in self.recordings.values())

    @property
    def truncated_ts(self) -> Optional[float]:
        """Where the unbroken timeline ends. None if it does not, or the release did not say."""
        times = (own.truncated_ts for own in self.recordings.values() if own.truncated)
        return min((time for time in times if time is not None), default=None)

    @property
    def shared_rows(self) -> bool:
        return any(recording.shared_rows for recording in self.recordings.values())

    @property
    def is_shared(self) -> bool:
        """Whether it stands for the processes that found no room."""
        return self.info.role == SHARED_ROLE
