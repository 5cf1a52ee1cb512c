"""A program that stood still, and where each of its threads stood."""

from __future__ import annotations

import collections
from typing import Iterator

from ..analysis.finding import NOTE, WARNING, Finding, ThreadStack
from ..analysis.phrases import at
from ..analysis.processes import ProcessAnalysis
from ..analysis.run import ProcessRun, Run
from ..analysis.stacks import Stack
from ..analysis.stalls import Stall, find_stalls, sample_at
from ..trace.events import RUNNING, Span
from ..trace.kinds import Kind, classify
from ..units import elapsed, plural
from .common import MIN_TIMES
from .naming import where_it_stands
from .workers import deaths_in

_PLACES_NAMED = 5

_REMEDIES = {
    Kind.FETCH: "The loader did not deliver. See whether its thread or its workers are still "
    "there, and what they wait for; one that raised an exception is gone.",
    Kind.WAIT: "No operator ran, so the engine waited for something else: a custom operator's "
    "Python, or another rank. See where those stood.",
    Kind.COLLECTIVE: "It waited for the other ranks. Merge their traces to see where they stood.",
}
_LONG_OPERATOR = "That operator may just be long. Check the shapes of its inputs."


def of_process(analysis: ProcessAnalysis, run: Run) -> Iterator[Finding]:
    stalls = list(find_stalls(analysis, run))
    failures = [stall for stall in stalls if stall.is_blocked or stall.is_final]
    # Sleeps that recur are part of the loop, and other findings have them.
    stalls = failures or stalls * (len(stalls) < MIN_TIMES)
    if not stalls:
        return
    stall = max(stalls, key=lambda own: own.us)
    process = stall.run.processes[analysis.process.pid]
    call, stack = stall.call, stall.sample.stack if stall.sample else None
    user, stacks = process.attributions[stack].user, _stacks(process, stall.run, stall.seen_at)
    src = call.args.src if call else user.src if user else None
    evidence = f"From {elapsed((stall.start - run.start) / 1000)} into the run, no operator ran"
    evidence += " until its end." if stall.is_final else " and no process computed."
    if running := _running_operator(stall, run, process.pid):
        evidence = evidence.replace("no operator ran", "no operator finished")
        evidence += f" {running.name}{at(running.args.src)} was still running."
    evidence += f" That happened {plural(len(stalls), 'time')}." * (len(stalls) > 1)
    place = f", in {call.name}{at(src)}" if call else at(src)
    yield Finding(
        "stall",
        f"The program stood still for {elapsed(stall.us / 1000)}{place}.",
        src,
        evidence + _describe(process, stacks),
        _LONG_OPERATOR if running else _remedy(stall, run),
        round(sum(own.us for own in stalls) / 1000, 3),
        stack=stack.labels() if stack else [],
        severity=WARNING if failures else NOTE,
        threads=[ThreadStack(each.pid, tid, own.labels()) for each, tid, own in stacks],
    )


def _running_operator(stall: Stall, run: Run, pid: int) -> Span | None:
    spans = (span for span in run.trace.unfinished if stall.is_final and span.pid == pid)
    return next((s for s in spans if classify(s) is Kind.OPERATOR and not s.args.is_async), None)


def _remedy(stall: Stall, run: Run) -> str:
    if stall.is_blocked and any(death.time < stall.seen_at for death in deaths_in(run)):
        return "A child process had died, and it may have waited for that. Mend that first."
    if stall.call:
        return _REMEDIES[stall.call.kind]
    if stall.is_blocked:
        return (
            "Find the thread that the others wait for. If it is not in the list, it has ended, as "
            "by an exception. Give each wait a timeout, and take locks in one order."
        )
    if stall.sample and stall.sample.state == RUNNING:
        return "That code was running. If it is not just long, see why its loop does not end."
    return "It slept, or waited for input or a file. If that is not meant, give it a timeout."


def _stacks(main: ProcessRun, run: Run, time: float) -> list[tuple[ProcessRun, int, Stack]]:
    """The main thread's comes first, and then those in the user's code."""
    found = [
        (process, thread, sample.stack)
        for process in run.processes.values()
        for thread in process.samples
        if (sample := sample_at(process, thread, time)) and sample.stack
    ]
    return sorted(found, key=lambda own: (own[1] != main.pid, not main.attributions[own[2]].user))


def _describe(main: ProcessRun, stacks: list[tuple[ProcessRun, int, Stack]]) -> str:
    places: collections.Counter[str] = collections.Counter()
    for process, thread, stack in stacks:
        who = "The main thread" if thread == main.pid else "A thread"
        whose = "" if process is main else f" of a child ({process.process.info.role})"
        places[f"{who}{whose} stood {where_it_stands(stack, process.attributions)}"] += 1
    named = list(places.items())[:_PLACES_NAMED]
    text = "".join(f" {place}{f', as did {n - 1:,} more' * (n > 1)}." for place, n in named)
    rest = len(stacks) - sum(n for _, n in named)
    return text + f" The JSON has the stacks of {plural(rest, 'more thread')}." * bool(rest)
