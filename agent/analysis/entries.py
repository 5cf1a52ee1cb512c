"""Which of a thread's steps belong together, as one entry into a loop."""

from __future__ import annotations

import collections
import itertools
import operator
from typing import Callable, Iterator

from .outer_turns import LEAST_OUTER_TURNS, inner_steps
from .reentries import entered_again
from .run import LEAST_PAUSE_US, ProcessRun
from .span_table import ROW, SpanTable
from .thread_steps import INFERENCE, TRAIN, Entry, LoopKey, Step, ThreadSteps
from .unmarked_steps import requests_without_model, with_backward_steps


def find_entries(process: ProcessRun) -> dict[int, ThreadSteps]:
    """By thread. Steps that are one-off work, or part of another loop's iterations, are gone."""
    steps = {thread: _without_replaced(process, data) for thread, data in process.steps.items()}
    if 0 in steps:
        steps[next(iter(process.busiest_threads), 0)] = _of_first_release(process, steps.pop(0))
    if not steps and not process.is_helper:
        steps = {thread: requests_without_model(process, thread) for thread in process.threads}
    found = _divide_all(process, steps)
    more = {thread: with_backward_steps(process, thread, own) for thread, own in found.items()}
    found.update(_divide_all(process, {t: s for t, s in more.items() if s is not found[t].table}))
    sizes: collections.Counter[LoopKey] = collections.Counter()
    for _, entries in found.values():
        for entry in entries:
            sizes[entry.key] += entry.size
    if max(sizes.values(), default=0) < 2:
        return _as_one_loop(found)
    found = _without(process, found, _steps_of(found, lambda entry: sizes[entry.key] < 2))
    found = _without(process, found, set(_parts_of_training(process, found, sizes)))
    if not any(key.kind == TRAIN for key in sizes):
        found = _without(process, found, _parts_of_inference(process, found, sizes))
    return _without(process, found, inner_steps(process, found))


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
    keys = {number: LoopKey.of(sites[number].args) for number in set(steps.sites)}
    paused = {steps.position(pause.until) for pause in process.process.pauses if pause.until}
    if process.step_ends:
        gaps = map(operator.sub, map(operator.sub, ends[1:], steps.durations[1:]), ends)
        paused.update(row for row, gap in enumerate(gaps, 1) if gap > LEAST_PAUSE_US)
    changes = itertools.compress(itertools.count(1), map(operator.ne, steps.sites[1:], steps.sites))
    other_loops = (row for row in changes if keys[steps.sites[row - 1]] != keys[steps.sites[row]])
    again = entered_again(process, thread, steps, keys)
    rows = sorted({0, len(steps), *paused, *other_loops, *again})
    for first, last in zip(rows, rows[1:]):
        yield Entry(keys[steps.sites[first]], first, last, first in paused)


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


def _parts_of_training(
    process: ProcessRun, found: dict[int, ThreadSteps], sizes: dict[LoopKey, int]
) -> Iterator[Step]:
    """Inference before most updates is part of the iteration, as is a trial before the first.

    But a loop of its own that calls the model which is trained is validation.
    """
    counts: collections.Counter[tuple[LoopKey, LoopKey]] = collections.Counter()
    trained = set()
    for thread, (table, entries) in found.items():
        for before, entry in zip(entries, entries[1:]):
            if (before.key.kind, entry.key.kind) == (INFERENCE, TRAIN):
                in_same_loop = before.key._replace(kind=TRAIN) == entry.key
                models = {process.sites[table.sites[e.first]].args.model for e in (before, entry)}
                counts[before.key, entry.key] += in_same_loop or len(models) > 1
                if in_same_loop and entry.key not in trained and before.size == 1:
                    yield thread, before.first
            trained.add(before.key)
    parts = {inner for (inner, outer), count in counts.items() if count > max(sizes[outer] / 2, 1)}
    yield from _steps_of(found, lambda entry: entry.key in parts)


def _parts_of_inference(
    process: ProcessRun, found: dict[int, ThreadSteps], sizes: dict[LoopKey, int]
) -> set[Step]:
    """An inner loop before each call of another model, as of a cell before its classifier."""
    counts: collections.Counter[tuple[LoopKey, LoopKey]] = collections.Counter()
    for table, entries in found.values():
        for before, entry in zip(entries, entries[1:]):
            inner, outer = (process.sites[table.sites[e.first]].args for e in (before, entry))
            is_inner = inner.nested and before.size > entry.size == 1
            counts[before.key, entry.key] += is_inner and inner.model != outer.model
    least = {outer: max(sizes[outer] / 2, LEAST_OUTER_TURNS) for _, outer in counts}
    parts = {inner for (inner, outer), count in counts.items() if count >= least[outer]}
    return _steps_of(found, lambda entry: entry.key in parts)


def _steps_of(found: dict[int, ThreadSteps], is_chosen: Callable[[Entry], bool]) -> set[Step]:
    return {
        (thread, row)
        for thread, steps in found.items()
        for entry in filter(is_chosen, steps.entries)
        for row in range(entry.first, entry.last)
    }


def _without(
    process: ProcessRun, found: dict[int, ThreadSteps], unwanted: set[Step]
) -> dict[int, ThreadSteps]:
    if not unwanted:
        return found
    steps = {
        thread: SpanTable(table.where((thread, row) not in unwanted for row in range(len(table))))
        for thread, (table, _) in found.items()
    }
    return _divide_all(process, steps)
