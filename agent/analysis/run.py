"""The model of a run, which the summary, the findings, the gate and the reports all read.

Times are microseconds. scan.py fills it from a trace.
"""

from __future__ import annotations

import collections
import copy
import functools
import math
import operator
from array import array
from typing import Iterable, Iterator, NamedTuple

from msgspec import Struct

from ..trace import Process, SourceLine, Span, Trace, kinds
from ..trace.events import LOADER_WORKER, Args, Signature, WaitCause
from ..trace.kinds import Kind
from ..work.call import COPY
from ..work.formulas import Work, work_of
from .attribution import Attributions
from .curve import Curve
from .gpu_work import GpuWork
from .held import Held
from .periods import Period, Periods
from .span_table import SpanTable
from .stacks import FrameTree, StacksById

HELPER_ROLES = (LOADER_WORKER, "server", "scheduler")
# Times have three decimals, so sums of them can be off by this much.
ROUNDING_US = 0.002
# The first release shows a pause only as a gap between two steps.
LEAST_PAUSE_US = 1000 * ROUNDING_US


class Site(Struct, eq=False, gc=False):
    """What like spans share. `args` has only the keys that are the same for all of them."""

    number: int
    kind: Kind
    cat: str
    name: str
    args: Args
    has_other_shapes: bool = False  # which found no room
    signature: Signature | None = None
    work: Work | None = None

    @classmethod
    def of(cls, span: Span) -> Site:
        """For a span, or a sum, that has no row in any table."""
        return cls(-1, kinds.classify(span), span.cat, span.name, span.args)

    def learn_work(self, signatures: dict[int, Signature]) -> Site:
        self.signature = signatures.get(self.args.signature)
        self.work = work_of(self.name, self.signature) if self.signature else None
        if self.args.bytes:
            self.work = Work(0, self.args.bytes, COPY)
        return self


class CallDetails:
    """What only some calls have. A call's `extra` is its number here, and 0 stands for none."""

    def __init__(self) -> None:
        self.asleep = array("d", [0.0])
        self.cpu = array("d", [-1.0])  # negative where unknown
        self.first_cause = array("q", [0, 0])
        self.causes: list[WaitCause] = []  # without their times, so that equal ones are one object
        self.cause_us = array("d")

    def waited_for(self, number: int) -> Iterable[tuple[WaitCause, float]]:
        first, last = self.first_cause[number], self.first_cause[number + 1]
        return zip(self.causes[first:last], self.cause_us[first:last]) if first < last else ()


class ProcessRun:
    """One process's spans. Each table is in order of start, and their `extra` is:

    operators, allocations: the microseconds spent in the queue, or else -1 - the step's serial
    threads, others: the number of the call's details
    steps: the step's index. A step's row starts where its span ends.
    samples: the place of its state in STATES. In place of a site, it has 1 for a wait in a lock.

    A stack is no part of a site, so however many there are, they cannot split or crowd out sites.
    """

    def __init__(
        self,
        process: Process,
        sites: list[Site],
        lines: dict[str, SourceLine],
        stacks: StacksById,
        attributions: Attributions,
    ) -> None:
        self.process, self.sites, self.lines = process, sites, lines
        self.stacks, self.attributions = stacks, attributions
        self.samples: dict[int, bytearray] = {}  # by thread
        self.operators = bytearray()  # all that the engine ran
        self.threads: dict[int, bytearray] = {}  # Python's calls
        self.steps: dict[int, bytearray] = {}  # by thread, which is 0 where the trace does not say
        self.others = bytearray()
        self.allocations = bytearray()  # with bytes in place of a duration
        self.errors = bytearray()
        self.details = CallDetails()
        self.step_ends: dict[int, float] = {}  # by serial, where operators do not say more
        self.memory: dict[str, Curve] = {}  # live bytes, by device
        self.pools: dict[str, Curve] = {}  # reserved bytes, by GPU
        self.held = Held()
        self.counters: dict[str, Curve] = collections.defaultdict(Curve)
        self.is_excerpts = False
        self.cut_steps: set[tuple[int, int]] = set()  # thread and index; an excerpt has their end
        self.start, self.end = math.inf, -math.inf  # of the unbroken timeline

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def is_helper(self) -> bool:
        return self.process.info.role in HELPER_ROLES or self.process.is_shared

    @property
    def last_moment(self) -> float:
        """In a full file, that is later than `end`."""
        return max([self.end, *(interval.until for interval in self.process.intervals[-1:])])

    def without_stacks(self) -> ProcessRun:
        """As if the trace had neither them nor samples."""
        bare = copy.copy(self)
        bare.stacks, bare.samples = StacksById({}, FrameTree()), {}
        return bare

    def calls(self, thread: int) -> SpanTable:
        return SpanTable(self.threads.get(thread, b""))

    def span_tables(self) -> Iterator[SpanTable]:
        return map(SpanTable, (self.operators, self.others, *self.threads.values()))

    def other_spans(self, *wanted: Kind) -> Iterator[tuple[Site, Period]]:
        for start, us, _, number in SpanTable(self.others).rows():
            if self.sites[number].kind in wanted:
                yield self.sites[number], (start, start + us)

    def curves(self) -> Iterator[tuple[str, str, Curve]]:
        """Each with its counter's category and name."""
        yield from ((kinds.MEMORY_COUNTER, f"Memory: {n}", own) for n, own in self.memory.items())
        yield from ((kinds.POOL_COUNTER, f"Pool: {n}", own) for n, own in self.pools.items())
        yield from ((kinds.PROCESS_COUNTER, n, own) for n, own in self.counters.items())

    def queue_times(self, table: SpanTable) -> Iterator[float]:
        """When each was queued. Traces of the first release say only in which step."""
        if min(table.extras, default=0) >= 0:
            return map(operator.sub, table.starts, table.extras)
        step_ends = self.step_ends
        return (
            start - extra if extra >= 0 else min(start, step_ends.get(-1 - extra, start))
            for start, extra in zip(table.starts, table.extras)
        )

    @functools.cached_property
    def recorded(self) -> Periods:
        pauses = sorted((pause.start, pause.until or math.inf) for pause in self.process.pauses)
        return Periods([(self.start, self.end)]) - Periods(pauses)

    @property
    def last_pause(self) -> float:
        return max((pause.start for pause in self.process.pauses), default=-math.inf)

    @functools.cached_property
    def busy(self) -> Periods:
        """When a worker ran something. A CustomOp's body is the engine's work, though Python."""
        if self.gpus:
            return self.gpus.working | self.gpus.host_copies
        return self.periods_of(site for site in self.engine_sites if not site.args.is_async)

    @functools.cached_property
    def has_unseen_queue(self) -> bool:
        """Whether the engine only seems idle in a window of `mxprof record`."""
        last = self.process.last_recording
        return (
            last.ended == "window"
            and not self.process.truncated
            and last.pending_operators > len(SpanTable(self.operators))
            and 2 * self.busy.total() < self.recorded.total()
        )

    @functools.cached_property
    def traffic(self) -> Periods:
        return self.periods_of(site for site in self.engine_sites if site.kind is Kind.TRAFFIC)

    @functools.cached_property
    def gpus(self) -> GpuWork | None:
        work = GpuWork(self)
        return work if work.names else None

    @property
    def has_launch_times(self) -> bool:
        """Whether a GPU's operators were timed only as launches."""
        return bool(self.gpus and not self.gpus.is_timed)

    @functools.cached_property
    def engine_sites(self) -> list[Site]:
        return [self.sites[number] for number in set(SpanTable(self.operators).sites)]

    def periods_of(self, engine_sites: Iterable[Site]) -> Periods:
        sites = {site.number for site in engine_sites}
        table = SpanTable(self.operators if sites else b"")
        return Periods(table.at_sites(sites, zip(table.starts, table.ends())))

    @property
    def host_arrays(self) -> list[Curve]:
        """Shared memory is left out, since the kernel counts it among the files."""
        return [c for name, c in self.memory.items() if name.startswith(("cpu/", "cpu_pinned/"))]

    @functools.cached_property
    def outside_arrays(self) -> Curve:
        """Resident memory that is neither mapped files, nor mxprof's, nor arrays', nor the pool's.

        Arrays count with their peak so far, since malloc may keep what they have freed.
        """
        counters, arrays = self.counters, self.host_arrays
        outside, before, peak = Curve(), self.start, 0.0
        for time, rss in zip(counters[kinds.RSS].times, counters[kinds.RSS].values):
            live = sum(max(curve.between(before, time)) for curve in arrays)
            before, peak = time, max(peak, live, counters[kinds.POOL].at(time))
            outside.add(
                time, rss - peak - counters[kinds.FILES].at(time) - counters[kinds.AGENT].at(time)
            )
        return outside

    @functools.cached_property
    def busiest_threads(self) -> list[int]:
        """Those that call a model come first, since a loader's threads may well make more calls."""

        def importance(thread: int) -> tuple[bool, int]:
            calls = self.calls(thread)
            return any(calls_model(self.sites[n]) for n in set(calls.sites)), len(calls)

        return sorted(sorted(self.threads), key=importance, reverse=True)


def calls_model(site: Site) -> bool:
    return site.args.layer is not None or site.name in kinds.GRAPH_CALLS


def is_read(site: Site) -> bool:
    return site.kind is Kind.WAIT and kinds.is_sync(site.name)


def is_saving(site: Site) -> bool:
    return site.kind is Kind.WAIT and kinds.is_part_of_saving(site.name, site.args.via)


class Run(NamedTuple):
    """`trace` has been read to its end, and keeps the metadata.

    `start` is 0, but for a trace whose clock starts wherever its first event happens to stand.
    `excerpts` is the detail that a full file has past the end of its timelines: see excerpts.py.
    """

    trace: Trace
    processes: dict[int, ProcessRun]
    start: float
    excerpts: Run | None = None

    def excerpts_of(self, pid: int) -> ProcessRun | None:
        return self.excerpts.processes.get(pid) if self.excerpts else None
