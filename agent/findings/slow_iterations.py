"""What differs in the iterations that take far longer than the others."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator, NamedTuple

from ..analysis.finding import NOTE, Finding
from ..analysis.hot_functions import Activity, hot_functions
from ..analysis.loops import Loop
from ..analysis.periods import Periods, union
from ..analysis.phrases import at
from ..analysis.reported import ReportedPhase
from ..analysis.results import Steps
from ..analysis.run import is_saving
from ..analysis.samples import sampled_in
from ..analysis.step_ranges import StepRange
from ..trace.kinds import Kind
from ..units import duration, plural
from . import garbage, naming, shapes
from .common import Subject

SLOWER, SLOWER_BY_US = 3.0, 10_000.0
EXCESS_SHARE = 0.15
# One slow request in a hundred sets p99, however little of the time it takes.
SERVER_EXCESS_SHARE = 0.05
_LEAST_STEPS, _MOST_SLOW = 10, 1 / 3
# Of the excess, what a cause must explain to be named first, and to be named at all.
_MAIN_CAUSE, _OTHER_CAUSE = 0.5, 0.2

# Slow steps whose times are within this ratio are taken to have the same causes.
_ALIKE = 2.0

_WARM_UP = "Run each size once at start-up, or pad the inputs to fewer sizes."
_PREFETCH = (
    "Fetch further ahead. If those are the first batches of epochs, make the loader once, and "
    "make its epochs longer."
)


class _Cause(NamedTuple):
    us: float
    what: str
    remedy: str
    src: str | None = None
    stack: tuple[str, ...] = ()


def find(
    views: Iterable[Subject], whole: ReportedPhase, later: list[StepRange]
) -> list[tuple[Subject, Finding]]:
    """`views` are the parts of the loop that the file has in detail. One finding at most."""
    if not whole.steps or whole.steps.measured < _LEAST_STEPS:
        return []
    loop = whole.detail.loop if whole.detail else None
    rows = loop.measured if loop else range(0)
    durations = loop.durations[rows.start : rows.stop] if loop else ()

    def times() -> Iterator[tuple[float, int]]:
        yield from ((us, 1) for us in durations)
        yield from (own for step_range in later for own in step_range.bins)

    found = [(view, own) for view in views if (own := _of_view(view, whole.steps, times()))]
    return sorted(found, key=lambda own: -(own[1].at_stake_ms or 0.0))[:1]


def _of_view(subject: Subject, steps: Steps, times: Iterable[tuple[float, int]]) -> Finding | None:
    """The causes of its slow steps stand for all of the `times` that are like theirs."""
    loop, usual = subject.phase.loop, 1000 * (steps.median_ms or 0.0)
    limit = max(SLOWER * usual, usual + SLOWER_BY_US)
    if not loop or not (slow := [row for row in loop.measured if loop.durations[row] > limit]):
        return None
    if subject.process.is_excerpts:  # their other steps are there by chance
        longest = max(map(loop.durations.__getitem__, slow))
        slow = [row for row in slow if loop.durations[row] * _ALIKE**2 > longest]
    seen = [loop.durations[row] for row in slow]
    shortest, longest = max(limit, min(seen) / _ALIKE), max(seen) * _ALIKE
    count, excess, whole = 0, 0.0, 0.0
    for us, number in times:
        whole += us * number
        if shortest < us < longest:
            count, excess = count + number, excess + (us - usual) * number
    least = (SERVER_EXCESS_SHARE if steps.serving else EXCESS_SHARE) * whole
    if not count or excess < least or count > _MOST_SLOW * steps.measured:
        return None
    seen_excess = sum(seen) - usual * len(seen)
    causes = sorted(_causes(subject, loop, slow), key=lambda cause: -cause.us)
    if not causes or causes[0].us < _MAIN_CAUSE * seen_excess:
        return None
    first, worst = causes[0], max(slow, key=loop.durations.__getitem__)
    noun = "request" if steps.serving else "step"
    named = [cause for cause in causes if cause.us >= _OTHER_CAUSE * seen_excess]
    shown = f" in the {len(slow):,} that the file has in detail" * (count > len(slow))
    finding = Finding(
        "slow-iterations",
        f"{count:,} of {plural(steps.measured, noun)} take{'s' * (count == 1)} far longer "
        f"than the others, because of {first.what}.",
        first.src,
        f"The median is {duration(usual / 1000)}, and {noun} {loop.numbers[worst]:,} took "
        f"{duration(loop.durations[worst] / 1000)}. Of the extra {duration(seen_excess / 1000)}"
        f"{shown}, "
        + ", and ".join(
            f"{duration(min(c.us, seen_excess) / 1000)} went to {c.what}" for c in named
        )
        + ".",
        first.remedy,
        round(min(first.us / seen_excess, 1.0) * excess / 1000, 3),
        stack=list(first.stack),
    )
    # What happened once may not recur, and a new shape stops being new.
    if len(slow) < 2 or (first.remedy == _WARM_UP and not steps.serving):
        finding.severity = NOTE
    return finding


def _causes(subject: Subject, loop: Loop, slow: list[int]) -> Iterator[_Cause]:
    """They do not overlap."""
    periods = union((loop.finishes[row] - loop.durations[row], loop.finishes[row]) for row in slow)
    collecting = periods & subject.collections
    yield _Cause(collecting.total(), "Python's garbage collection", garbage.REMEDY)
    yield _new_shapes(subject, loop, slow)
    threads = {loop.threads[row] for row in slow}
    yield from _of_python(subject, threads, periods - collecting - subject.process.busy)


def _new_shapes(subject: Subject, loop: Loop, slow: list[int]) -> _Cause:
    firsts = {r: us for row in slow for r, us in shapes.first_runs_in(subject, loop, row).items()}
    costs = shapes.set_up_costs(subject, firsts)
    src = max(costs, key=costs.__getitem__).site.args.src if costs else None
    return _Cause(sum(costs.values()), "the first runs on a new shape", _WARM_UP, src)


def _of_python(subject: Subject, threads: set[int], idle: Periods) -> Iterator[_Cause]:
    """What Python did in the slow iterations while the engine stood idle."""
    process, calls = subject.process, collections.defaultdict(list)
    for table in map(process.calls, threads):
        for start, end in idle:
            for began, us, _, number in table.rows(*table.bounds(start, end)):
                site = process.sites[number]
                if is_saving(site) or site.kind is Kind.FETCH:
                    calls[site.kind, site.args.src].append((began, began + us))
    for (kind, src), own in calls.items():
        us, idle = (idle & union(own)).total(), idle - union(own)
        if kind is Kind.FETCH:
            yield _Cause(us, f"waits for a batch{at(src)}", _PREFETCH, src)
        else:
            yield _Cause(us, f"a checkpoint{at(src)}", "Save less often, or to a faster disk.", src)
    samples = [sample for thread in threads for sample in sampled_in(process, thread, idle)]
    hot = naming.named(hot_functions(samples, process.attributions, subject.is_loop, True))
    # Any line that runs may be where the thread lost its core.
    if hot and (hot.activity is Activity.SLEEPS or not subject.lacks_cores):
        remedy = "Do that work less often, make it cheaper, or move it to another process."
        yield _Cause(
            hot.share * idle.total(),
            naming.place(hot),
            remedy,
            hot.frame.src,
            tuple(hot.stack.labels()),
        )
