"""Plain Python between two calls of MXNet, and waits for the GIL."""

from __future__ import annotations

import collections
import heapq
from typing import Iterable, Iterator

from ..analysis.accounting import Gap, in_pairs
from ..analysis.finding import Finding
from ..analysis.hot_functions import Activity, HotFunction, hot_functions
from ..analysis.loop_samples import in_plain_python
from ..analysis.periods import Period
from ..analysis.samples import Sampled, sampled_in, time_of
from ..analysis.stacks import MXNET, USER
from ..trace.events import ASLEEP, GIL
from ..units import duration, plural
from . import naming
from .common import MIN_TIMES, Subject

PYTHON_SHARE = 0.30
_LEAST_SHARE_OF_PLACE = 0.10
_MOSTLY = 0.6
# A gap this many times as long as the next longest at its place is a one-off.
_OUTLIER = 5
_WAITING = (Activity.SLEEPS, Activity.WAITS_FOR_OTHERS)
# For the MXNet function under the slow line, by its name or its file.
_ONCE = {
    ("_build_cache", "bind", "simple_bind", "initialize", "init_params", "imports"): "The model is "
    "loaded, bound or hybridized again in each step. Do that once, before the loop.",
    ("io.py",): "An iterator is made or reset in each step. Make it once, and give it more "
    "batches.",
}


def find(subject: Subject) -> Iterator[Finding]:
    if subject.time.share(subject.time.python_ms - subject.collection_ms) >= PYTHON_SHARE:
        yield from _held_gil(subject)
        yield from _slow_code(subject)


def _held_gil(subject: Subject) -> Iterator[Finding]:
    time, samples = subject.time, subject.evidence.samples
    if not samples or not samples.gil_holders or samples.loader_holds_gil:
        return
    waits = [sample for sample in samples.samples if sample.state == GIL]
    stake = min(time_of(waits) / 1000, time.python_ms)
    running = [sample for holder in samples.gil_holders for sample in holder.samples]
    hot = hot_functions(running, subject.process.attributions, lambda _: False, True)
    holder = naming.named(hot)
    if time.share(stake) < PYTHON_SHARE or not holder:
        return
    finding = Finding(
        "slow-python",
        f"The loop waits for the GIL {time.share(stake):.0%} of the time, while another thread "
        f"runs {naming.place(holder)}.",
        holder.frame.src,
        evidence="Each call of MXNet gives the GIL up, and must wait to get it back."
        + naming.evidence(hot, "of the threads that ran"),
        remedy="Move that thread's work to another process, or let it sleep where it polls.",
        at_stake_ms=round(stake, 3),
    )
    yield naming.point_at(finding, holder, subject.process.attributions)


def _slow_code(subject: Subject) -> Iterator[Finding]:
    time, gaps = subject.time, subject.evidence.gaps
    saving = subject.gaps_in_saving()
    recurring = {
        gap: subject.recurring_ms(tally) for gap, tally in gaps.items() if gap not in saving
    }
    samples = list(_samples(subject, recurring))
    if subject.evidence.samples and subject.evidence.samples.gil_holders:
        # Those waits are another thread's doing.
        own = [sample for sample in samples if sample.state != GIL]
        part = time_of(own) / time_of(samples) if own else 0.0
        samples, recurring = own, {gap: part * ms for gap, ms in recurring.items()}
    hot = hot_functions(samples, subject.process.attributions, subject.is_loop, True)
    whole_ms = min(sum(recurring.values()), time.python_ms)
    places = sorted(recurring, key=recurring.__getitem__, reverse=True)
    by_function = [f.share * whole_ms for f in hot if f.samples >= naming.LEAST_SAMPLES]
    stake = min(max(_large(subject, recurring.values()), _large(subject, by_function)), whole_ms)
    if time.share(stake) < PYTHON_SHARE:
        return
    first, tally, function = places[0], gaps[places[0]], naming.named(hot)
    asleep = subject.evidence.sleeps[first] / tally.us
    runs = f"{plural(tally.count, 'time')}, for {duration(tally.us / 1000 / tally.count)} each"
    if function:
        message = _message(function, time.share(function.share * whole_ms))
        evidence = f"Python code {_between(first)} ran {runs}, without a call to MXNet."
        sleeps = function.activity in _WAITING
        is_library = function.function.owner != USER
    else:
        share = time.share(min(recurring[first], stake))
        message = f"Python code {_between(first)} takes {share:.0%} of the time."
        sleeps, is_library = asleep >= _MOSTLY, all(map(subject.is_in_library, first))
        evidence = f"It ran {runs}, without a call to MXNet."
        evidence += f" The thread slept for {asleep:.0%} of that." * sleeps
    evidence += "".join(
        f" Another {time.share(recurring[gap]):.0%} goes to code {_between(gap)}."
        for gap in places[1:]
        if time.share(recurring[gap]) >= _LEAST_SHARE_OF_PLACE
    )
    finding = Finding(
        "slow-python",
        message,
        first[1] or first[0],
        evidence + naming.evidence(hot, "between MXNet's calls"),
        (function and _do_once(function)) or _remedy(subject, is_library, sleeps),
        at_stake_ms=round(stake, 3),
    )
    yield naming.point_at(finding, function, subject.process.attributions)


def _large(subject: Subject, times_ms: Iterable[float]) -> float:
    return sum(ms for ms in times_ms if subject.time.share(ms) >= _LEAST_SHARE_OF_PLACE)


def _samples(subject: Subject, recurring: dict[Gap, float]) -> Iterator[Sampled]:
    """Those of the code that recurs. At each place they add up to its measured time."""
    loop = subject.evidence.samples
    by_place: dict[Gap, list[Sampled]] = collections.defaultdict(list)
    for (thread, gap), times in subject.evidence.periods.items():
        if gap and recurring.get(gap):
            found = sampled_in(subject.process, thread, _without_outlier(in_pairs(times)))
            for sample in in_plain_python(found):
                is_idle = subject.steps.serving and sample.state == ASLEEP
                if sample.us > 0 and not is_idle and not (loop and loop.draw_of(sample)):
                    by_place[gap].append(sample)
    for gap, samples in by_place.items():
        scale = 1000 * recurring[gap] / time_of(samples)
        yield from (sample._replace(us=sample.us * scale) for sample in samples)


def _without_outlier(periods: list[Period]) -> list[Period]:
    if len(periods) < MIN_TIMES:
        return periods
    longest, second = heapq.nlargest(2, periods, key=lambda period: period[1] - period[0])
    is_outlier = longest[1] - longest[0] > _OUTLIER * (second[1] - second[0])
    return [period for period in periods if not (is_outlier and period is longest)]


def _message(hot: HotFunction, share: float) -> str:
    place = f"at {hot.frame.src}" if hot.function.name == "<module>" else f"in {naming.place(hot)}"
    waiting = f", {naming.DOINGS[hot.activity]}" if hot.activity in _WAITING else ""
    return f"Python code {place} takes {share:.0%} of the time{waiting}."


def _between(gap: Gap) -> str:
    if gap[0] and gap[0] == gap[1]:
        return f"between the MXNet calls of {gap[0]}"
    sides = (f"{word} {src}" for word, src in zip(("after", "before"), gap) if src)
    return " and ".join(sides) or "between MXNet calls"


def _do_once(hot: HotFunction) -> str | None:
    functions = (frame.function for frame in hot.stack.frames()[hot.frame.depth :])
    called = {word for own in functions if own.owner == MXNET for word in (own.name, own.file)}
    return next((remedy for words, remedy in _ONCE.items() if called.intersection(words)), None)


def _remedy(subject: Subject, is_library: bool, sleeps: bool) -> str:
    if is_library:
        return "That is in a library's loop, so look among its options for workers or a cache."
    if sleeps:
        return "Unless it waits for requests, let another thread do that waiting ahead of time."
    where = "other processes" if subject.steps.serving else "DataLoader workers"
    return f"Move that code out of the loop, vectorise it, or run it in {where}."
