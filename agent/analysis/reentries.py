"""Where a loop was left and entered again, with no other loop in between."""

from __future__ import annotations

import collections
import itertools
from typing import Iterable, Iterator, Tuple

from .run import ProcessRun
from .span_table import SpanTable
from .stacks import split_src
from .thread_steps import LoopKey, loop_lines

Scope = Tuple[str, str]  # a file, and a function in it


def entered_again(
    process: ProcessRun, thread: int, steps: SpanTable, keys: dict[int, LoopKey]
) -> Iterator[int]:
    """Steps after a loader ran out, or after a call of the loop's function outside the loop."""
    calls, sites = process.calls(thread), process.sites
    flagged = {number for number in keys if sites[number].args.reentered}
    again: dict[LoopKey, set[int]] = collections.defaultdict(set)
    for row in steps.at_sites(flagged, itertools.count()):
        again[keys[steps.sites[row]]].add(row)
    places = {n: place_of(process, sites[n].args.src) for n in set(calls.sites)} if keys else {}
    bodies = {key: lines_of_loop(process, key) for key in keys.values()}
    shared = _lines_in_every_loop(filter(None, bodies.values()))
    telling = {n for n, (scope, line) in places.items() if line not in shared.get(scope, [line])}
    for call in calls.at_sites(telling, itertools.count()):
        row = steps.position(calls.starts[call])
        body = bodies[keys[steps.sites[row]]] if row < len(steps) else None
        scope, line = places[calls.sites[call]]
        if body and scope == body[0] and line not in body[1]:
            again[keys[steps.sites[row]]].add(row)
    sizes = collections.Counter(map(keys.__getitem__, steps.sites)) if again else {}
    for key, rows in again.items():
        if 2 * len(rows) <= sizes[key]:  # or else it is the loop around it that counts
            yield from rows


def place_of(process: ProcessRun, src: str | None) -> tuple[Scope, int]:
    path, line = split_src(src or "")
    known = process.lines.get(src or "")
    return (path, known.function if known else ""), line


def lines_of_loop(process: ProcessRun, key: LoopKey) -> tuple[Scope, range] | None:
    if not (body := loop_lines(key.loop)):
        return None
    scope, _ = place_of(process, f"{body[0]}:{body[1].start}")
    return (scope, body[1]) if scope[1] else None


def _lines_in_every_loop(bodies: Iterable[tuple[Scope, range]]) -> dict[Scope, range]:
    shared: dict[Scope, range] = {}
    for scope, lines in bodies:
        known = shared.get(scope, lines)
        shared[scope] = range(max(known.start, lines.start), min(known.stop, lines.stop))
    return shared
