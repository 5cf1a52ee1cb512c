"""Where the time to the first iteration went."""

from __future__ import annotations

import collections
import math

from ..trace import kinds
from ..trace.kinds import Category, Kind
from .late_time import Piece
from .periods import Period, Periods, union
from .phases import Phase, Phases
from .results import StartupRow, ms

FIRST_PASS = "first pass"
# Where these nest, the earlier in this list gets the time.
_SETUP = ("load parameters", "bind", "initialize", *kinds.PREPARATIONS, "import", "before import")
_LINES_SHOWN = 3
_LEAST_SHARE = 0.02


def startup_parts(phases: Phases, startup: Phase) -> tuple[dict[str, Periods], Periods]:
    """Those that have a name, and the rest. No two overlap."""
    process, rest = phases.process, startup.periods
    first, end = rest.extent()
    named: dict[str, list[Period]] = collections.defaultdict(list)
    for site, period in process.other_spans(Kind.SETUP, Kind.PREPARATION):
        if period[1] <= end:  # A whole program may run inside an import.
            named[site.name].append(period)
    named[FIRST_PASS] = [(loop.starts[0], loop.finishes[0]) for loop in phases.loops]
    for thread in process.busiest_threads[:1]:
        named[FIRST_PASS] += _trial_calls(phases, thread, first, end)
    parts = {}
    for name in dict.fromkeys((*_SETUP, *named)):
        parts[name] = rest & union(named[name])
        rest -= parts[name]
    return parts, rest


def startup_rows(phases: Phases, startup: Phase) -> list[StartupRow]:
    """They add up to the phase."""
    parts, rest = startup_parts(phases, startup)
    rows = [StartupRow(name, None, ms(periods.total())) for name, periods in parts.items()]
    lines = phases.timer.of_work(rest, True).evidence.time_by_line()
    least, other = _LEAST_SHARE * startup.wall, rest.total()
    for src in sorted(lines, key=lambda src: -lines[src])[:_LINES_SHOWN]:
        if src and least <= lines[src] <= other:
            rows.append(StartupRow("MXNet calls", src, ms(lines[src])))
            other -= lines[src]
    rows.append(StartupRow("the rest", None, ms(other)))
    return sorted((row for row in rows if row.total_ms > 0), key=lambda row: -row.total_ms)


def with_late_parts(rows: list[StartupRow], wall: float, pieces: list[Piece]) -> list[StartupRow]:
    """For a start-up that goes on past the timeline, where only its set-up has names."""
    times = collections.defaultdict(float, {(row.name, row.src): row.total_ms for row in rows})
    for piece in (piece for piece in pieces if piece.is_startup):
        left = piece.wall
        for cost in (cost for cost in piece.interval.costs if cost.cat == Category.SETUP):
            times[cost.name, None] += ms(min(cost.us, left))
            left -= min(cost.us, left)
    times["the rest", None] += ms(wall) - sum(times.values())
    rows = [StartupRow(*key, round(own, 6)) for key, own in times.items() if own > 1e-6]
    return sorted(rows, key=lambda row: -row.total_ms)


def _trial_calls(phases: Phases, thread: int, start: float, end: float) -> Periods:
    """Calls of a model before any loop, each with the waits on its line."""
    process, found, line = phases.process, [], None
    calls = process.calls(thread)
    limit = min((loop.since[0] for loop in phases.loops), default=-math.inf)
    for began, length, _, number in calls.rows_in(start, end):
        site = process.sites[number]
        line = site.args.src if site.kind is Kind.MODEL_CALL else line
        is_its_wait = site.kind is Kind.WAIT and line and site.args.src == line
        if began < limit and (site.kind is Kind.MODEL_CALL or is_its_wait):
            found.append((began, began + length))
    return Periods(found)
