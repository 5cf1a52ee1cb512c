"""Memory that grows from step to step, and whose it is."""

from __future__ import annotations

import bisect
from typing import Iterator, NamedTuple

from ..analysis.curve import Curve
from ..analysis.finding import NOTE, WARNING, Finding
from ..analysis.growth import Growth, Mark, growth_of
from ..analysis.loops import Loop
from ..analysis.memory import HOST, pool_of
from ..analysis.results import MemoryUse, OwnerRow
from ..analysis.run import ProcessRun
from ..analysis.span_table import SpanTable
from ..trace import kinds
from ..trace.events import Holder
from ..units import duration, elapsed, plural, size
from . import shapes, threads
from .common import PROCESS_GROWTH_BYTES, Subject

ARRAY_GROWTH_BYTES, ARRAY_GROWTH_SHARE = 1_000_000, 0.05
IDLE_BYTES = 50_000_000
_LEAST_BACKLOG = 4
_COUNTER_LAG_US = 120_000


_KEEP_LESS = (
    "Look for a list or a dict that keeps NDArrays from each step, and keep a running sum or "
    "Python numbers in their place. A value that is carried on under autograd.record keeps its "
    "whole history, unless it is detached. A bounded buffer that is still filling is no leak."
)


class _Backlog(NamedTuple):
    steps: int
    bytes: float
    in_arrays: bool


class WholeLoop(NamedTuple):
    """The main loop to its end. The curves of its `process` and its `helpers` go as far."""

    process: ProcessRun
    helpers: list[ProcessRun]
    marks: list[Mark]
    run_start: float


def of_main_loop(
    subject: Subject | None, whole: WholeLoop, memory: dict[str, MemoryUse]
) -> Iterator[Finding]:
    """`subject` is the part of it that the file has in detail."""
    process, loop = whole.process, subject.phase.loop if subject else None
    for device in memory:
        yield from _idle_pool(process, device)
    backlog = _backlog(subject, loop) if subject and loop and subject.steps.measured else None
    if subject and backlog:
        yield _queue_backlog(subject, backlog, memory)
    if subject and threads.has_one_for_each_request(subject):  # that finding has the growth
        return
    least_outside = float(PROCESS_GROWTH_BYTES)
    for device, use in memory.items():
        growth = growth_of(process.memory.get(device, Curve()), whole.marks, may_begin_late=True)
        if not growth or not growth.is_steady:
            continue
        queued = backlog.bytes if backlog and backlog.in_arrays else 0.0
        held = _held_since(process, device, growth)
        if queued and held is not None and 2 * sum(own.bytes for own in held) < growth.bytes:
            continue  # the queue went on growing after the timeline
        if growth.bytes >= max(ARRAY_GROWTH_BYTES, ARRAY_GROWTH_SHARE * growth.first, 2 * queued):
            yield _array_growth(whole, device, use, growth, held or [])
            # A kept array keeps some memory beside it, such as its part of autograd's graph.
            least_outside = max(least_outside, growth.bytes)
    for other in [process] * (not backlog) + whole.helpers:
        growth = growth_of(other.outside_arrays, whole.marks, may_begin_late=True)
        if growth and growth.is_steady and growth.bytes >= least_outside:
            yield _process_growth(subject, whole, other, growth)
            break


def _held_since(process: ProcessRun, device: str, growth: Growth) -> list[Holder] | None:
    """What each line added meanwhile, as `bytes`. Only a full file's intervals tell."""
    known = [own for own in process.process.intervals if own.until <= growth.until.time]
    held = [(own.until, own.held[device].lines) for own in known if device in own.held]
    if not held:
        return None
    before = next((lines for until, lines in held[::-1] if until <= growth.since.time), ())
    earlier = {line.src: line.growth for line in before}
    return [Holder(line.src, line.growth - earlier.get(line.src, 0)) for line in held[-1][1]]


def _since(whole: WholeLoop, growth: Growth) -> str:
    time, steps, number, _ = growth.since
    when = f", from about step {number:,}, {elapsed((time - whole.run_start) / 1000)} into the run"
    return when * (steps > 0)


def _owner_of(use: MemoryUse | None, amount: float) -> OwnerRow | None:
    owners = (
        [owner for owner in use.at_peak if owner.src and 4 * owner.bytes > amount] if use else []
    )
    return min(owners, key=lambda owner: abs(owner.bytes - amount), default=None)


def _held_by(owner: OwnerRow | None, finding: Finding) -> Finding:
    if owner:
        finding.src, finding.stack, finding.library_line = (
            owner.src,
            owner.stack,
            owner.library_line,
        )
        finding.evidence += f" At the peak, arrays from {owner.src} held {size(owner.bytes)}."
    return finding


def _array_growth(
    whole: WholeLoop, device: str, use: MemoryUse, growth: Growth, held: list[Holder]
) -> Finding:
    finding = Finding(
        "memory-growth",
        f"Memory on {device} grows by about {size(growth.bytes / growth.steps)} in each step"
        f"{_since(whole, growth)}.",
        None,
        f"The lowest level of live arrays rose steadily from {size(growth.first)} to "
        f"{size(growth.last)} over {plural(growth.steps, 'step')}, and was still rising at the "
        "end.",
        _KEEP_LESS,
        None,
        at_stake_bytes=int(growth.bytes),
    )
    line = max((own for own in held if own.src), key=lambda own: own.bytes, default=None)
    if line and 4 * line.bytes > growth.bytes:
        owner = next((own for own in use.at_peak if own.src == line.src), None)
        if not owner or owner.bytes < line.bytes:  # the peak came at another time
            finding.src, owner = line.src, None
            finding.evidence += f" What {line.src} holds grew by at least {size(line.bytes)}."
        return _held_by(owner, finding)
    if growth.since.steps and 1000 * use.peak_at_ms + whole.run_start < growth.since.time:
        return finding  # the peak's owners are of another time
    if not use.at_peak or sum(own.bytes for own in use.at_peak if own.src) > growth.bytes / 2:
        return _held_by(_owner_of(use, growth.bytes), finding)
    finding.evidence += " MXNet's own threads allocated them, and no line of the program."
    finding.remedy = (
        "Look for an iterator that is made again and again. Make it once, and reset it."
    )
    return finding


def _process_growth(
    subject: Subject | None, whole: WholeLoop, process: ProcessRun, growth: Growth
) -> Finding:
    steps, start, end = growth.steps, growth.since.time, growth.until.time
    rss, is_own = process.counters[kinds.RSS], process is whole.process
    arrays = [sum(curve.at(time) for curve in process.host_arrays) for time in (start, end)]
    evidence = (
        f"Over {plural(steps, 'step')}, resident memory went from "
        f"{size(rss.at(max(start, rss.times[0])))} to {size(rss.at(end))}, and live arrays from "
        f"{size(arrays[0])} to {size(arrays[1])}."
    )
    remedy = (
        "Look for Python objects or NumPy arrays that are kept from each step, as tracemalloc "
        "shows them; a slice keeps its whole array. If it shows none, look for an iterator, an "
        "executor or another native object that is made again and again, and make it once. "
        "An array that is being filled, as from np.empty, grows like this and is no leak."
    )
    if is_own and subject and not growth.since.steps and shapes.new_shapes(subject):
        evidence += " Most steps had a new shape, and MXNet keeps kernels and plans for each."
        remedy = shapes.REMEDY
    elif not is_own:
        remedy += " A forked worker also copies the pages of each Python object that it touches."
    whose = (
        "The process's memory"
        if is_own
        else f"The memory of {process.process.info.role} {process.pid}"
    )
    return Finding(
        "process-memory-growth",
        f"{whose} grows by about {size(growth.bytes / steps)} in each step, "
        f"outside MXNet's arrays{_since(whole, growth)}.",
        None,
        evidence,
        remedy,
        None,
        at_stake_bytes=int(growth.bytes),
    )


def _backlog(subject: Subject, loop: Loop) -> _Backlog | None:
    """The memory that steps held while they were queued, beyond what one step needs."""
    rows, process = loop.measured, subject.process
    if loop.is_serving or loop.finishes == loop.until:  # Python never ran ahead
        return None
    finishes = loop.finishes[: rows.stop]

    def depth(time: float) -> int:
        return bisect.bisect_right(loop.until, time) - bisect.bisect_right(finishes, time)

    found = []
    for curve in process.memory.values():
        during = curve.within([(loop.since[0], max(finishes[-1], loop.until[-1]))])
        if during:
            peak = max(during.values)
            # Once the queue has drained, what is left is not its doing.
            last_or_first = rows[-1] if rows.stop == len(loop) else 0
            needed = max(curve.between(loop.starts[last_or_first], finishes[last_or_first]))
            if peak >= 1.5 * needed:
                found.append(
                    _Backlog(depth(during.times[during.values.index(peak)]), peak - needed, True)
                )
    outside, deepest = process.outside_arrays, max(loop.until, key=depth)
    if outside and 2 * depth(deepest) > len(loop):
        # A queued operator takes memory itself, and keeps arrays that NumPy owns. Whatever the
        # engine leaked would go on growing while it runs the other half of the steps.
        before = outside.at(max(loop.since[0], outside.times[0]))
        risen = max(outside.between(deepest, deepest + _COUNTER_LAG_US)) - before
        if risen > 0.8 * (max(outside.between(deepest, max(deepest, finishes[-1]))) - before):
            found.append(_Backlog(depth(deepest), risen, False))
    large = [own for own in found if own.steps >= _LEAST_BACKLOG and own.bytes >= IDLE_BYTES]
    return max(large, key=lambda own: own.bytes, default=None)


def _queue_backlog(subject: Subject, backlog: _Backlog, memory: dict[str, MemoryUse]) -> Finding:
    steps = subject.steps
    finding = Finding(
        "queue-backlog",
        f"Python runs ahead of the engine, and memory rises by {size(backlog.bytes)} while steps "
        "pile up in its queue.",
        subject.phase.src,
        f"Python queued a step in {duration(steps.queueing_ms or 0)}, and the engine ran one in "
        f"{duration(steps.median_ms or 0)}. At the peak, {backlog.steps:,} steps were waiting.",
        "Wait in each step: call mx.nd.waitall(), or wait_to_read() on the result of the step "
        "before, which keeps the engine busy.",
        None,
        at_stake_bytes=int(backlog.bytes),
    )
    if backlog.in_arrays:
        use = max(memory.values(), key=lambda use: use.peak_bytes, default=None)
        return _held_by(_owner_of(use, backlog.bytes), finding)
    finding.evidence += (
        " That memory is in no array of MXNet's. It fits the queue, and it also fits Python "
        "objects or NumPy arrays that the loop keeps."
    )
    finding.remedy += " If memory still grows then, the loop keeps something."
    return finding


def _idle_pool(process: ProcessRun, device: str) -> Iterator[Finding]:
    pool, operators = pool_of(process, device), SpanTable(process.operators)
    arrays = process.host_arrays if device == HOST else [process.memory.get(device, Curve())]
    variable = f"MXNET_{'CPU' if device == HOST else 'GPU'}_MEM_POOL_TYPE"
    if not pool or not operators:
        return
    since, last = operators.starts[len(operators) // 2], operators.end(len(operators) - 1)
    if busy := [own.start for own in process.process.intervals if own.busy_us]:
        since, last = max(since, (operators.starts[0] + busy[-1]) / 2), busy[-1]
    # MXNet 1 empties a GPU's pool at exit.
    held = pool.values[-1] if device == HOST else pool.at(last)
    needed = sum(max(curve.between(since, process.end)) for curve in arrays)
    if held - needed < max(IDLE_BYTES, needed):
        return
    peak = sum(max(curve.values, default=0.0) for curve in arrays)
    is_rounded = process.process.info.settings.get(variable) == "Round"
    cause = f"Arrays once took {size(peak)}, and it kept their blocks when they were freed."
    remedy = f"Set {variable}=Unpooled, which makes each allocation slower."
    if held > 1.5 * peak and not is_rounded:
        cause = "It keeps a freed block for another array of the very same size."
        remedy = f"Use fewer sizes, or set {variable}=Round, so that like sizes share blocks."
    yield Finding(
        "pool-memory",
        f"{size(held - needed)} of memory{f' on {device}' * (device != HOST)} is idle in MXNet's "
        "pool, and in no live array.",
        None,
        f"The pool held {size(held)} at the end, and live arrays took at most {size(needed)} "
        f"while the later half of the operators ran. {cause}",
        remedy,
        None,
        # Weights pass through the host once, and a GPU's pool gives way when room is short.
        severity=NOTE if process.gpus and held <= 1.5 * peak else WARNING,
        at_stake_bytes=int(held - needed),
    )
