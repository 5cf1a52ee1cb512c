"""Joins what held Python with how busy the engine was, and draws the verdict."""

from __future__ import annotations

from typing import Iterable

from .holding import Held
from .results import Breakdown, ms

# An engine this busy is the bottleneck, whatever Python does meanwhile.
SATURATED = 0.8
# A part with this share of the wall time names the verdict.
DOMINANT = 0.5

_VERDICTS = {
    "compute": ("compute-bound", "running operators"),
    "dispatch": ("dispatch-bound", "queueing operators from Python"),
    "data": ("input-bound", "waiting for batches"),
    "communication": ("communication-bound", "communication"),
    "python": ("python-bound", "Python code outside MXNet"),
}


def break_down(wall: float, held: Held, busy: float, in_traffic: float) -> Breakdown:
    """Python's time, except that what a saturated engine hides is charged to the engine.

    The loader's own operators cannot hide the wait for their batch. `in_traffic` is the time
    with communication in flight, given where Python did not wait for it.
    """
    scale = min(wall / held.total(), 1.0) if held.total() > 0 else 1.0
    compute, communication = held.compute * scale, held.communication * scale
    dispatch, data = held.dispatch * scale, held.data * scale
    python = max(wall - held.total(), 0.0)
    loading = min(data, busy, held.loading)
    overlappable = dispatch + data + python
    if max(busy - loading, in_traffic) >= SATURATED * wall and overlappable > 0:
        hidden_by_compute = min(max(busy - loading - compute, 0.0), overlappable)
        hidden_by_traffic = min(
            max(in_traffic - busy - communication, 0.0), overlappable - hidden_by_compute
        )
        exposed = max(1 - (hidden_by_compute + hidden_by_traffic) / overlappable, 0.0)
        compute += hidden_by_compute
        communication += hidden_by_traffic
        dispatch, data, python = dispatch * exposed, data * exposed, python * exposed
    return Breakdown(*map(ms, (wall, compute, dispatch, data, communication, python, busy)))


def add_up(breakdowns: Iterable[Breakdown]) -> Breakdown:
    columns = zip(*((b.wall_ms, *b.parts().values(), b.engine_busy_ms) for b in breakdowns))
    return Breakdown(*(round(sum(column), 6) for column in columns))


def verdict(time: Breakdown) -> tuple[str, str]:
    """The verdict, and a sentence that backs it."""
    if time.wall_ms <= 0:
        return "mixed", "The trace has no completed work to judge."
    ranked = sorted(time.parts().items(), key=lambda part: -part[1])
    (first, first_ms), (second, second_ms) = ranked[:2]
    lead = f"{time.share(first_ms):.0%} of the time goes to {_VERDICTS[first][1]}"
    engine = f"the engine is busy {time.share(time.engine_busy_ms):.0%} of the time"
    if time.share(first_ms) < DOMINANT:
        return "mixed", f"{lead} and {time.share(second_ms):.0%} to {_VERDICTS[second][1]}."
    return _VERDICTS[first][0], f"{lead}." if first == "compute" else f"{lead}; {engine}."
