"""Steps that capture cannot mark in time, but that show in the calls."""

from __future__ import annotations

import collections
import itertools
import math

from ..trace import Args, kinds
from ..trace.kinds import Category, Kind
from .run import ROUNDING_US, ProcessRun, Site, is_read
from .span_table import ROW, SpanTable
from .thread_steps import INFERENCE, TRAIN, ThreadSteps

_LEAST_STEPS = 5


def with_backward_steps(process: ProcessRun, thread: int, steps: ThreadSteps) -> SpanTable:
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
    for row in calls.at_sites(wanted, itertools.count()):
        passes[calls.sites[row]].append(calls.end(row))
    training = [entry for entry in steps.entries if entry.key.kind == TRAIN]
    until = table.starts[training[-1].last - 1] if training else -math.inf
    # One that also came before an update is an accumulation, or a turn that was cut short.
    unmarked = {n: ends for n, ends in passes.items() if ends[0] > until + ROUNDING_US}
    number = max(unmarked, key=lambda n: (len(unmarked[n]), -unmarked[n][0]), default=None)
    if number is None or len(unmarked[number]) < _LEAST_STEPS:
        return table
    # The first release took each of these turns for inference, where it had a batch.
    data = bytearray(b"" if process.step_ends and not training else table.data)
    count = sum(entry.size for entry in training)
    data += _new_steps(process, TRAIN, sites[number].args.src, unmarked[number], count)
    SpanTable(data).sort()
    return SpanTable(data)


def requests_without_model(process: ProcessRun, thread: int) -> SpanTable:
    """A server may call bare operators. Its request ends with a read, after which it sleeps."""
    calls, sites, asleep = process.calls(thread), process.sites, process.details.asleep
    woken = itertools.compress(itertools.count(), map(asleep.__getitem__, calls.extras[1:]))
    reads = collections.Counter(n for n in map(calls.sites.__getitem__, woken) if is_read(sites[n]))
    number = max(reads, key=reads.__getitem__, default=0)
    if reads[number] < _LEAST_STEPS:
        return SpanTable()
    ends = list(itertools.compress(calls.ends(), map(number.__eq__, calls.sites)))
    if len(ends) > 2 * reads[number]:
        return SpanTable()
    return SpanTable(_new_steps(process, INFERENCE, sites[number].args.src, ends, 0))


def _new_steps(
    process: ProcessRun, kind: str, src: str | None, ends: list[float], first_index: int
) -> bytes:
    site = Site(len(process.sites), Kind.STEP, Category.STEP, "step", Args(src=src, kind=kind))
    process.sites.append(site)
    return b"".join(
        ROW.pack(end, end - before, index, site.number)
        for index, (before, end) in enumerate(zip([process.start, *ends], ends), first_index)
    )
