"""Loads the traces and baselines of one side as one profile."""

from __future__ import annotations

import collections
from typing import Callable, Sequence

from ..errors import UserError
from ..trace import Trace
from . import baseline, rates
from .matching import in_terms_of
from .measure import measure
from .profile import Inputs, Peak, Profile, Rate, Site
from .soundness import check_alike

ALTERNATIVES = " | "
UNSET = "unset"


def load_side(
    paths: Sequence[str], whole_run: bool = False, advance: Callable[[int], None] | None = None
) -> Profile:
    return combine([load(path, whole_run, advance) for path in paths], whole_run)


def load(
    path: str, whole_run: bool = False, advance: Callable[[int], None] | None = None
) -> Profile:
    trace = Trace(path, advance)
    if not baseline.is_baseline(trace.head()):
        return measure(trace, whole_run)
    profile = baseline.read(path, trace.chunks())
    if whole_run and profile.capture.per != "run":
        raise UserError(
            f"{path}: this baseline is by step, and whole runs are to be compared; write it again "
            "with `mxprof baseline --per run`"
        )
    return profile


def combine(profiles: Sequence[Profile], whole_run: bool = False) -> Profile:
    """Runs of the same code as one profile."""
    first = profiles[0]
    if len(profiles) == 1:
        return first
    _refuse_repeats(profiles)
    for other in profiles[1:]:
        check_alike(first, other, whole_run)
    runs = [first, *(in_terms_of(other, first, " (another run)") for other in profiles[1:])]
    counts = [len(run.steps) for run in runs]
    return Profile(
        [source for run in runs for source in run.sources],
        first.capture,
        [steps for run in runs for steps in run.steps],
        environment=_environment(runs),
        lines={src: line for run in reversed(runs) for src, line in run.lines.items()},
        layers=list(dict.fromkeys(layer for run in runs for layer in run.layers)),
        operators=_rates([run.operators for run in runs], counts),
        syncs=_rates([run.syncs for run in runs], counts),
        allocated=_rates([run.allocated for run in runs], counts),
        copying=frozenset().union(*(run.copying for run in runs)),
        shapes=_shapes(runs),
        peaks=_peaks(runs),
        times=[times for run in runs for times in run.times],
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
    )


def _refuse_repeats(profiles: Sequence[Profile]) -> None:
    holders: dict[str, str] = {}
    for profile in profiles:
        for times in profile.times:
            if times.run in holders:
                raise UserError(
                    f"{holders[times.run]} and {profile.sources[0]} are the same run, which would "
                    "look like a machine without noise; name each run once"
                )
            holders[times.run] = profile.sources[0]


def _environment(runs: list[Profile]) -> dict[str, str]:
    facts = {}
    for name in sorted({name for run in runs for name in run.environment}):
        texts = (run.environment.get(name, UNSET) for run in runs)
        values = {value for text in texts for value in text.split(ALTERNATIVES)}
        facts[name] = ALTERNATIVES.join(sorted(values))
    return facts


def _rates(tables: list[dict[Site, Rate]], runs: list[int]) -> dict[Site, Rate]:
    return {
        site: rates.of_runs([table.get(site, rates.ABSENT) for table in tables], runs)
        for site in dict.fromkeys(site for table in tables for site in table)
    }


def _shapes(runs: list[Profile]) -> dict[Site, Inputs]:
    shapes = {}
    for site in dict.fromkeys(site for run in runs for site in run.shapes):
        each = [run.shapes.get(site, Inputs()) for run in runs]
        seen = [inputs.seen for inputs in each if inputs.seen is not None]
        shapes[site] = Inputs(
            frozenset.intersection(*(inputs.steady for inputs in each)),
            frozenset().union(*seen) if len(seen) == len(each) else None,
        )
    return shapes


def _peaks(runs: list[Profile]) -> dict[str, Peak]:
    by_device: dict[str, list[Peak]] = collections.defaultdict(list)
    for run in runs:
        for device, peak in run.peaks.items():
            by_device[device].append(peak)
    combined = {}
    for device, peaks in by_device.items():
        lowest = min(peaks, key=lambda peak: peak.lowest)
        combined[device] = Peak(lowest.lowest, max(peak.highest for peak in peaks), lowest.owners)
    return combined
