"""What is worth changing: each finding has evidence, a remedy and the time at stake.

benchmarks/remedies.py applies each remedy to an example and measures the gain.
"""

from __future__ import annotations

from typing import Iterator

from ..units import duration, plural, size
from .memory import Curve
from .results import CustomOpRow, Finding, MemoryUse, PrimitiveRow, WaitRow
from .tally import Tally, largest_first
from .timeline import Timing

# Below these, a change would be lost in the noise between two runs.
MIN_STAKE_MS = 10.0
MIN_STEPS = 3

SYNC_SHARE = 0.10
DATA_SHARE = 0.20
DISPATCH_SHARE = 0.50
PYTHON_SHARE = 0.30
REORDER_SHARE = 0.20
GROWTH_BYTES = 1_000_000
GROWTH_SHARE = 0.05


def ranked(findings: list[Finding]) -> list[Finding]:
    worthwhile = (f for f in findings if f.at_stake_ms is None or f.at_stake_ms >= MIN_STAKE_MS)
    return sorted(worthwhile, key=lambda finding: -(finding.at_stake_ms or 0.0))


def of_timing(timing: Timing, waits: list[WaitRow]) -> Iterator[Finding]:
    if timing.saw_python:
        yield from _sync_every_step(timing, waits)
        yield from _starved_loader(timing)
        yield from _dispatch_bound(timing)
        yield from _slow_python(timing)


def _at(src: str | None) -> str:
    return f" at {src}" if src else ""


def _sync_every_step(timing: Timing, waits: list[WaitRow]) -> Iterator[Finding]:
    steps, time = timing.steps, timing.breakdown
    if steps.measured < MIN_STEPS:
        return
    # Inference has to read its result once in each step.
    least = steps.measured * (0.9 if steps.kind == "train" else 1.9)
    regular = [item for item in largest_first(timing.places.syncs) if item[1].count >= least]
    blocked_ms = sum(tally.us for _, tally in regular) / 1000
    # Without the sync, Python could do its own work while the engine does this step's.
    idle_ms = time.wall_ms - time.engine_busy_ms - time.communication_ms
    stake = min(blocked_ms, idle_ms, time.dispatch_ms + time.data_ms + time.python_ms)
    if not regular or not time.engine_busy_ms or time.share(stake) < SYNC_SHARE:
        return
    src, tally = regular[0]
    call = next((row.longest_call for row in waits if row.src == src), "A call")
    other_lines = [line for line, _ in regular[1:4] if line]
    others = f" Each step also waits at {', '.join(other_lines)}." if other_lines else ""
    yield Finding(
        "sync-every-step",
        f"{call}{_at(src)} waits for the engine in every step, "
        "so Python and the engine take turns.",
        src,
        evidence=f"{plural(tally.count, 'wait')} in {plural(steps.measured, 'step')} took "
        f"{duration(tally.us / 1000)}, and the engine stood idle for "
        f"{time.share(time.wall_ms - time.engine_busy_ms):.0%} of the time.{others}",
        remedy="Keep running values as NDArrays and read them every few steps, or read a step's "
        "result only after the next step is queued.",
        at_stake_ms=round(stake, 3),
    )


def _starved_loader(timing: Timing) -> Iterator[Finding]:
    time, fetches = timing.breakdown, largest_first(timing.places.fetches)
    if time.share(time.data_ms) < DATA_SHARE or not fetches or fetches[0][1].count < MIN_STEPS:
        return
    src, tally = fetches[0]
    yield Finding(
        "starved-loader",
        f"The loop{_at(src)} waits for data {time.share(time.data_ms):.0%} of the time.",
        src,
        evidence=f"Fetching {tally.count:,} batches took {duration(tally.us / 1000)}, "
        f"{duration(tally.us / 1000 / tally.count)} each, and the engine was busy "
        f"{time.share(time.engine_busy_ms):.0%} of the time.",
        remedy="Give the DataLoader more num_workers (for an iterator: preprocess_threads, or "
        "mx.io.PrefetchingIter), or do the per-sample work once, before the loop.",
        at_stake_ms=round(time.data_ms, 3),
    )


def _dispatch_bound(timing: Timing) -> Iterator[Finding]:
    time, places = timing.breakdown, timing.places
    count = sum(tally.count for tally in places.dispatches.values())
    if time.share(time.dispatch_ms) < DISPATCH_SHARE or not count:
        return
    src, busiest = max(places.dispatches.items(), key=lambda item: item[1].count)
    # A run without steps needs this many calls to show a pattern.
    rounds = timing.steps.measured or 50
    evidence = (
        f"{plural(count, 'call')} took {1000 * time.dispatch_ms / count:.0f} µs each to queue, and "
        f"the engine worked {1000 * time.engine_busy_ms / count:.0f} µs for each."
    )
    eager = places.eager_layer_dispatches
    if eager >= max(5 * rounds, count / 3):
        yield Finding(
            "not-hybridized",
            f"The network{_at(src)} queues its operators one by one, which takes longer than "
            "running them.",
            src,
            evidence,
            remedy="Call net.hybridize(static_alloc=True), so that one call queues the whole "
            "graph. Its blocks must be HybridBlocks.",
            at_stake_ms=round(time.dispatch_ms * eager / count, 3),
        )
    elif busiest.count >= max(20 * rounds, count / 3) and not _is_optimizer(timing, busiest):
        yield Finding(
            "tiny-operators",
            f"{plural(busiest.count, 'operator')}{_at(src)} cost more to queue than to run.",
            src,
            evidence,
            remedy="Give each call more work: replace the Python loop with operators on whole "
            "arrays, or move it into a hybridized block.",
            at_stake_ms=round(time.dispatch_ms * busiest.count / count, 3),
        )


def _is_optimizer(timing: Timing, line: Tally) -> bool:
    """Trainer.step queues an update for each parameter, and no loop of the user's is to blame."""
    return timing.steps.kind == "train" and line is timing.places.dispatches.get(timing.step_src)


def _slow_python(timing: Timing) -> Iterator[Finding]:
    time, gaps = timing.breakdown, largest_first(timing.places.gaps)
    if not gaps or gaps[0][1].count < MIN_STEPS:
        return
    (after, before), tally = gaps[0]
    stake = min(tally.us / 1000, time.python_ms)
    if time.share(stake) < PYTHON_SHARE:
        return
    place = " and ".join(
        f"{word} {src}" for word, src in (("after", after), ("before", before)) if src
    )
    yield Finding(
        "slow-python",
        f"Python code {place or 'between MXNet calls'} takes {time.share(stake):.0%} of the time.",
        before or after,
        evidence=f"It ran {plural(tally.count, 'time')}, for "
        f"{duration(tally.us / 1000 / tally.count)} each, without a call to MXNet.",
        remedy="Move that code out of the loop, vectorise it, or run it in DataLoader workers. "
        "cProfile or py-spy shows which function it is.",
        at_stake_ms=round(stake, 3),
    )


def of_custom_ops(rows: list[CustomOpRow], extent_ms: float) -> Iterator[Finding]:
    """`rows` are one process's, and `extent_ms` is how long it used MXNet."""
    regular = [row for row in rows if row.count >= MIN_STEPS]
    python_ms = sum(row.python_ms for row in regular)
    if not 0 < PYTHON_SHARE * extent_ms <= python_ms:
        return
    slowest = max(regular, key=lambda row: row.python_ms)
    yield Finding(
        "slow-custom-op",
        f"Python code in custom operators takes {min(python_ms / extent_ms, 1):.0%} of the time, "
        f"most in {slowest.name}{_at(slowest.src)}.",
        slowest.src,
        evidence=f"It ran {plural(slowest.count, 'time')}, with "
        f"{duration(slowest.python_ms / slowest.count)} of Python each, waits left out.",
        remedy="Write it with MXNet's own operators, in a HybridBlock. Or else vectorise its body.",
        at_stake_ms=round(min(python_ms, extent_ms), 3),
    )


def of_memory(timing: Timing, device: str, curve: Curve, use: MemoryUse) -> Iterator[Finding]:
    """Memory grows where its lowest level rises steadily through the steps."""
    pieces = min(timing.steps.measured // 2, 6)
    if timing.work is None or pieces < 3:
        return
    floors = curve.floors(*timing.work, pieces)
    if not floors:
        return
    growth = floors[-1] - floors[0]
    smallest_rise = min(later - earlier for earlier, later in zip(floors, floors[1:]))
    if growth < max(GROWTH_BYTES, GROWTH_SHARE * floors[0]) or smallest_rise < growth / pieces / 5:
        return
    whole_growth = growth * pieces / (pieces - 1)
    owners = [owner for owner in use.at_peak if owner.src]
    owner = min(owners, key=lambda owner: abs(owner.bytes - whole_growth), default=None)
    held = f" At the peak, {owner.src} held {size(owner.bytes)}." if owner else ""
    yield Finding(
        "memory-growth",
        f"Memory on {device} grows by about {size(whole_growth / timing.steps.measured)} "
        "in each step.",
        owner.src if owner else None,
        evidence=f"Its lowest level rose steadily from {size(floors[0])} to {size(floors[-1])} "
        f"over {plural(timing.steps.measured, 'step')}.{held}",
        remedy="Look for a list or a dict that keeps NDArrays from each step. Keep a running "
        "sum or Python numbers in their place.",
        at_stake_ms=None,
    )


def of_reorders(
    primitives: list[PrimitiveRow], lines: dict[str | None, Tally], operator_ms: float
) -> Iterator[Finding]:
    """`operator_ms` is 0 for a log, which knows only the primitives."""
    whole_ms = max(operator_ms, sum(row.exec_ms for row in primitives))
    reorder = next((row for row in primitives if row.name == "reorder"), None)
    if reorder is None or whole_ms <= 0 or reorder.exec_ms < REORDER_SHARE * whole_ms:
        return
    dearest = f" The dearest shape is {reorder.problems[0].problem}." if reorder.problems else ""
    yield Finding(
        "onednn-reorders",
        f"Converting between memory layouts takes {reorder.exec_ms / whole_ms:.0%} of the "
        f"{'operator' if operator_ms else 'oneDNN'} time.",
        largest_first(lines)[0][0] if lines else None,
        evidence=f"{plural(reorder.exec_count, 'reorder')} took {duration(reorder.exec_ms)}."
        + dearest,
        remedy="Between convolutions, use operators that oneDNN implements (Activation, "
        "BatchNorm, Pooling). Any other makes it convert the tensor to the plain layout and back.",
        at_stake_ms=round(reorder.exec_ms, 3),
    )
