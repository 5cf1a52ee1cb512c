"""The detail that a full file has kept, and the flags that show it."""

from __future__ import annotations

from typing import Iterator

from ..trace.events import Excerpt
from .late_window import LateWindow, for_whole_run
from .periods import Periods
from .results import ExcerptRow, ms
from .window import Window, window_around

_ORDER = ("error", "stall", "slow", "last")
# An iteration is the slow step if it has this much of that step's time.
_MUCH = 0.4


def excerpt_rows(
    late: LateWindow, shown: Periods, is_main: bool, run_start: float
) -> Iterator[ExcerptRow]:
    """Those that reach into the time that is `shown`."""
    process = late.whole.process
    # A loader has many workers, and the end of each is routine.
    is_routine = process.is_helper and not is_main
    for excerpt in process.process.excerpts:
        if is_routine and excerpt.why == "last":
            continue
        if late.window.is_whole or shown.between(excerpt.start, excerpt.until):
            of_step = _slow_iteration(late, excerpt) if excerpt.why == "slow" else None
            window, us = of_step or (
                window_around(excerpt.start, excerpt.until, run_start),
                excerpt.us,
            )
            step = window.steps.start if window.steps else excerpt.index
            yield ExcerptRow(
                process.pid,
                excerpt.why,
                *(ms(excerpt.start - run_start), ms(excerpt.until - run_start)),
                at_ms=None if excerpt.at is None else ms(excerpt.at - run_start),
                length_ms=ms(us) or None,
                step=step if excerpt.kind else None,
                flags=f"--pid {process.pid} " * (not is_main) + window.describe(),
            )


def order(row: ExcerptRow) -> tuple[int, float]:
    return (*_ORDER, row.why).index(row.why), -(row.length_ms or 0.0)


def _slow_iteration(late: LateWindow, excerpt: Excerpt) -> tuple[Window, float] | None:
    """With its time. Capture's step ends inside a turn, so it may be the iteration before."""
    start, end = excerpt.at or 0.0, (excerpt.at or 0.0) + excerpt.us
    near = (
        (min(finish, end) - max(finish - us, start), number, us, loop.kind)
        for loop in (late.whole.excerpts.loops if late.whole.excerpts else ())
        for number, finish, us in zip(loop.numbers, loop.finishes, loop.durations)
        if loop.kind != excerpt.kind or abs(number - excerpt.index) <= 1 - loop.is_serving
    )
    shared, number, us, kind = max(near, default=(0.0, 0, 0.0, ""))
    if shared <= _MUCH * excerpt.us:
        return None
    window = Window(steps=range(number, number + 1))
    is_usual = for_whole_run(late.whole, window).phase == kind
    return window if is_usual else window._replace(phase=kind), us
