"""What the gate knows of one side of a comparison: a trace, a baseline, or several of them.

Figures are for one step, or for the whole run where `Capture.per` is `run`. msgspec reads these
annotations at run time, so they use `typing`'s spellings, which Python 3.8 can evaluate.
"""

from typing import (
    Any,
    Callable,
    Dict,
    FrozenSet,
    Iterator,
    List,
    Literal,
    NamedTuple,
    Optional,
    Tuple,
)

from msgspec import Struct
from msgspec.structs import replace

from ..analysis.thread_steps import INFERENCE, TRAIN
from ..trace.kinds import CUDA_GRAPH

# The exact measures, as fields of `PhaseWork`.
COUNTS = ("operators", "syncs", "allocated")
WORK = ("flops", "moved")
ORIGIN_TABLES = (*COUNTS, "dispatches", "kept", "unplaced")
RATES = (*COUNTS, *WORK, "dispatches", "kept", "unplaced")
FORMAT_VERSION = 3
# A fact of the environment, where a run had operators on a GPU.
GPU_TIMES, ON_DEVICE, LAUNCH_ONLY = "GPU times", "from the device", "launch only"
# The phases of loaders' workers, by the kind of loop that they feed.
LOADERS = {TRAIN: "train loader", INFERENCE: "inference loader"}


class Origin(NamedTuple):
    """Where work comes from. A part that is unknown, or does not apply, is empty."""

    name: str = ""
    layer: str = ""
    src: str = ""

    @property
    def place(self) -> "Origin":
        """A layer is the same layer whichever line calls it."""
        return self._replace(src="") if self.layer else self

    @property
    def part(self) -> "Origin":
        """Its whole layer, or outside layers the operator at its line."""
        return Origin(layer=self.layer) if self.layer else self


class LateCost(NamedTuple):
    """A span or a Python function at its line, and the kind of change that its rise is."""

    kind: str
    name: str
    src: str


class Line(NamedTuple):
    function: str = ""
    digest: str = ""


class Rate(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A count for one step, and how much it varies.

    `usual` is the median step's count and `burst` the range over steps. `noise` bounds the error
    of the mean if the steps vary at random. `spread` is how far one run's mean lies from it.
    It is `erratic` unless nearly each step, of each run, has the usual count.

    Where it follows the size of a step's input, it is `fixed + per_size * size`, give or take
    `residual`. Where it varies otherwise, `levels` has each count and its number of steps.
    """

    mean: float = 0.0
    usual: float = 0.0
    burst: float = 0.0
    noise: float = 0.0
    spread: float = 0.0
    erratic: bool = False
    fixed: float = 0.0
    per_size: float = 0.0
    residual: float = 0.0
    levels: Tuple[Tuple[int, int], ...] = ()


class Load(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """What a step is given, as its model's first operator shows it.

    `batch` is the usual number of samples. Where there is none it is 0, and `mean_batch` has the
    mean. `sample` is the shape of one. The operator has `calls` in a step, which draws or
    accumulates `batches`. `size` is its input's elements, and `sizes` has the least, the most, and
    the number and the sum of the different ones.
    """

    batch: int = 0
    mean_batch: float = 0.0
    sample: str = ""
    calls: int = 1
    batches: int = 1
    size: Rate = Rate()
    sizes: Tuple[int, int, int, int] = (0, 0, 0, 0)

    @property
    def usual_batch(self) -> float:
        return self.batch or self.mean_batch or 1


class Inputs(Struct, frozen=True):
    """An operator's input shapes: those of nearly each step, and all (None: too many to list)."""

    steady: FrozenSet[str] = frozenset()
    seen: Optional[FrozenSet[str]] = frozenset()


class Peak(Struct):
    """One device's peak in the run where it was lowest, and the highest peak of any run."""

    lowest: int
    highest: int
    owners: Dict[Origin, int] = {}


class Capture(Struct, frozen=True, forbid_unknown_fields=True):
    """How a run was recorded. Runs that differ in this cannot be compared.

    `mode` is MXNET_PROFILER_MODE as a bit mask. `window` has the settings that limit a whole run.
    """

    per: Literal["step", "run", "test"]
    step_kind: str
    engine: str
    mode: int
    python_calls: bool
    memory: bool
    processes: int
    window: str


class Times(Struct):
    """One run's milliseconds.

    `bodies` are CustomOps' Python bodies, which lie inside their `Custom` operators. `gaps` is
    plain Python, by the lines of the MXNet calls before and after it. `started` is the host and
    the Unix time, which a baseline does not keep. `ignored` is the part of `step` that the
    setting `ignore` covers. `functions` are by name and first line, and come from samples.
    `waiting` is the time in which threads were ready and had no core.

    Of a full file, `step` and `operator_total` are of the whole run, and the two `early` ones and
    all parts are of the timeline. `late` has what costs' growth since then adds to the mean step.
    """

    run: str
    step: Optional[float] = None
    median_step: float = 0.0
    python: float = 0.0
    dispatch: float = 0.0
    data: float = 0.0
    operator_total: float = 0.0
    operators: Dict[Origin, float] = {}
    bodies: Dict[Origin, float] = {}
    gaps: Dict[Tuple[str, str], float] = {}
    fetches: Dict[str, float] = {}
    started: Optional[Tuple[str, float]] = None
    ignored: float = 0.0
    functions: Dict[Origin, float] = {}
    waiting: float = 0.0
    early_step: float = 0.0
    early_operators: float = 0.0
    late: Dict[LateCost, float] = {}


class PhaseWork(Struct):
    """What one step of a kind of phase does. `steps` has the number of measured ones of each run.

    `copying` has the lines that copy data in during most steps. The arrays that they make are in
    `allocated` without a line, as no span surrounds their allocation. `recurs` says that the phase
    came between entries of the main loop more than once.

    `moved` is bytes. `dispatches` has each hybridized block, and all other calls that queue work
    as one. `kept` is the bytes that a line holds more after each step, and is not `erratic` where
    that goes on throughout. `dtypes` leaves out float32, and `conversions` has the operators that
    make a type that none of their inputs has. `peak` is a test's. Of a file that `is_full`,
    `allocated` is of the timeline, and is unknown for the lines whose work `changed` after that.
    `unplaced` are spans from then that may be this phase's, by the keys that they have kept.
    """

    steps: List[int]
    operators: Dict[Origin, Rate] = {}
    syncs: Dict[Origin, Rate] = {}
    allocated: Dict[Origin, Rate] = {}
    copying: FrozenSet[str] = frozenset()
    shapes: Dict[Origin, Inputs] = {}
    times: List[Times] = []
    recurs: bool = False
    flops: Dict[Origin, Rate] = {}
    moved: Dict[Origin, Rate] = {}
    dispatches: Dict[Origin, Rate] = {}
    kept: Dict[Origin, Rate] = {}
    dtypes: Dict[Origin, str] = {}
    conversions: Dict[Origin, str] = {}
    load: Load = Load()
    peak: Optional[Peak] = None
    unplaced: Dict[Origin, Rate] = {}
    is_full: bool = False
    changed: FrozenSet[str] = frozenset()


class Profile(Struct):
    """`phases` begins with the main kind of loop, or has only WHOLE. `layers` is in order of
    execution. `window` has the flags that chose a part of the run.

    Of a test suite, `phases` has each test, and `as_program` is what the budgets apply to.
    `peaks` are as the engine's scheduling made them, and `held` in the program's own order.
    `unmeasured` has the phases that a full file has no figures for.

    `version` is that of the baseline which it would give. Version 1 has one phase, whose steps
    went from one update to the next. Neither it nor version 2 has work, loaders or tests.
    """

    sources: List[str]
    capture: Capture
    phases: Dict[str, PhaseWork]
    environment: Dict[str, str] = {}
    lines: Dict[str, Line] = {}
    layers: List[str] = []
    peaks: Dict[str, Peak] = {}
    notes: List[str] = []
    window: str = ""
    version: int = FORMAT_VERSION
    held: Dict[str, Peak] = {}
    as_program: Optional["Profile"] = None
    unmeasured: List[str] = []

    @property
    def is_of_first_release(self) -> bool:
        return self.version == 1

    @property
    def has_launch_times(self) -> bool:
        return LAUNCH_ONLY in self.environment.get(GPU_TIMES, "")

    @property
    def has_cuda_graphs(self) -> bool:
        return any(
            site.name == CUDA_GRAPH for work in self.phases.values() for site in work.operators
        )

    @property
    def has_work(self) -> bool:
        return any(work.moved for work in self.phases.values())

    @property
    def is_suite(self) -> bool:
        return self.capture.per == "test"

    @property
    def main(self) -> PhaseWork:
        return next(iter(self.phases.values()))

    def mapped(
        self,
        table: Callable[[Dict[Origin, Any]], Dict[Origin, Any]],
        peak: Callable[[Peak], Peak],
        times: Callable[[Times], Times],
    ) -> "Profile":
        """A copy in which each table by origin, each peak and each run's times is changed."""

        def phase(work: PhaseWork) -> PhaseWork:
            names = (*RATES, "shapes", "dtypes", "conversions")
            tables = {name: table(getattr(work, name)) for name in names}
            runs = list(map(times, work.times))
            return replace(work, **tables, peak=work.peak and peak(work.peak), times=runs)

        return replace(
            self,
            phases={key: phase(work) for key, work in self.phases.items()},
            peaks={device: peak(own) for device, own in self.peaks.items()},
            held={device: peak(own) for device, own in self.held.items()},
        )

    def origins(self) -> Iterator[Origin]:
        for work in self.phases.values():
            for table in ORIGIN_TABLES:
                yield from getattr(work, table)


def lines_used(profile: Profile) -> List[str]:
    peaks = (*profile.peaks.values(), *profile.held.values())
    used = {site.src for peak in peaks for site in peak.owners}
    used.update(site.src for site in profile.origins())
    for work in profile.phases.values():
        used |= work.copying | work.changed
        used.update(site.src for site in (work.peak.owners if work.peak else ()))
        for times in work.times:
            used.update(times.fetches, *times.gaps, (cost.src for cost in times.late))
    return sorted(used - {""})
