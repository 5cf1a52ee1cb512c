"""What to know before trusting a comparison."""

from __future__ import annotations

import statistics
from typing import Iterator

from ..analysis.iteration_sums import BETWEEN
from ..analysis.phrases import first_few
from ..analysis.thread_steps import INFERENCE
from ..analysis.window import OTHER
from ..units import duration, plural
from .late_times import describe_cause, late_cause
from .profile import FORMAT_VERSION, LOADERS, Origin, Profile
from .settings import Settings, matches
from .sides import ALTERNATIVES, UNSET

_NAMED = 3
_NOTABLY_SLOWER = 1.25
_UNMEASURED = {
    INFERENCE: "inference",
    BETWEEN: "the work between two entries of the loop",
    OTHER: "one-off work after start-up",
}


def notes_on(base: Profile | None, head: Profile, settings: Settings) -> Iterator[str]:
    sides = [base, head] if base else [head]
    is_mixed = len({side.is_of_first_release for side in sides}) > 1
    if base:
        for name in sorted({*base.environment, *head.environment}):
            old, new = (side.environment.get(name, UNSET) for side in sides)
            if old != new or ALTERNATIVES in old:
                yield f"The runs differ in {name}: {old} in the base, {new} in the head."
        is_uneven = len({*base.main.steps, *head.main.steps}) > 1
        if head.capture.per == "step" and is_uneven and not is_mixed:
            yield "The runs differ in length, so occasional work weighs differently in the means."
        if {run.run for run in base.main.times} & {run.run for run in head.main.times}:
            yield "The same run is on both sides."
        yield from _uncompared(base, head)
    capture = head.capture
    has_missed_steps = is_mixed and max(side.main.steps[0] for side in sides) > 1
    if head.window:
        yield f"Only what {head.window} chooses is compared."
    if capture.per == "run" and not (settings.whole_run or head.window or has_missed_steps):
        yield "There are no steps after warm-up to divide by, so figures are of whole runs."
    if any(side.has_cuda_graphs for side in sides):
        yield (
            "CUDA graphs hide their operators, so counts, shapes and work cannot fail. Record "
            "without MXNET_ENABLE_CUDA_GRAPHS to check them."
        )
    if not capture.python_calls:
        yield "Python's calls were not recorded, so syncs and Python's time are not checked."
    if not capture.memory:
        yield "Memory was not recorded, so it is not checked."
    if capture.processes > 1:
        yield f"Figures for a step are the mean of {capture.processes} processes."
    for side in sides:
        yield from side.notes
    yield from _about_full_files(sides)
    for pattern in settings.ignore:
        if not any(matches(pattern, site) for side in sides for site in _sites(side)):
            yield f"The pattern {pattern!r} of `ignore` matches nothing."


def _about_full_files(sides: list[Profile]) -> Iterator[str]:
    keys = {key for side in sides for key in side.unmeasured}
    if names := [name for key, name in _UNMEASURED.items() if key in keys]:
        yield f"Not compared, since a full file has too little of it: {'; '.join(names)}."
    works = [work for side in sides if side.capture.per == "step" for work in side.phases.values()]
    if lines := sorted({src for work in works for src in work.changed if src}):
        named = first_few(lines, _NAMED)
        yield f"Work differs after the size limit, so allocations are not compared at {named}."
    runs = sides[-1].main.times
    if runs and sides[-1].capture.per == "step" and all(run.early_step for run in runs):
        early, whole = (
            statistics.median(getattr(r, k) for r in runs) for k in ("early_step", "step")
        )
        if whole > _NOTABLY_SLOWER * early:
            cause = late_cause([], runs, whole - early)
            yield (
                f"The head slowed down: a step took {duration(early)} in its timeline, and "
                f"{duration(whole)} over the whole run."
                + (f" {describe_cause(cause, runs)}." if cause else "")
            )


def _uncompared(base: Profile, head: Profile) -> Iterator[str]:
    for side, other, name in ((head, base, "head"), (base, head, "base")):
        own = [key for key in side.phases if key not in other.phases]
        if own and side.is_suite:
            named = first_few(own, _NAMED)
            yield f"Only the {name} has {plural(len(own), 'test')}, so no comparison: {named}."
        elif other.version == FORMAT_VERSION and set(own).intersection(LOADERS.values()):
            yield f"Only the {name} has batches from a loader's workers, so they are not compared."
        if side.version < FORMAT_VERSION and not side.is_of_first_release and name == "base":
            yield f"{side.sources[0]} is an older baseline, without work or leaks. Write it again."
        if side.held and not side.peaks and other.peaks and not other.held:
            yield "One side is from an earlier mxprof, so peak memory is not compared."


def _sites(profile: Profile) -> Iterator[Origin]:
    yield from profile.origins()
    yield from (Origin(src=src) for src in profile.lines)
    yield from (
        body for work in profile.phases.values() for run in work.times for body in run.bodies
    )
