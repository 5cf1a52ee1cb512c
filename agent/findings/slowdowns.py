"""When a loop became slower, and what differs between before and after."""

from __future__ import annotations

import datetime
from typing import Iterator

from ..analysis.changes import steps_in
from ..analysis.differences import BeforeAndAfter, CostKind, Difference
from ..analysis.finding import NOTE, WARNING, CostChange, Finding, Slowdown
from ..analysis.library_lines import heaviest
from ..analysis.operators import describe_shapes
from ..analysis.phrases import at
from ..analysis.processes import ProcessAnalysis
from ..analysis.results import ms
from ..analysis.run import Run
from ..analysis.slowdowns import AroundCalls, find_slowdowns
from ..analysis.stacks import USER
from ..analysis.step_ranges import CostKey, LoopRanges, PerStep
from ..analysis.window import Selection
from ..trace import kinds
from ..trace.events import ASLEEP, STATES
from ..trace.kinds import Category
from ..units import duration, elapsed, plural, size
from . import garbage, naming
from .common import PROCESS_GROWTH_BYTES, add_stack

# A shared machine is often slower for a while. So without a sure cause, a slowdown must last this
# long and reach the first ratio, or the second where nothing at all explains it.
_LEAST_UNSURE_US = 5e6
_LEAST_UNSURE_RATIO, _LEAST_UNEXPLAINED_RATIO = 1.5, 2.0
_LOOPS_SEARCHED, _MOST_OF_LOOP = 8, 2
_COSTS_LISTED, _COSTS_NAMED = 10, 3
# Of the added time, what another cost must add to be mentioned.
_LEAST_SHARE_NAMED = 0.15
_MOST = 0.5

_REMEDIES = {
    CostKind.COLLECTION: garbage.REMEDY,
    CostKind.PYTHON: "See what that line works on or waits for, and what changed there at that "
    "time. Work that grows with the run often walks through a list that is never emptied.",
    CostKind.OPERATOR: "See what that line is given from then on, and whether it needs all of it.",
    CostKind.OTHER_THREAD: "That thread competes with the loop for the GIL and the cores, or "
    "keeps it waiting. Move its work to another process, or give it less to do.",
    CostKind.FETCH: "See what the loader reads from then on, and whether its storage or its "
    "workers have slowed. Fetch further ahead, with more workers.",
    CostKind.CALL: "See what that line does from then on that it did not do before.",
}
_LARGER_INPUTS = "If they are not meant to grow, find where they do, and cut or split them there."
_OUTSIDE = (
    "Look at what else the machine, its storage and the other ranks did at that time. If that "
    "shows nothing, compare a window of each time with mxprof diff."
)


def of_process(analysis: ProcessAnalysis, run: Run) -> Iterator[Finding]:
    for phase in [phase for phase in analysis.reported if phase.steps][:_LOOPS_SEARCHED]:
        loop = LoopRanges(analysis, phase)
        found = [_finding(own, run) for own in find_slowdowns(run, loop) if _is_clear(own)]
        warnings = [finding for finding in found if finding.severity == WARNING]
        by_line = {finding.src: finding for finding in reversed(warnings or found[:1])}
        by_stake = sorted(by_line.values(), key=lambda finding: -(finding.at_stake_ms or 0.0))
        for finding in by_stake[:_MOST_OF_LOOP]:
            finding.phase, finding.phase_src = phase.kind, phase.src
            yield finding


def _is_clear(comparison: BeforeAndAfter) -> bool:
    cause, change = comparison.cause, comparison.change
    if cause and cause.is_sure:
        return True
    least = _LEAST_UNSURE_RATIO if cause or _lacks_cores(comparison) else _LEAST_UNEXPLAINED_RATIO
    return change.slow[-1].end - change.at >= _LEAST_UNSURE_US and change.ratio >= least


def _lacks_cores(comparison: BeforeAndAfter) -> bool:
    return comparison.ratio_from_cores**2 >= comparison.change.ratio


def _finding(comparison: BeforeAndAfter, run: Run) -> Finding:
    cause, change = comparison.cause, comparison.change
    noun = "request" if comparison.loop.is_serving else "step"
    figures = _figures(comparison, run)
    rise = "rose gradually" if change.is_gradual else "went"
    times = f"from {duration(figures.before_ms)} to {duration(figures.after_ms)}"
    lasted = elapsed((change.slow[-1].end - change.at) / 1000)
    evidence = f"It began at {figures.time[:19].replace('T', ' ')} UTC" if figures.time else ""
    evidence += " and" if evidence else "It"
    evidence += f" lasted for {lasted} and about {plural(steps_in(change.slow), noun)}, "
    evidence += "after which the loop recovered." if change.has_ended else "to the loop's end."
    finding = Finding(
        "slowdown",
        f"From {noun} {change.step:,}, {elapsed(figures.at_ms)} into the run, a {noun}'s time "
        f"{rise} {times}{f' for {lasted}' * change.has_ended}: "
        f"{_cause(cause) if cause else _all_alike(comparison)}.",
        None,
        evidence + _costs(comparison, noun) + _counters(comparison),
        _OUTSIDE,
        round(change.lost_us / 1000, 3),
        severity=WARNING if cause and cause.is_sure else NOTE,
        slowdown=figures,
    )
    if cause:
        _point_at(finding, comparison, cause)
    elif _lacks_cores(comparison):
        finding.remedy = (
            "See what else ran at that time. Give it cores of its own, as with taskset."
        )
    return finding


def _figures(comparison: BeforeAndAfter, run: Run) -> Slowdown:
    change, before, after = comparison.change, comparison.before, comparison.after

    def cost(key: CostKey) -> CostChange:
        sides = before.get(key, PerStep()), after[key]
        counts = (None if key.cat in STATES else round(side.runs, 3) for side in sides)
        return CostChange(*key, ms(sides[0].us), ms(sides[1].us), next(counts), next(counts))

    first = [own.key for own in (comparison.cause, *comparison.differences) if own]
    grown = (own for own in map(cost, after) if own.after_ms > own.before_ms)
    by_growth = sorted(grown, key=lambda own: own.before_ms - own.after_ms)
    keys = dict.fromkeys([*first, *(CostKey(c.category, c.name, c.src) for c in by_growth)])
    return Slowdown(
        ms(change.at - run.start),
        _time_of_day(run, change.at),
        change.step,
        ms(change.slow[-1].end - run.start) if change.has_ended else None,
        change.is_gradual,
        ms(comparison.before_us),
        ms(comparison.after_us),
        [cost(key) for key in keys if key not in comparison.idle][:_COSTS_LISTED],
    )


def _time_of_day(run: Run, time: float) -> str | None:
    origin = run.trace.header.origin_unix_ns
    if not origin or not 0 < origin + time * 1000 < 2**63:
        return None
    moment = datetime.datetime.fromtimestamp(origin / 1e9 + time / 1e6, datetime.timezone.utc)
    return moment.isoformat(timespec="seconds")


def _name(own: Difference) -> str:
    cat, name, src = own.key
    is_top_level = name == "<module>"
    if cat == ASLEEP:
        return f"the sleep or wait{'' if is_top_level else f' in {name}'}{at(src)}"
    if cat in STATES:
        thread = " in another thread" * (own.kind is CostKind.OTHER_THREAD)
        return f"{'the code' if is_top_level else name}{at(src)}{thread}"
    prefix = {
        Category.FETCH: "the wait for ",
        Category.DISPATCH: "queueing ",
        Category.PROCESS: "Python's ",
    }.get(cat, "")
    return f"{prefix}{name}{at(src)}"


def _cause(cause: Difference) -> str:
    if cause.has_larger_inputs:
        return f"{_name(cause)} has larger inputs"
    if not cause.before.us and (cause.runs_more_often or cause.key.cat in STATES):
        return f"{_name(cause)} is new"
    return f"{_name(cause)} {'runs more often' if cause.runs_more_often else 'takes longer'}"


def _all_alike(comparison: BeforeAndAfter) -> str:
    if _lacks_cores(comparison):
        throttled = comparison.counters(kinds.THROTTLED) or (0.0, 0.0)
        why = ", as its CPU quota is used up" * (throttled[1] > throttled[0] + 20)
        return f"the program's threads wait for a core{why}"
    ratios = comparison.run_ratios(Category.OPERATOR)
    slowed = sum(ratio**2 >= comparison.change.ratio for ratio in ratios)
    return (
        "all operators slowed alike" if slowed > 0.75 * len(ratios) else "no one line explains it"
    )


def _costs(comparison: BeforeAndAfter, noun: str) -> str:
    cause, least = comparison.cause, _LEAST_SHARE_NAMED * comparison.added_us
    if not (comparison.before and comparison.after):
        return ""
    if not cause:
        before, after = (
            duration(
                sum(cost.us for key, cost in side.items() if key.cat == Category.OPERATOR) / 1000
            )
            for side in (comparison.before, comparison.after)
        )
        return f" In each {noun}, operators took {before}, and then {after}."
    others = [
        own
        for own in comparison.differences
        if own.is_sure and own.extra_us >= least and own.key.src != cause.key.src
        if not (own.kind is CostKind.FETCH and cause.kind is CostKind.OPERATOR)  # it waits for them
    ]
    named = [_before_and_after(own) for own in [cause, *others][:_COSTS_NAMED]]
    text = f" In each {noun}, {'; '.join(named)}."
    if cause.has_larger_inputs:
        sites = (own.inputs[cause.key].site for own in (comparison.earlier, comparison.later))
        before, after = (describe_shapes(site.args.shapes or ()) for site in sites)
        text += f" Its inputs were {before}, and then {after}." * (before != after)
    if isinstance(comparison, AroundCalls):
        text += " That is outside the latency, which runs from the first call of MXNet to the last."
    return text


def _before_and_after(own: Difference) -> str:
    before, after = own.before, own.after
    text = f"{_name(own)} went from {duration(before.us / 1000)} to {duration(after.us / 1000)}"
    if own.runs_more_often:
        return f"{text}, and from {before.runs:.3g} to {after.runs:.3g} runs"
    return text + ", in no more runs" * bool(before.runs)


def _counters(comparison: BeforeAndAfter) -> str:
    text, (before, after) = "", comparison.waiting_shares
    if after > before + 0.1:
        text += f" Its threads waited for a core {before:.0%} of the time, and then {after:.0%}."
    before, after = comparison.counters(kinds.THROTTLED) or (0.0, 0.0)
    if after > before + 10:
        text += f" It was throttled in {before:.0f}% of the quota's periods, and then {after:.0f}%."
    before, after = comparison.counters(kinds.RSS) or (0.0, 0.0)
    if before and after > max(1.1 * before, before + PROCESS_GROWTH_BYTES):
        text += f" Resident memory was {size(before)}, and then {size(after)}."
    return text


def _point_at(finding: Finding, comparison: BeforeAndAfter, cause: Difference) -> None:
    later, (cat, name, src) = comparison.later, cause.key
    attributions = later.process.attributions
    finding.src = src
    finding.stack, finding.library_line = heaviest(attributions, later.stacks(cause.key))
    if not finding.stack:
        add_stack(finding, [Selection(later.process, started=later.periods)])
    finding.remedy = _LARGER_INPUTS if cause.has_larger_inputs else _REMEDIES[cause.kind]
    if cat in STATES:
        finding.function, finding.function_src = name, src
    elif cause.kind is CostKind.OPERATOR:
        finding.operators = [name]
    if not cause.is_sure:
        finding.remedy += " A busy machine could also be the cause."
    elif isinstance(comparison, AroundCalls) and cat == ASLEEP and not comparison.idle:
        finding.severity = NOTE
        finding.remedy += " If it waits for requests there, only its load has changed."
    hot = later.awaited(src) if cat == ASLEEP or cause.kind is CostKind.FETCH else []
    if function := naming.named(hot):
        finding.evidence += naming.evidence(hot, "of those that it waited for")
        if function.share >= _MOST and function.function.owner == USER:
            finding.message = f"{finding.message[:-1]}, because of {naming.place(function)}."
            finding.src = function.frame.src
            naming.point_at(finding, function, attributions)
