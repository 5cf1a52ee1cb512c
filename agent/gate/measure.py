"""Reduces the model of one run to a profile."""

from __future__ import annotations

import contextlib
import itertools
import math
import statistics
from typing import Iterator, NamedTuple

from msgspec.structs import replace

from ..analysis import iteration_sums, notes
from ..analysis.iteration_sums import BETWEEN, WHOLE, PhaseSums, sums_by_phase, sums_of_whole
from ..analysis.part_sums import sums_by_loader, sums_by_test
from ..analysis.phases import Phases
from ..analysis.run import ProcessRun, Run
from ..analysis.run_phases import find_phases
from ..analysis.scan import scan
from ..analysis.span_table import SpanTable
from ..analysis.tally import OTHERS
from ..analysis.thread_steps import INFERENCE, TRAIN
from ..analysis.window import OTHER, STARTUP, Selection, Window
from ..capture import config
from ..trace import Trace, TraceError
from ..trace.kinds import Kind
from ..units import plural
from . import full_runs, soundness
from .late_times import LatePart
from .past_limit import LateWork, PastLimit
from .profile import (
    FORMAT_VERSION,
    GPU_TIMES,
    LAUNCH_ONLY,
    LOADERS,
    ON_DEVICE,
    Capture,
    Line,
    Peak,
    PhaseWork,
    Profile,
    lines_used,
)
from .run_peaks import held_peaks, observed_peaks, peaks_of_tests, with_late_peaks
from .sites import is_operator
from .work import TEST, measure_phase

MAX_ORIGINS = 100_000

_NO_LATE = LateWork(0, [], 1, True)
_WINDOW_SETTINGS = ("MXPROF_STEPS", "MXPROF_START")


class _Part(NamedTuple):
    """A measured process. `sums` begins with its main phase. `past` is that of a full file."""

    phases: Phases
    selection: Selection
    sums: dict[str, PhaseSums]
    past: PastLimit | None

    @property
    def process(self) -> ProcessRun:
        return self.phases.process


def measure(trace: Trace, whole_run: bool, window: Window, like: Profile | None) -> Profile:
    """Figures are for one step, or one test, if there are any and `whole_run` is false.

    `like` is a profile of an earlier version, whose way of measuring a run is to be followed.
    """
    # Scratch space grows in whichever operator first needs more, but earlier versions counted it.
    run = scan(trace, with_allocations=True, with_scratch=like is not None)
    soundness.check_whole(trace)
    # Samples are random, and a baseline may have none, so they must not move any time.
    bare = run._replace(processes={pid: own.without_stacks() for pid, own in run.processes.items()})
    is_old = any(map(iteration_sums.is_of_first_release, run.processes.values()))
    version = 1 if is_old else 2 if like else FORMAT_VERSION
    like = like if like and like.is_of_first_release else None
    if like and not is_old and like.capture.per == "run" and like.main.steps[0] < 2:
        whole_run = True  # it missed the loop
    parts = _choose_parts(
        run, bare, whole_run, window, is_old or (like is not None and not whole_run)
    )
    is_tapped = all(part.process.process.info.engine == "tap" for part in parts)
    by_test = version == FORMAT_VERSION and window.is_whole and is_tapped and not whole_run
    if window.is_whole or any(part.past for part in parts):
        pids = [part.process.pid for part in parts]
        full_runs.check_processes(run, pids, bool(parts) and WHOLE not in parts[0].sums, by_test)
    soundness.check_ends(trace, {part.process.pid for part in parts})
    if not parts:
        raise TraceError(
            trace.path,
            "the trace is empty: no operator was recorded; check that the program runs MXNet "
            "operators, and that MXNET_PROFILER_MODE, MXPROF_STEPS and MXPROF_START include them",
        )
    tests = sums_by_test(bare.processes.values()) if by_test else {}
    if not any(is_operator(site) for sums in tests.values() for site in sums.spans):
        return _of_program(run, parts, window, version)
    suite = _of_suite(run, parts, tests)
    with contextlib.suppress(TraceError):  # Tests of errors leave operators that never ran.
        suite.as_program = _of_program(run, parts, window, version)
    return suite


def _of_program(run: Run, parts: list[_Part], window: Window, version: int) -> Profile:
    trace = run.trace
    was_cut = [window.phase != STARTUP and _leave_out_skipped_steps(trace, p) for p in parts]
    pasts = [part.past for part in parts if part.past]
    lates = [_late_by_phase(run, part, window) for part in parts]
    phases = {}
    for key in dict.fromkeys(key for part in parts for key in part.sums):
        sides = [(part, late) for part, late in zip(parts, lates) if key in part.sums]
        full = [
            LatePart(run.processes[part.process.pid], part.sums[key], late.get(key, _NO_LATE))
            for part, late in sides
            if any(key in own for own in lates)
        ]
        phases[key] = measure_phase(run, key, [part.sums[key] for part, _ in sides], version, full)
    if WHOLE in phases:
        phases[WHOLE].steps = [sum(map(_step_count, parts))]
    elif version == FORMAT_VERSION and window.is_whole:
        workers = [own.without_stacks() for own in run.processes.values() if own.is_helper]
        loops = [loop for part in parts for loop in part.phases.loops]
        for kind, sums in sums_by_loader(workers, loops).items():
            phases[LOADERS[kind]] = measure_phase(run, LOADERS[kind], [sums], version)
    _check_origins(run, phases)
    _check_operators(run, phases, window)
    peaks = observed_peaks([part.selection for part in parts], run.start)
    profile = Profile(
        [trace.path],
        _capture(trace, parts, bool(peaks), window),
        phases,
        environment=_environment(parts),
        peaks=peaks,
        notes=list(dict.fromkeys(_notes(run, parts, window, any(was_cut)))),
        window=window.describe(),
        version=version,
        held=held_peaks(part.selection for part in parts) if version == FORMAT_VERSION else {},
    )
    if pasts:
        _add_what_is_late(profile, pasts, lates)
    profile.layers = list(dict.fromkeys(site.layer for site in profile.origins() if site.layer))
    return _with_lines(profile, trace)


def _late_by_phase(run: Run, part: _Part, window: Window) -> dict[str, LateWork]:
    if not part.past:
        return {}
    of_all = part.sums if window.is_whole else sums_by_phase(part.phases, Window(), False)
    return full_runs.late_by_phase(run, part.past, part.sums, of_all)


def _add_what_is_late(
    profile: Profile, pasts: list[PastLimit], lates: list[dict[str, LateWork]]
) -> None:
    main = next(iter(profile.phases))
    profile.notes += full_runs.notes(main, [late for own in lates for late in own.values()])
    if profile.window and any(len(past.steps) > 1 or +past.entries for past in pasts):
        profile.peaks = profile.held = {}
        profile.notes.append(f"A full file has no memory of {profile.window} alone to compare.")
    elif profile.window:
        intervals = (own for past in pasts for own in past.process.process.intervals)
        profile.peaks = profile.held = with_late_peaks(profile.held, intervals)
    elif main != WHOLE:
        profile.unmeasured = list(full_runs.unmeasured(pasts, list(profile.phases)))
    if BETWEEN in profile.unmeasured:  # An epoch's length still tells how much data there is.
        gaps = [max(pasts[0].all_entries[main] - 1, 1)]
        profile.phases[BETWEEN] = replace(
            profile.phases.get(BETWEEN, PhaseWork([])), steps=gaps, times=[]
        )


def _of_suite(run: Run, parts: list[_Part], tests: dict[str, PhaseSums]) -> Profile:
    phases = {
        name: measure_phase(run, TEST, [sums], FORMAT_VERSION) for name, sums in tests.items()
    }
    _check_origins(run, phases)
    peaks = peaks_of_tests(run.processes.values())
    for name, work in phases.items() if peaks else ():
        work.peak = peaks.get(name, Peak(0, 0))
    capture = _capture(run.trace, parts, bool(peaks), Window())
    info = parts[0].process.process.info
    profile = Profile(
        [run.trace.path],
        replace(capture, per="test", step_kind="", processes=0, window=""),
        phases,
        environment=_environment(parts),
        notes=list(info.missing),
    )
    return _with_lines(profile, run.trace)


def _with_lines(profile: Profile, trace: Trace) -> Profile:
    for src in lines_used(profile):
        line = trace.lines.get(src)
        profile.lines[src] = Line(line.function, str(line.digest)) if line else Line()
    return profile


def _choose_parts(
    with_stacks: Run, run: Run, whole_run: bool, window: Window, as_first_release: bool
) -> list[_Part]:
    # A loader's workers run ahead of the steps, so they are measured by the batch.
    active = {pid: own for pid, own in run.processes.items() if own.operators and not own.is_helper}
    found = find_phases(run._replace(processes=active))
    pasts = full_runs.past_limits(with_stacks, found.by_pid.values(), window)
    for phases in found.by_pid.values() if as_first_release else ():
        iteration_sums.redivide_at_marks(phases)
        if past := pasts.get(phases.process.pid):
            full_runs.check_as_first_release(with_stacks, past, phases)
    selections = found.selections(window)
    looping = [
        _Part(own, selections[pid], sums_by_phase(own, window, as_first_release), pasts.get(pid))
        for pid, own in found.by_pid.items()
        # Only the tap knows when an operator was queued.
        if not whole_run and own.process.process.info.engine == "tap"
    ]
    for kind in (TRAIN, INFERENCE):
        if parts := [part for part in looping if kind in part.sums]:
            return parts
        is_late = any(part.past and part.past.steps[kind] > 1 for part in looping)
        if is_late and window.phase in (None, kind):
            raise full_runs.too_few_steps(run, kind, 0)
    return [
        _Part(own, selections[pid], sums_of_whole(own, selections[pid], window), pasts.get(pid))
        for pid, own in found.by_pid.items()
    ]


def _step_count(part: _Part) -> int:
    phases = part.phases
    if part.past:
        counts = part.past.steps.copy()
        for loop in phases.loops:
            counts[loop.kind] += len(loop)
        return counts[TRAIN] or counts[INFERENCE]
    if 0 in phases.process.steps:  # as in a baseline of the first release
        return len(SpanTable(phases.process.steps[0]))
    return sum(len(loop) for loop in phases.loops if loop.kind == phases.main_kind)


def _leave_out_skipped_steps(trace: Trace, part: _Part) -> bool:
    """A program that ends without a wait leaves the last steps' operators in the queue."""
    skipped = part.process.process.skipped_operators
    if not skipped or (part.process.process.truncated and WHOLE not in part.sums):
        return False  # A timeline that ends at the size limit lacks none of those.
    main = next(iter(part.sums))
    for key, sums in list(part.sums.items()):
        if key in (STARTUP, BETWEEN):  # whose work was queued before the last steps'
            continue
        sums.iterations = 0 if key in (WHOLE, OTHER) else _finished_steps(sums, skipped)
        if not sums.iterations and key == main:
            raise TraceError(
                trace.path,
                f"the run is unfinished: {plural(skipped, 'queued operator')} never ran; end the "
                "program with mx.nd.waitall()",
            )
        if not sums.iterations:
            del part.sums[key]
    return True


def _finished_steps(sums: PhaseSums, skipped: int) -> int:
    counts = sums.counts(own for site, own in sums.spans.items() if is_operator(site))
    usual = statistics.median_low(counts.get(step, 0) for step in range(sums.iterations))
    # If much was skipped, even the usual step may lack operators.
    if skipped > usual * max(sums.iterations / 4, 1):
        return 0
    steps = max(sums.iterations - math.ceil(skipped / usual), 0)
    while steps and counts.get(steps - 1, 0) < usual:
        steps -= 1
    return steps


def _check_origins(run: Run, phases: dict[str, PhaseWork]) -> None:
    origins = {site for work in phases.values() for site in work.operators}
    if len(origins) > MAX_ORIGINS or any(site.name == OTHERS for site in origins):
        raise TraceError(
            run.trace.path,
            f"it has more than {MAX_ORIGINS:,} combinations of operator, layer and line, which "
            "is the limit; record a shorter run, or build the model once",
        )


def _check_operators(run: Run, phases: dict[str, PhaseWork], window: Window) -> None:
    if not next(iter(phases.values())).operators:
        problem = (
            "the trace is empty: its steps have no operator; check MXNET_PROFILER_MODE, or "
            "compare whole runs with --per run"
            if window.is_whole
            else f"{window.describe()} chooses no operator; choose a wider window"
        )
        raise TraceError(run.trace.path, problem)


def _capture(trace: Trace, parts: list[_Part], has_memory: bool, window: Window) -> Capture:
    processes = [part.process for part in parts]
    main, settings = next(iter(parts[0].sums)), processes[0].process.info.settings
    by_step = main != WHOLE
    engines = sorted({process.process.info.engine for process in processes})
    limits = [f"{name}={settings[name]}" for name in _WINDOW_SETTINGS if settings.get(name)]
    return Capture(
        per="step" if by_step else "run",
        step_kind=main if by_step else window.phase or "",
        engine="mxnet" if trace.is_builtin else "+".join(engines),
        mode=config.read(settings)[0].mode,
        python_calls=any(process.threads for process in processes),
        memory=has_memory,
        processes=len(parts) if by_step else 0,
        window="" if by_step else " ".join(limits),
    )


def _environment(parts: list[_Part]) -> dict[str, str]:
    info = parts[0].process.process.info
    facts = {f"{name} version": version for name, version in info.versions.items() if version}
    if gpus := [part.process.gpus for part in parts if part.process.gpus]:
        facts[GPU_TIMES] = ON_DEVICE if all(own.is_timed for own in gpus) else LAUNCH_ONLY
    if info.cores:
        facts["core count"] = str(info.cores)
    for name, value in info.settings.items():
        is_ours = name.startswith(("MXPROF_", "MXNET_PROFILER_"))
        if not is_ours or name in _WINDOW_SETTINGS:
            facts[name] = value
    return facts


def _notes(run: Run, parts: list[_Part], window: Window, was_cut: bool) -> Iterator[str]:
    is_whole = window.is_whole and not any(part.past for part in parts)
    if WHOLE not in parts[0].sums and is_whole and _is_mostly_outside_steps(run, parts):
        yield (
            "Most operators ran outside the steps, and fail the gate only with "
            "--one-off-tolerance. --per run compares whole runs."
        )
    if was_cut:
        yield (
            "The program ended before the engine had run all that was queued, so the last steps "
            "and what follows are left out. End it with mx.nd.waitall(), unless a prefetching "
            "thread queued that work."
        )
    for part in parts:
        sites = [site for sums in part.sums.values() for site in sums.spans]
        if any(site.args.launch_only for site in sites):
            yield notes.LAUNCH_TIMES
        if run.trace.is_builtin and any(site.kind is Kind.BULK for site in sites):
            yield "Operators in bulked segments are not compared: MXNet's profiler omits them."
        yield from part.process.process.info.missing


def _is_mostly_outside_steps(run: Run, parts: list[_Part]) -> bool:
    total = sum(len(SpanTable(p.operators)) for p in run.processes.values() if not p.is_helper)
    inside = 0.0
    for part, kind in itertools.product(parts, (TRAIN, INFERENCE)):
        if sums := part.sums.get(kind):
            counts = sums.counts(own for s, own in sums.spans.items() if is_operator(s))
            # Warm-up is no work outside the steps.
            steps = sum(len(loop) for loop in part.phases.loops if loop.kind == kind)
            inside += sum(counts.values()) * steps / sums.iterations
    return total > 2 * inside
