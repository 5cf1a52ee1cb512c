"""A new thread for each request, for which MXNet sets up and keeps resources."""

from __future__ import annotations

from typing import Iterator

from ..analysis.finding import Finding
from ..analysis.growth import growth_of
from ..analysis.operator_runs import total_ms
from ..trace import kinds
from ..units import duration, plural, size
from .common import Subject

# With fewer, they may be a pool that is still starting its threads.
LEAST_THREADS = 12
_SET_UP = ("Resource", "RandomSetSeed")


def has_one_for_each_request(subject: Subject) -> bool:
    loop, steps = subject.phase.loop, subject.steps
    if not loop or steps.threads < LEAST_THREADS or 3 * steps.threads < 2 * steps.count:
        return False
    # A large pool's threads all stay.
    alive = subject.process.counters[kinds.THREADS]
    return (
        not alive
        or alive.at(subject.periods.extent()[1]) < steps.threads
        or steps.threads == steps.count
    )


def find(subject: Subject) -> Iterator[Finding]:
    if not has_one_for_each_request(subject):
        return
    steps, process = subject.steps, subject.process
    curves = (process.counters[kinds.RSS], *process.memory.values())
    growths = filter(None, (growth_of(curve, subject.marks) for curve in curves))
    grown = max((growth.bytes for growth in growths), default=0.0)
    set_up_ms = total_ms(r for r in subject.operators if r.site.name.startswith(_SET_UP))
    evidence = f"{plural(steps.count, 'request')} ran on {plural(steps.threads, 'thread')}."
    if grown > 0:
        evidence += f" Memory grew by {size(grown)}, or {size(grown / steps.threads)} a thread."
    if set_up_ms:
        evidence += f" Seeding their random numbers took {duration(set_up_ms)}."
    yield Finding(
        "thread-per-request",
        "Each request runs on a new thread, and MXNet sets up and keeps a workspace and random "
        "state for each thread.",
        subject.phase.src,
        evidence,
        "Call MXNet from a fixed pool of threads, such as a ThreadPoolExecutor.",
        round(set_up_ms, 3) or None,
        at_stake_bytes=int(grown) or None,
    )
