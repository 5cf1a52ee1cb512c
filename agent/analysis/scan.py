"""The one pass over a trace, which fills the model of its run. Events may come in any order."""

from __future__ import annotations

import collections
import functools
import math
import struct
import sys
from typing import Any, Dict, Iterator, Tuple

from msgspec.structs import replace

from ..trace import Counter, Span, Trace, TraceError, kinds
from ..trace.events import NO_STACK, STATES, Args, HeldStep, Sample, WaitCause
from ..trace.kinds import ENGINE, Kind
from .attribution import Attributions
from .curve import Curve
from .excerpts import run_of_excerpts, split_off
from .gpu_work import is_on_gpu
from .run import ROUNDING_US, ProcessRun, Run, Site
from .span_table import ROW, ROW_WITH_STACK, SpanTable
from .stacks import FrameTree, StacksById
from .tally import OTHERS
from .thread_steps import loop_lines

MAX_SITES_WITH_SHAPES = 50_000
MAX_SITES = 150_000
_MAX_CAUSES = 50_000
_MAX_DEVICES = 256
_MAX_EXTRA = 2**31 - 1

_KEY = (
    *("src", "layer", "backward", "is_async", "shapes", "signature", "subnormal"),
    *("onednn_fallback", "custom", "via", "user", "launch_only", "device"),
)
_STEP_KEY = ("kind", "loop", "model", "replaces", "reentered", "nested", "is_for")
_COPY_KEY = ("copy_to", "bytes", "communication")
_RARE_KEY = ("phase", "impl", "problem", "error", "operator", *_COPY_KEY, *_STEP_KEY)
_INSIDE_CUSTOM_OP = (Kind.SUB_OPERATOR, Kind.CUSTOM_BODY)
_CALLS = (Kind.DISPATCH, Kind.WAIT, Kind.MODEL_CALL, Kind.FETCH, Kind.PUSH, Kind.COLLECTIVE)


def scan(trace: Trace, with_allocations: bool = False, with_scratch: bool = True) -> Run:
    scanner = _Scanner(trace, with_allocations, with_scratch)
    add_held = scanner.add_held if with_allocations else None
    for spans, counters in trace.batches(scanner.add_sample, add_held):
        try:
            scanner.add_spans(spans)
        except struct.error:
            raise TraceError(
                trace.path, "the id of a stack is out of range; record the trace again"
            ) from None
        for counter in counters:
            scanner.add_counter(counter)
    return scanner.finish()


def only_process(run: Run, pid: int | None, rank: int | None) -> Run:
    """Afterwards the trace, too, describes the chosen processes alone."""
    if pid is None and rank is None:
        return run
    trace = run.trace
    chosen = {
        key: process
        for key, process in trace.processes.items()
        if (key == pid if rank is None else process.info.rank == rank)
    }
    if not chosen:
        ranks = {process.info.rank for process in trace.processes.values()}
        what, wanted, known = (
            ("pid", pid, sorted(trace.processes))
            if rank is None
            else ("rank", rank, sorted(known for known in ranks if known is not None))
        )
        choice = f"choose from {', '.join(map(str, known[:20]))}" if known else f"omit --{what}"
        raise TraceError(trace.path, f"no process has the {what} {wanted}; {choice}")
    trace.processes = chosen
    trace.totals = [total for total in trace.totals if total.pid in chosen]
    trace.unfinished = [span for span in trace.unfinished if span.pid in chosen]
    excerpts = run_of_excerpts(run, list(filter(None, map(run.excerpts_of, chosen))))
    return Run(trace, {key: run.processes[key] for key in chosen}, run.start, excerpts)


class _Sites(Dict[Tuple[Any, ...], Site]):
    """By category, name and the values of _KEY, and then perhaps those of _RARE_KEY."""

    def __init__(self) -> None:
        super().__init__()
        self.by_number: list[Site] = []

    def __missing__(self, key: tuple[Any, ...]) -> Site:
        cat, name, src, layer, backward, is_async, shapes, signature, *rest = key
        if (shapes or signature) and len(self) >= MAX_SITES_WITH_SHAPES:
            site = self[(cat, name, src, layer, backward, is_async, None, 0, *rest)]
            site.has_other_shapes = True
            return site
        key = tuple(sys.intern(part) if type(part) is str else part for part in key)
        args = Args(**dict(zip(_KEY + _RARE_KEY, key[2:])))
        kind = kinds.classify(Span(name, 0.0, 0.0, cat, args=args))
        if len(self) >= MAX_SITES:
            args = Args(is_async=is_async, custom=args.custom and OTHERS, kind=args.kind)
            key = (OTHERS if kind is Kind.OTHER else cat, OTHERS, kind, args)
        if key not in self:
            self[key] = Site(len(self), kind, key[0], key[1], args)
            self.by_number.append(self[key])
        return self[key]

    def in_full(self, span: Span) -> Site:
        return self[(span.cat, span.name, *[getattr(span.args, k) for k in _KEY + _RARE_KEY])]

    def of_copy(self, span: Span) -> Site:
        """Like shapes, its bytes are the first thing to go where there are too many sites."""
        if len(self) >= MAX_SITES_WITH_SHAPES or not 0 <= span.args.bytes < 2**63:
            span = replace(span, args=replace(span.args, bytes=0))
        return self.in_full(span)


class _Scanner:
    def __init__(self, trace: Trace, with_allocations: bool, with_scratch: bool) -> None:
        self._trace, self._with_allocations = trace, with_allocations
        self._with_scratch = with_scratch
        self._sites, self._tree = _Sites(), FrameTree()
        self._attributions = Attributions(
            functools.partial(_functions_with_loops, self._sites.by_number, trace)
        )
        self._step_sites: dict[tuple[object, ...], Site] = {}
        self._causes: dict[tuple[str, str | None, str, bool], WaitCause] = {}
        self._processes: dict[int, ProcessRun] = {}
        # Where these belong is known only at the end. Bodies are by process and thread.
        self._bulks: dict[int, bytearray] = collections.defaultdict(bytearray)
        self._bodies: dict[tuple[int, int], bytearray] = collections.defaultdict(bytearray)

    def _process(self, pid: int) -> ProcessRun:
        if pid not in self._processes:
            process = self._trace.processes[pid]
            stacks = StacksById(process.frames, self._tree)
            self._processes[pid] = ProcessRun(
                process, self._sites.by_number, self._trace.lines, stacks, self._attributions
            )
        return self._processes[pid]

    def add_spans(self, spans: list[Span]) -> None:
        # This loop sees every span, so the common kinds are handled in place.
        sites, pack, with_allocations = self._sites, ROW_WITH_STACK.pack, self._with_allocations
        # On Python 3.11, looking a member up in its enum costs as much as a call.
        wait, step, layer_call = Kind.WAIT, Kind.STEP, Kind.LAYER_CALL
        pid = tid = None
        for span in spans:
            if span.pid != pid:
                pid, tid, process = span.pid, None, self._process(span.pid)
            a = span.args
            site = sites[
                span.cat, span.name, a.src, a.layer, a.backward, a.is_async, a.shapes, a.signature,
                a.subnormal, a.onednn_fallback, a.custom, a.via, a.user, a.launch_only, a.device,
            ]  # fmt: skip
            kind = site.kind
            if kind in ENGINE:
                if a.copy_to:
                    site = sites.of_copy(span)
                queueing = int(a.queued) if 0.0 <= a.queued < 2e9 else _queueing(a)
                process.operators += pack(span.ts, span.dur, queueing, site.number, a.stack)
            elif kind in _CALLS and a.custom is None:
                if span.tid != tid:
                    tid = span.tid
                    calls = process.threads.setdefault(tid, bytearray())
                details = self._add_details(process, a) if a.asleep or kind is wait else 0
                calls += pack(span.ts, span.dur, details, site.number, a.stack)
            elif kind is step:
                self._add_step(process, span)
            elif kind is not layer_call:
                self._add_rare(process, span, site)
            if a.error is not None:
                process.errors += ROW.pack(span.ts, 0.0, 0, sites.in_full(span).number)
            if with_allocations and a.alloc:
                self._add_allocation(process, span, site)

    def _add_details(self, process: ProcessRun, args: Args) -> int:
        details, known = process.details, self._causes
        for cause in args.waited_for:
            key = (cause.name, cause.src, cause.why, cause.communication)
            if key not in known:
                key = key if len(known) < _MAX_CAUSES else (OTHERS, None, "depends-on", False)
                known[key] = WaitCause(key[0], key[1], why=key[2], communication=key[3])
            details.causes.append(known[key])
            details.cause_us.append(cause.us)
        details.first_cause.append(len(details.causes))
        details.asleep.append(args.asleep)
        details.cpu.append(args.cpu)
        return len(details.cpu) - 1

    def _add_step(self, process: ProcessRun, span: Span) -> None:
        a, end = span.args, span.ts + span.dur
        key = (a.kind, a.src, a.loop, a.model, a.replaces, a.reentered, a.nested, a.is_for)
        if (site := self._step_sites.get(key)) is None:
            site = self._sites.in_full(span)
            if len(self._step_sites) < MAX_SITES:
                self._step_sites[key] = site
        steps = process.steps.setdefault(a.thread, bytearray())
        steps += ROW.pack(end, span.dur, a.index & _MAX_EXTRA, site.number)
        if not a.thread:
            process.step_ends[a.step] = end - ROUNDING_US

    def _add_rare(self, process: ProcessRun, span: Span, site: Site) -> None:
        details = self._add_details(process, span.args) if site.kind is Kind.WAIT else 0
        if site.kind is Kind.BULK:
            table, details = self._bulks[span.pid], _queueing(span.args)
        elif site.kind is Kind.CUSTOM_BODY:
            table = self._bodies[span.pid, span.tid]
        else:
            table = process.others
            if site.kind in (Kind.PRIMITIVE, Kind.PREPARATION):
                site = self._sites.in_full(span)
        table += ROW_WITH_STACK.pack(span.ts, span.dur, details, site.number, span.args.stack)

    def _add_allocation(self, process: ProcessRun, span: Span, site: Site) -> None:
        size = span.args.alloc - (0 if self._with_scratch else span.args.scratch)
        time, queueing, size = span.ts, 0, min(size, 2**62)
        if size <= 0:
            return
        stack = NO_STACK if site.kind is Kind.STEP else span.args.stack
        if site.kind in ENGINE or site.kind is Kind.BULK:
            queueing = _queueing(span.args)
        elif site.kind is Kind.STEP:  # bytes that no other span covers, whatever the step's line
            time += span.dur - ROUNDING_US
            site = self._sites.in_full(replace(span, args=Args()))
        process.allocations += ROW_WITH_STACK.pack(time, size, queueing, site.number, stack)

    def add_sample(self, pid: int, tid: int, sample: Sample) -> None:
        samples = self._process(pid).samples.setdefault(tid, bytearray())
        state = STATES.index(sample.state)
        samples += ROW_WITH_STACK.pack(sample.start, sample.us, state, sample.lock, sample.stack)

    def add_held(self, pid: int, step: HeldStep) -> None:
        self._process(pid).held.add(step)

    def add_counter(self, counter: Counter) -> None:
        process = self._process(counter.pid)
        if counter.ts < process.start:
            process.start = counter.ts
        if counter.ts > process.end:
            process.end = counter.ts
        if counter.cat == kinds.MEMORY_COUNTER:
            curve = _curve_of(process.memory, counter.name.replace("Memory: ", "", 1))
        elif counter.cat == kinds.POOL_COUNTER:
            curve = _curve_of(process.pools, counter.name.replace("Pool: ", "", 1))
        elif counter.cat == kinds.PROCESS_COUNTER and counter.name in kinds.PROCESS_COUNTERS:
            curve = process.counters[counter.name]
        else:
            return
        curve.add(counter.ts, counter.args.value)

    def finish(self) -> Run:
        trace = self._trace
        processes = {pid: self._process(pid) for pid in trace.processes}
        for pid, bulks in self._bulks.items():
            # MXNet's own profiler times a bulk as a whole, and not the operators in it.
            if trace.processes[pid].info.engine == "builtin":
                processes[pid].operators += bulks
        for (pid, tid), bodies in self._bodies.items():
            process = processes[pid]
            (process.others if tid in process.threads else process.operators).extend(bodies)
        later = list(filter(None, (split_off(own, trace.totals) for own in processes.values())))
        if any(is_on_gpu(site) or site.args.launch_only for site in self._sites.by_number):
            for process in (*processes.values(), *later):
                self._set_launches_apart(process)
        for site in self._sites.by_number:
            site.learn_work(trace.signatures)
        inner = {site.number for site in self._sites.by_number if site.kind in _INSIDE_CUSTOM_OP}
        for process in (*processes.values(), *later):
            _put_in_order(process)
            if inner:
                _queue_with_custom_ops(process, inner)
        run = Run(trace, processes, min([0.0, *(p.start for p in processes.values())]))
        return run._replace(excerpts=run_of_excerpts(run, later))

    def _set_launches_apart(self, process: ProcessRun) -> None:
        """The time of a launch goes to the other spans, so that no sum takes it for execution."""
        table, info = SpanTable(process.operators), process.process.info
        # Earlier releases did not know that MXNet 2 waits for its kernels after their span.
        is_unmarked = info.gpu_times is None and (info.versions.get("mxnet") or "").startswith("2")
        launches = {}
        for site in [process.sites[number] for number in set(table.sites)]:
            if is_unmarked and info.engine == "tap" and is_on_gpu(site) and not site.args.is_async:
                site.args = replace(site.args, launch_only=True)
            if site.args.launch_only:
                launches[site.number] = self._sites.in_full(Span(site.name, 0, 0, kinds.LAUNCH))
        for row, (start, us, _, number) in enumerate(table.rows() if launches else ()):
            if number in launches:
                process.others += ROW_WITH_STACK.pack(
                    start, us, 0, launches[number].number, NO_STACK
                )
                table.durations[row] = 0.0


def _curve_of(curves: dict[str, Curve], device: str) -> Curve:
    if device not in curves:
        device = device if len(curves) < _MAX_DEVICES else OTHERS
        curves.setdefault(device, Curve())
    return curves[device]


def _functions_with_loops(sites: list[Site], trace: Trace) -> Iterator[tuple[str, str]]:
    bodies = collections.defaultdict(list)
    for path, lines in filter(None, map(loop_lines, {site.args.loop for site in sites})):
        bodies[path].append(lines)
    for process in trace.processes.values():
        for frame in process.frames.values():
            for lines in bodies.get(frame.path, ()):
                if frame.first_line <= lines.start and frame.line in lines:
                    yield frame.path, frame.function


def _queueing(args: Args) -> int:
    queued = args.queued
    if queued < 0.0:
        return -1 - (args.step & _MAX_EXTRA)
    return int(queued) if queued < _MAX_EXTRA else _MAX_EXTRA


def _queue_with_custom_ops(process: ProcessRun, inner: set[int]) -> None:
    """What a CustomOp does belongs to the iteration that queued it, however much later it runs."""
    table, sites = SpanTable(process.operators), process.sites
    began, until, queueing = 0.0, -math.inf, 0
    for row, (start, length, extra, number) in enumerate(table.rows()):
        if number in inner and start < until:
            waited = min(int(queueing + start - began), _MAX_EXTRA)
            table.extras[row] = waited if queueing >= 0 else queueing
        elif sites[number].kind is Kind.OPERATOR and sites[number].args.is_async:
            began, until, queueing = start, max(until, start + length), extra


def _put_in_order(process: ProcessRun) -> None:
    timed = (process.operators, process.others, *process.threads.values())
    for data in (*timed, *process.steps.values(), *process.samples.values(), process.errors):
        SpanTable(data).sort()
    held = process.held
    for curves in (process.memory, process.pools, process.counters, held.peaks, held.lines):
        for curve in curves.values():
            curve.sort()
    for table in filter(None, map(SpanTable, timed)):
        process.start = min(process.start, table.starts[0])
        process.end = max(process.end, max(table.ends()))
    for steps in map(SpanTable, process.steps.values()):
        process.start = min(process.start, steps.starts[0] - steps.durations[0])
        process.end = max(process.end, steps.starts[-1])
    # Past the size limit the timeline stops, while the process goes on.
    if (limit := process.process.truncated_ts) is not None:
        process.start, process.end = min(process.start, limit), limit
    elif process.process.intervals:
        process.end = min(max(process.end, 0.0), process.process.intervals[0].start)
        process.start = min(process.start, process.end)
    elif not process.process.truncated and process.start <= process.end:
        process.end = max(process.end, process.process.last_recording.last_ts)
