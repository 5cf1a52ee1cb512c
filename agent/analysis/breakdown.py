"""Joins what Python did with what the engine did meanwhile, and draws the verdict."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from msgspec.structs import astuple

from .accounting import Account
from .periods import Periods
from .results import Breakdown, ms
from .run import ProcessRun

# An engine this busy is the bottleneck, whatever Python does meanwhile.
SATURATED = 0.8
# A part with this share of the wall time names the verdict.
DOMINANT = 0.5
NOTHING_TO_JUDGE = "The trace has no completed work to judge."
BEHIND_UNSEEN_QUEUE = (
    "Most of the window's operators had not run when it closed. The engine was stuck, or busy with "
    "operators that were queued during a pause and are not timed. Record a longer window."
)

_VERDICTS = {
    "compute": ("compute-bound", "running operators"),
    "dispatch": ("dispatch-bound", "queueing operators from Python"),
    "data": ("input-bound", "waiting for batches"),
    "communication": ("communication-bound", "communication"),
    "copy": ("copy-bound", "copying between NumPy and MXNet"),
    "python": ("python-bound", "Python code and file I/O"),
    "idle": ("idle", "waiting for a request or other input"),
}
_WORDS_WITH_GPUS = {
    "dispatch": "queueing and launching operators",
    "copy": "copying between the host and the GPU, or with NumPy",
}
_HIDEABLE = ("dispatch", "data", "copy", "python")


class EngineTime(NamedTuple):
    """Of some `wall` time. `computing` is `busy` without a GPU's copies."""

    wall: float
    busy: float
    computing: float
    in_traffic: float


def break_down(
    process: ProcessRun, periods: Periods, account: Account, concurrency: float = 1.0
) -> Breakdown:
    busy = process.busy.time_within(periods)
    computing = process.gpus.working.time_within(periods) if process.gpus else busy
    in_traffic = process.traffic.time_within(periods) if process.traffic else 0.0
    engine = EngineTime(periods.total(), busy, computing, in_traffic)
    return divide(process, engine, account, concurrency)


def divide(
    process: ProcessRun, engine: EngineTime, account: Account, concurrency: float = 1.0
) -> Breakdown:
    """Python's time, except that what a saturated engine hides is charged to the engine.

    `account` may be of several threads, `concurrency` of which worked at a time.
    """
    wall, engine_busy, busy, in_traffic = engine
    parts = {part: max(getattr(account, part), 0.0) for part in _VERDICTS if part != "idle"}
    active = sum(parts.values()) + account.unexplained
    scale = min(1 / concurrency, wall / active) if active > 0 else 1.0
    parts = {part: us * scale for part, us in parts.items()}
    parts["idle"] = max(wall - active * scale, 0.0)

    rest = account.unexplained * scale
    for part, room in (("compute", busy), ("communication", in_traffic - busy)):
        explained = min(max(room - parts[part], 0.0), rest)
        parts[part] += explained
        rest -= explained
    parts[_part_of_empty_waits(process)] += rest

    if len(process.steps) <= 1:  # or else the work may be another loop's
        not_idle = min(max(parts["idle"] - (wall - busy), 0.0), parts["idle"])
        parts["idle"] -= not_idle
        parts["compute"] += not_idle

    # The loader's own operators cannot hide the wait for their batch.
    working = busy - min(parts["data"], busy, account.loading)
    hideable = sum(parts[part] for part in _HIDEABLE)
    if max(working, in_traffic) >= SATURATED * wall and hideable > 0 and account.may_be_saturated:
        by_compute = min(max(working - parts["compute"], 0.0), hideable)
        by_traffic = min(max(in_traffic - busy - parts["communication"], 0), hideable - by_compute)
        parts["compute"] += by_compute
        # Traffic that Python never waits for holds the loop up only where work piles up behind it.
        by_traffic *= account.is_engine_paced
        parts["communication"] += by_traffic
        for part in _HIDEABLE:
            parts[part] *= max(1 - (by_compute + by_traffic) / hideable, 0.0)
    times = {f"{part}_ms": ms(us) for part, us in parts.items()}
    return Breakdown(wall_ms=ms(wall), engine_busy_ms=ms(engine_busy), **times)


def _part_of_empty_waits(process: ProcessRun) -> str:
    """Nothing recorded ran during these: kernels that were not timed, an operator that the mode
    leaves out, another thread that held the GIL, or else the hand-over to a worker."""
    if process.has_launch_times:
        return "compute"
    if "MXNET_PROFILER_MODE" in process.process.info.settings and not process.busy:
        return "compute"
    return "python" if len(process.threads) > 1 else "dispatch"


def add_up(breakdowns: Iterable[Breakdown]) -> Breakdown:
    return Breakdown(*(round(sum(column), 6) for column in zip(*map(astuple, breakdowns))))


def verdict(time: Breakdown, process: ProcessRun) -> tuple[str, str]:
    """The verdict, and a sentence that backs it."""
    if time.wall_ms <= 0:
        return "mixed", NOTHING_TO_JUDGE
    if process.has_unseen_queue:
        return "mixed", BEHIND_UNSEEN_QUEUE
    busy = time.share(time.engine_busy_ms)
    is_timed = not process.has_launch_times
    if not is_timed and time.share(time.compute_ms) > 1 - SATURATED:
        return "mixed", (
            f"Python waits for the GPU {time.share(time.compute_ms):.0%} of the time; this trace "
            "does not show what the GPU did."
        )
    if not (process.threads or process.process.intervals) and busy < DOMINANT:
        return "mixed", (
            f"Operators ran {busy:.0%} of the time; this trace does not show what Python did."
        )
    ranked = sorted(time.parts().items(), key=lambda part: -part[1])
    (first, first_ms), (second, second_ms) = ranked[:2]
    words = {part: own[1] for part, own in _VERDICTS.items()}
    words.update(_WORDS_WITH_GPUS if process.gpus else {})
    lead = f"{time.share(first_ms):.0%} of the time goes to {words[first]}"
    if time.share(first_ms) < DOMINANT:
        return "mixed", f"{lead} and {time.share(second_ms):.0%} to {words[second]}."
    if first == "idle" and second_ms > 0:
        rest = second_ms / max(time.wall_ms - first_ms, second_ms)
        return "idle", f"{lead}. Of the rest, {rest:.0%} goes to {words[second]}."
    engine = f"; the engine is busy {busy:.0%} of the time" * (is_timed and first != "compute")
    return _VERDICTS[first][0], f"{lead}{engine}."
