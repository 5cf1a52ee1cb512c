"""Which of a thread's steps belong together, as one entry into a loop."""

from __future__ import annotations

import collections
import itertools
import math
import operator
from typing import Callable, Iterable, Iterator, NamedTuple, Tuple

from ..trace import Args, kinds
from ..trace.kinds import Kind
from .run import ROUNDING_US, ProcessRun, Site, is_read
from .span_table import ROW, SpanTable

TRAIN, INFERENCE = "train", "inference"
_LEAST_UNMARKED_STEPS = 5

Scope = Tuple[str, str]  # a file, and a function in it


class LoopKey(NamedTuple):
    """`src` is the user's line, and `loop` the loop's own, which may be in a library."""

    kind: str
    src: str | None
    loop: str | None


class Entry(NamedTuple):
    """The rows from `first` up to `last` of a thread's steps."""

    key: LoopKey
    first: int
    last: int
    follows_pause: bool


class ThreadSteps(NamedTuple):
    table: SpanTable
    entries: list[Entry]


def find_entries(process: ProcessRun) -> dict[int, ThreadSteps]:
    """By thread. Steps that are one-off work, or part of another loop's iterations, are gone."""
    steps = {thread: _without_replaced(process, data) for thread, data in process.steps.items()}
    if 0 in steps:
        steps[next(iter(process.busiest_threads), 0)] = _of_first_release(process, steps.pop(0))
    if not steps:
        steps = {thread: _requests_without_model(process, thread) for thread in process.threads}
    found = _divide_all(process, steps)
    found = _divide_all(process, {t: _with_backward_steps(process, t, s) for t, s in found.items()})
    sizes: collections.Counter[LoopKey] = collections.Counter()
    for _, entries in found.values():
        for entry in entries:
            sizes[entry.key] += entry.last - entry.first
    if max(sizes.values(), default=0) < 2:
        return _as_one_loop(found)
    unwanted = {key for key, size in sizes.items() if size < 2}
    found = _without(process, found, lambda entry: entry.key in unwanted)
    parts = _parts_of_training(found, sizes)
    training = {key._replace(kind=INFERENCE) for key in sizes if key.kind == TRAIN and key.loop}
    return _without(
        process, found, lambda e: e.key in parts or (e.key in training and e.last - e.first == 1)
    )


def _key_of(site: Site) -> LoopKey:
    return LoopKey(TRAIN if site.args.kind == TRAIN else INFERENCE, site.args.src, site.args.loop)


def _without_replaced(process: ProcessRun, data: bytearray) -> SpanTable:
    """Capture counts an inner loop's steps until it sees that they are part of a larger turn."""
    table, sites = SpanTable(data), process.sites
    replacing = {number for number in set(table.sites) if sites[number].args.replaces}
    if not replacing:
        return table
    kept: list[tuple[float, float, int, int]] = []
    for end, length, index, number in table.rows():
        kind = sites[number].args.kind
        while number in replacing and kept and kept[-1][2] >= index:
            if sites[kept[-1][3]].args.kind != kind:
                break
            length += kept.pop()[1]
        kept.append((end, length, index, number))
    return SpanTable(b"".join(itertools.starmap(ROW.pack, kept)))


def _of_first_release(process: ProcessRun, steps: SpanTable) -> SpanTable:
    """It marked no inference once training had begun, so what it did mark was set-up."""
    training = {number for number in set(steps.sites) if process.sites[number].args.kind == TRAIN}
    return SpanTable(steps.where(map(training.__contains__, steps.sites))) if training else steps


def _divide_all(process: ProcessRun, steps: dict[int, SpanTable]) -> dict[int, ThreadSteps]:
    return {t: ThreadSteps(table, list(_divide(process, t, table))) for t, table in steps.items()}


def _divide(process: ProcessRun, thread: int, steps: SpanTable) -> Iterator[Entry]:
    sites, ends = process.sites, steps.starts
    keys = {number: _key_of(sites[number]) for number in set(steps.sites)}
    paused = {steps.position(pause.until) for pause in process.process.pauses if pause.until}
    if process.step_ends:  # the first release shows a pause only as a gap between two steps
        gaps = map(operator.sub, map(operator.sub, ends[1:], steps.durations[1:]), ends)
        paused.update(row for row, gap in enumerate(gaps, 1) if gap > 1000 * ROUNDING_US)
    changes = itertools.compress(itertools.count(1), map(operator.ne, steps.sites[1:], steps.sites))
    other_loops = (row for row in changes if keys[steps.sites[row - 1]] != keys[steps.sites[row]])
    again = _entered_again(process, thread, steps, keys)
    rows = sorted({0, len(steps), *paused, *other_loops, *again})
    for first, last in zip(rows, rows[1:]):
        yield Entry(keys[steps.sites[first]], first, last, first in paused)


def _entered_again(
    process: ProcessRun, thread: int, steps: SpanTable, keys: dict[int, LoopKey]
) -> Iterator[int]:
    """Steps after a loader ran out, or after a call of the loop's function outside the loop."""
    calls, sites = process.calls(thread), process.sites
    flagged = {number for number in keys if sites[number].args.reentered}
    again: dict[LoopKey, set[int]] = collections.defaultdict(set)
    for row in itertools.compress(itertools.count(), map(flagged.__contains__, steps.sites)):
        again[keys[steps.sites[row]]].add(row)
    places = {n: _place(process, sites[n].args.src) for n in set(calls.sites)} if keys else {}
    bodies = {key: _body(process, key) for key in keys.values()}
    shared = _lines_in_every_loop(filter(None, bodies.values()))
    telling = {n for n, (scope, line) in places.items() if line not in shared.get(scope, [line])}
    for call in itertools.compress(itertools.count(), map(telling.__contains__, calls.sites)):
        row = steps.position(calls.starts[call])
        body = bodies[keys[steps.sites[row]]] if row < len(steps) else None
        scope, line = places[calls.sites[call]]
        if body and scope == body[0] and line not in body[1]:
            again[keys[steps.sites[row]]].add(row)
    sizes = collections.Counter(map(keys.__getitem__, steps.sites)) if again else {}
    for key, rows in again.items():
        if 2 * len(rows) <= sizes[key]:  # or else it is the loop around it that counts
            yield from rows


def _place(process: ProcessRun, src: str | None) -> tuple[Scope, int]:
    path, _, line = (src or "").rpartition(":")
    known = process.lines.get(src or "")
    return (path, known.function if known else ""), int(line) if _is_line(line) else 0


def _body(process: ProcessRun, key: LoopKey) -> tuple[Scope, range] | None:
    header, _, last = (key.loop or "").rpartition("-")
    scope, first = _place(process, header)
    return (scope, range(first, int(last) + 1)) if scope[1] and _is_line(last) else None


def _is_line(text: str) -> bool:
    return text.isdecimal() and len(text) < 10


def _lines_in_every_loop(bodies: Iterable[tuple[Scope, range]]) -> dict[Scope, range]:
    shared: dict[Scope, range] = {}
    for scope, lines in bodies:
        known = shared.get(scope, lines)
        shared[scope] = range(max(known.start, lines.start), min(known.stop, lines.stop))
    return shared


def _with_backward_steps(process: ProcessRun, thread: int, steps: ThreadSteps) -> SpanTable:
    """A backward pass that recurs with no update is a step. Capture cannot know that in time
    where the program has an optimizer elsewhere."""
    calls, sites, table = process.calls(thread), process.sites, steps.table
    wanted = {
        number
        for number in set(calls.sites)
        if sites[number].kind is Kind.DISPATCH and sites[number].name in kinds.BACKWARD_CALLS
    }
    if not wanted:
        return table
    passes: dict[int, list[float]] = collections.defaultdict(list)
    for row in itertools.compress(itertools.count(), map(wanted.__contains__, calls.sites)):
        passes[calls.sites[row]].append(calls.end(row))
    training = [entry for entry in steps.entries if entry.key.kind == TRAIN]
    until = table.starts[training[-1].last - 1] if training else -math.inf
    # One that also came before an update is an accumulation, or a turn that was cut short.
    unmarked = {n: ends for n, ends in passes.items() if ends[0] > until + ROUNDING_US}
    number = max(unmarked, key=lambda n: (len(unmarked[n]), -unmarked[n][0]), default=None)
    if number is None or len(unmarked[number]) < _LEAST_UNMARKED_STEPS:
        return table
    # The first release took each of these turns for inference, where it had a batch.
    data = bytearray(b"" if process.step_ends and not training else table.data)
    count = sum(entry.last - entry.first for entry in training)
    data += _new_steps(process, TRAIN, sites[number].args.src, unmarked[number], count)
    SpanTable(data).sort()
    return SpanTable(data)


def _requests_without_model(process: ProcessRun, thread: int) -> SpanTable:
    """A server may call bare operators. Its request ends with a read, after which it sleeps."""
    calls, sites, asleep = process.calls(thread), process.sites, process.details.asleep
    woken = itertools.compress(itertools.count(), map(asleep.__getitem__, calls.extras[1:]))
    reads = collections.Counter(n for n in map(calls.sites.__getitem__, woken) if is_read(sites[n]))
    number = max(reads, key=reads.__getitem__, default=0)
    if reads[number] < _LEAST_UNMARKED_STEPS:
        return SpanTable()
    ends = list(itertools.compress(calls.ends(), map(number.__eq__, calls.sites)))
    if len(ends) > 2 * reads[number]:
        return SpanTable()
    return SpanTable(_new_steps(process, INFERENCE, sites[number].args.src, ends, 0))


def _new_steps(
    process: ProcessRun, kind: str, src: str | None, ends: list[float], first_index: int
) -> bytes:
    site = Site(len(process.sites), Kind.STEP, "step", "step", Args(src=src, kind=kind))
    process.sites.append(site)
    return b"".join(
        ROW.pack(end, end - before, index, site.number)
        for index, (before, end) in enumerate(zip([process.start, *ends], ends), first_index)
    )


def _as_one_loop(found: dict[int, ThreadSteps]) -> dict[int, ThreadSteps]:
    """Where no line recurs, as in a script that calls its model on three lines."""
    keys = [entry.key for steps in found.values() for entry in steps.entries]
    key = next((key for key in keys if key.kind == TRAIN), keys[0] if keys else None)
    return {
        thread: ThreadSteps(
            table, [e._replace(key=key) for e in entries if key and e.key.kind == key.kind]
        )
        for thread, (table, entries) in found.items()
    }


def _parts_of_training(found: dict[int, ThreadSteps], sizes: dict[LoopKey, int]) -> set[LoopKey]:
    """Inference that comes before most updates, as a teacher's does, is part of the iteration."""
    pairs = collections.Counter(
        (before.key, entry.key)
        for _, entries in found.values()
        for before, entry in zip(entries, entries[1:])
        if (before.key.kind, entry.key.kind) == (INFERENCE, TRAIN)
    )
    return {inner for (inner, outer), count in pairs.items() if count > max(sizes[outer] / 2, 1)}


def _without(
    process: ProcessRun, found: dict[int, ThreadSteps], is_unwanted: Callable[[Entry], bool]
) -> dict[int, ThreadSteps]:
    if not any(is_unwanted(entry) for _, entries in found.values() for entry in entries):
        return found
    steps = {}
    for thread, (table, entries) in found.items():
        kept = itertools.filterfalse(is_unwanted, entries)
        pieces = (table.data[entry.first * ROW.size : entry.last * ROW.size] for entry in kept)
        steps[thread] = SpanTable(b"".join(pieces))
    return _divide_all(process, steps)
