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

# The exact measures, as fields of `Work`.
COUNTS = ("operators", "syncs", "allocated")


class Origin(NamedTuple):
    """Where work comes from. A part that is unknown, or does not apply, is empty."""

    name: str = ""
    layer: str = ""
    src: str = ""


class Line(NamedTuple):
    function: str = ""
    digest: str = ""


class Rate(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A count for one step, and how much it varies.

    `usual` is the median step's count and `burst` the range over steps. `noise` bounds the error
    of the mean if the steps vary at random. `spread` is how far one run's mean lies from it.
    It is `erratic` unless nearly each step, of each run, has the usual count.
    """

    mean: float = 0.0
    usual: float = 0.0
    burst: float = 0.0
    noise: float = 0.0
    spread: float = 0.0
    erratic: bool = False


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

    per: Literal["step", "run"]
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
    setting `ignore` covers.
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


class Work(Struct):
    """What one step of a kind of phase does. `steps` has the number of measured ones of each run.

    `copying` has the lines that copy data in during most steps. The arrays that they make are in
    `allocated` without a line, as no span surrounds their allocation. `recurs` says that the phase
    came between entries of the main loop more than once.
    """

    steps: List[int]
    operators: Dict[Origin, Rate] = {}
    syncs: Dict[Origin, Rate] = {}
    allocated: Dict[Origin, Rate] = {}
    copying: FrozenSet[str] = frozenset()
    shapes: Dict[Origin, Inputs] = {}
    times: List[Times] = []
    recurs: bool = False

    def with_tables(self, change: Callable[[Dict[Origin, Any]], Dict[Origin, Any]]) -> "Work":
        """A copy in which `change` has been applied to each table that is by origin."""
        return replace(self, **{name: change(getattr(self, name)) for name in (*COUNTS, "shapes")})


class Profile(Struct):
    """`phases` begins with the main kind of loop, or has only WHOLE. `layers` is in order of
    execution. `window` has the flags that chose a part of the run.

    The first release had one phase, whose steps went from one update to the next.
    """

    sources: List[str]
    capture: Capture
    phases: Dict[str, Work]
    environment: Dict[str, str] = {}
    lines: Dict[str, Line] = {}
    layers: List[str] = []
    peaks: Dict[str, Peak] = {}
    notes: List[str] = []
    window: str = ""
    is_of_first_release: bool = False

    @property
    def main(self) -> Work:
        return next(iter(self.phases.values()))

    def origins(self) -> Iterator[Origin]:
        for work in self.phases.values():
            for table in COUNTS:
                yield from getattr(work, table)


def split_src(src: str) -> Tuple[str, int]:
    path, _, number = src.rpartition(":")
    return (path, int(number)) if number.isdecimal() and len(number) < 12 else (src, 0)
