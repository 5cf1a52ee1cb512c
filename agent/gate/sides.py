"""Loads traces and baselines, and combines the runs of one side into one profile."""

from __future__ import annotations

import statistics
from typing import Callable, Sequence

from msgspec.structs import replace

from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import Window
from ..errors import UserError
from ..trace import Trace
from . import baseline, first_release, rates
from .matching import in_terms_of
from .measure import measure
from .profile import FORMAT_VERSION, RATES, Inputs, Load, Origin, Peak, PhaseWork, Profile, Rate
from .soundness import check_alike

ALTERNATIVES = " | "
UNSET = "unset"

_NO_WINDOW = Window()


def load_all(
    paths: Sequence[str],
    whole_run: bool = False,
    window: Window = _NO_WINDOW,
    advance: Callable[[int], None] | None = None,
) -> list[Profile]:
    """If one is of an earlier version, the traces among the others are measured as it was."""
    profiles: list[Profile] = []
    old = None
    for place, path in enumerate(paths):
        profiles.append(_load(Trace(path, advance), whole_run, window, old))
        if profiles[-1].version < (old.version if old else FORMAT_VERSION):
            old = profiles[-1]
            profiles[:-1] = [_load(Trace(again), whole_run, window, old) for again in paths[:place]]
    return profiles


def _load(trace: Trace, whole_run: bool, window: Window, old: Profile | None) -> Profile:
    if not baseline.is_baseline(trace.head()):
        return measure(trace, whole_run, window, like=old)
    profile = baseline.read(trace.path, trace.chunks())
    if whole_run and profile.capture.per != "run":
        raise UserError(
            f"{trace.path}: this baseline is by step, and whole runs are to be compared; write it "
            "again with `mxprof baseline --per run`"
        )
    if window.is_whole or profile.window == window.describe():
        return profile
    return _only_phase(profile, window)


def _only_phase(profile: Profile, window: Window) -> Profile:
    """That is the one window which can be cut from a baseline."""
    path, kind = profile.sources[0], window.phase or ""
    loops = {TRAIN, INFERENCE}.intersection(profile.phases)
    if profile.window or window != Window(kind) or kind not in loops:
        raise UserError(
            f"{path}: this baseline has no figures for {window.describe()}; write it again with "
            f"`mxprof baseline {window.describe()}`"
        )
    note = f"{path} has only the whole run's peak memory, so that is not compared."
    return replace(
        profile,
        capture=replace(profile.capture, step_kind=kind),
        phases={kind: profile.phases[kind]},
        peaks={},
        held={},
        notes=[*profile.notes, note],
        window=window.describe(),
    )


def combine(profiles: Sequence[Profile], whole_run: bool = False) -> Profile:
    """Runs of the same code as one profile, with the phases that all of them have."""
    first = profiles[0]
    if len(profiles) == 1:
        return first
    _refuse_repeats(profiles)
    for other in profiles[1:]:
        check_alike(first, other, whole_run)
    runs = [first, *(in_terms_of(other, first, " (another run)") for other in profiles[1:])]
    for other in runs[1:]:
        first_release.check_same_steps(first, other)
    return replace(
        first,
        sources=[source for run in runs for source in run.sources],
        phases={
            key: _work([run.phases[key] for run in runs])
            for key in first.phases
            if all(key in run.phases for run in runs)
        },
        environment=_environment(runs),
        lines={src: line for run in reversed(runs) for src, line in run.lines.items()},
        layers=list(dict.fromkeys(layer for run in runs for layer in run.layers)),
        peaks=_peaks([run.peaks for run in runs]),
        held=_peaks([run.held for run in runs]),
        as_program=_as_program(runs),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        unmeasured=list(dict.fromkeys(key for run in runs for key in run.unmeasured)),
        version=min(run.version for run in runs),
    )


def _work(runs: list[PhaseWork]) -> PhaseWork:
    counts = [len(run.steps) for run in runs]
    return PhaseWork(
        [steps for run in runs for steps in run.steps],
        **{table: _rates([getattr(run, table) for run in runs], counts) for table in RATES},
        copying=frozenset().union(*(run.copying for run in runs)),
        is_full=any(run.is_full for run in runs),
        changed=frozenset().union(*(run.changed for run in runs)),
        shapes=_shapes(runs),
        times=[times for run in runs for times in run.times],
        recurs=all(run.recurs for run in runs),
        dtypes=runs[0].dtypes,
        conversions=runs[0].conversions,
        load=_load_of([run.load for run in runs], counts),
        peak=_peak([run.peak for run in runs if run.peak]) if runs[0].peak else None,
    )


def _load_of(loads: list[Load], runs: list[int]) -> Load:
    """Its sizes are those that all runs cover."""
    least, most, count, total = zip(*(load.sizes for load in loads))
    size = rates.of_runs([load.size for load in loads], runs)
    batch = loads[0].batch if len({load.batch for load in loads}) == 1 else 0
    mean = 0.0 if batch else statistics.fmean(load.usual_batch for load in loads)
    sizes = max(least), min(most), min(count), min(total)
    return replace(loads[0], batch=batch, mean_batch=mean, size=size, sizes=sizes)


def _as_program(runs: list[Profile]) -> Profile | None:
    programs = [run.as_program for run in runs if run.as_program]
    try:
        return combine(programs) if len(programs) == len(runs) else None
    except UserError:  # Only budgets need it, and they say so.
        return None


def _refuse_repeats(profiles: Sequence[Profile]) -> None:
    sources: dict[str, str] = {}
    for profile in profiles:
        for times in profile.main.times:
            if times.run in sources:
                raise UserError(
                    f"{sources[times.run]} and {profile.sources[0]} are the same run, which would "
                    "look like a machine without noise; name each run once"
                )
            sources[times.run] = profile.sources[0]


def _environment(runs: list[Profile]) -> dict[str, str]:
    facts = {}
    for name in sorted({name for run in runs for name in run.environment}):
        texts = (run.environment.get(name, UNSET) for run in runs)
        values = {value for text in texts for value in text.split(ALTERNATIVES)}
        facts[name] = ALTERNATIVES.join(sorted(values))
    return facts


def _rates(tables: list[dict[Origin, Rate]], runs: list[int]) -> dict[Origin, Rate]:
    return {
        site: rates.of_runs([table.get(site, rates.ABSENT) for table in tables], runs)
        for site in dict.fromkeys(site for table in tables for site in table)
    }


def _shapes(runs: list[PhaseWork]) -> dict[Origin, Inputs]:
    shapes = {}
    for site in dict.fromkeys(site for run in runs for site in run.shapes):
        each = [run.shapes.get(site, Inputs()) for run in runs]
        seen = [inputs.seen for inputs in each if inputs.seen is not None]
        shapes[site] = Inputs(
            frozenset.intersection(*(inputs.steady for inputs in each)),
            frozenset().union(*seen) if len(seen) == len(each) else None,
        )
    return shapes


def _peaks(runs: list[dict[str, Peak]]) -> dict[str, Peak]:
    """By device. Nothing, unless each run has this kind of peak."""
    devices = dict.fromkeys(device for run in runs for device in run if all(runs))
    return {device: _peak([run[device] for run in runs if device in run]) for device in devices}


def _peak(peaks: list[Peak]) -> Peak:
    lowest = min(peaks, key=lambda peak: peak.lowest)
    return Peak(lowest.lowest, max(peak.highest for peak in peaks), lowest.owners)
