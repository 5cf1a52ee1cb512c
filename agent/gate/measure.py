"""Reduces one trace to a profile."""

from __future__ import annotations

import collections
import hashlib
import math
import statistics
from typing import Callable, Iterator, NamedTuple

from ..analysis import notes
from ..analysis.memory import Curve, memory_of_process
from ..analysis.operators import describe_shapes
from ..capture import config
from ..trace import Process, Span, Trace, TraceError
from ..trace.events import Info
from ..units import plural
from . import rates, soundness
from .profile import Capture, Inputs, Line, Peak, Profile, Rate, Site, Times
from .recording import Executions, Recording, Series

MAX_SITES = 100_000

# A loader's workers run ahead of the steps, by as much as the scheduler lets them.
_UNMEASURED_ROLES = ("DataLoader worker", "server", "scheduler")
_WINDOW_SETTINGS = ("MXPROF_STEPS", "MXPROF_START")


class _Part(NamedTuple):
    """A measured process. `serials` are its measured steps, or None for the whole run."""

    process: Process
    recording: Recording
    serials: frozenset[float] | None

    @property
    def steps(self) -> int:
        return 1 if self.serials is None else len(self.serials)


def measure(trace: Trace, whole_run: bool = False) -> Profile:
    """Reads `trace`. Its figures are for one step, if it has steps and `whole_run` is false."""
    recordings, curves = _record(trace, whole_run)
    soundness.check_whole(trace)
    parts = _choose_parts(trace, recordings)
    soundness.check_ends(trace, {part.process.pid for part in parts})
    if not parts:
        raise TraceError(
            trace.path,
            "the trace is empty: no operator was recorded; check that the program runs MXNet "
            "operators, and that MXNET_PROFILER_MODE, MXPROF_STEPS and MXPROF_START include them",
        )
    parts = [_without_skipped_steps(trace, part) for part in parts]
    by_step = parts[0].serials is not None
    # Processes that step together are averaged, so that a step is still one step.
    weight = 1 / len(parts) if by_step else 1.0
    operators = _rates(parts, weight, lambda r: {s: e.counts for s, e in r.operators.items()})
    if not operators:
        raise TraceError(
            trace.path,
            "the trace is empty: its steps have no operator; check MXNET_PROFILER_MODE, or "
            "compare whole runs with --per run",
        )
    peaks = _peaks(parts, curves)
    copies = _rates(parts, weight, lambda recording: recording.copies)
    counted = [part.steps for part in parts] if by_step else []
    profile = Profile(
        [trace.path],
        _capture(trace, parts, bool(peaks)),
        [min(counted) if by_step else sum(part.recording.step_count for part in parts)],
        environment=_environment(parts[0].process.info),
        layers=list(dict.fromkeys(site.layer for site in operators if site.layer)),
        operators=operators,
        syncs=_rates(parts, weight, lambda recording: recording.syncs),
        allocated=_rates(parts, weight, lambda recording: recording.allocated),
        copying=frozenset(site.src for site, rate in copies.items() if rate.usual and site.src),
        shapes=_shapes(parts),
        peaks=peaks,
        times=[_times(trace, parts, weight)],
        notes=list(_notes(trace, parts, recordings)),
    )
    for src in _lines_used(profile):
        line = trace.lines.get(src)
        profile.lines[src] = Line(line.function, str(line.digest)) if line else Line()
    return profile


def _record(
    trace: Trace, whole_run: bool
) -> tuple[dict[int, Recording], dict[int, dict[str, Curve]]]:
    recordings: dict[int, Recording] = {}
    curves: dict[int, dict[str, Curve]] = collections.defaultdict(dict)
    for batch in trace.batches():
        by_process: dict[int, list[Span]] = collections.defaultdict(list)
        for span in batch.spans:
            by_process[span.pid].append(span)
        for pid, spans in by_process.items():
            info = trace.processes[pid].info
            if info.role in _UNMEASURED_ROLES:
                continue
            if pid not in recordings:
                # Only the tap knows in which step an operator was queued.
                recordings[pid] = Recording(pid, not whole_run and info.engine == "tap")
            recordings[pid].add(spans)
        if sum(len(recording.operators) for recording in recordings.values()) > MAX_SITES:
            raise TraceError(
                trace.path,
                f"it has more than {MAX_SITES:,} combinations of operator, layer and line, which "
                "is the limit; record a shorter run, or build the model once",
            )
        for counter in batch.counters:
            if counter.cat == "Device Storage":
                own, device = curves[counter.pid], counter.name.replace("Memory: ", "", 1)
                if device not in own:
                    own[device] = Curve(2)
                if counter.args.bytes > own[device].peak:
                    own[device].add(counter.ts, counter.args.bytes)
    return recordings, curves


def _choose_parts(trace: Trace, recordings: dict[int, Recording]) -> list[_Part]:
    active = {pid: recording for pid, recording in recordings.items() if recording.operators}
    for kind in ("train", "inference"):
        stepping = [
            _Part(trace.processes[pid], recording, frozenset(recording.steps_after_warm_up))
            for pid, recording in active.items()
            if recording.step_kind == kind and recording.steps_after_warm_up
        ]
        if stepping:
            return stepping
    return [_Part(trace.processes[pid], recording, None) for pid, recording in active.items()]


def _without_skipped_steps(trace: Trace, part: _Part) -> _Part:
    """A program that ends without a wait leaves the last steps' operators in the queue."""
    if not part.process.skipped_operators:
        return part
    skipped = part.process.skipped_operators
    counts = part.recording.operator_counts.by_step(part.serials)
    whole = sorted(part.serials or ())
    usual = statistics.median_low([counts.get(serial, 0) for serial in whole] or [0])
    # If much was skipped, even the usual step may lack operators.
    if skipped <= usual * max(len(whole) / 4, 1):
        del whole[-math.ceil(skipped / usual) :]
        while whole and counts.get(whole[-1], 0) < usual:
            whole.pop()
        if whole:
            return part._replace(serials=frozenset(whole))
    raise TraceError(
        trace.path,
        f"the run is unfinished: {plural(part.process.skipped_operators, 'queued operator')} "
        "never ran; end the program with mx.nd.waitall()",
    )


def _capture(trace: Trace, parts: list[_Part], has_memory: bool) -> Capture:
    first = parts[0]
    by_step, settings = first.serials is not None, first.process.info.settings
    engines = sorted({part.process.info.engine for part in parts})
    mode = config.read(settings)[0].mode
    window = [f"{name}={settings[name]}" for name in _WINDOW_SETTINGS if settings.get(name)]
    return Capture(
        per="step" if by_step else "run",
        step_kind=first.recording.step_kind if by_step else "",
        engine="mxnet" if trace.is_builtin else "+".join(engines),
        mode=mode,
        python_calls=any(part.recording.has_python_calls for part in parts),
        memory=has_memory,
        processes=len(parts) if by_step else 0,
        window="" if by_step else " ".join(window),
    )


def _environment(info: Info) -> dict[str, str]:
    facts = {f"{name} version": version for name, version in info.versions.items() if version}
    if info.cores:
        facts["core count"] = str(info.cores)
    for name, value in info.settings.items():
        is_ours = name.startswith(("MXPROF_", "MXNET_PROFILER_"))
        if not is_ours or name in _WINDOW_SETTINGS:
            facts[name] = value
    return facts


def _rates(
    parts: list[_Part], weight: float, table: Callable[[Recording], dict[Site, Series]]
) -> dict[Site, Rate]:
    found: dict[Site, list[Rate]] = collections.defaultdict(list)
    for part in parts:
        for site, series in table(part.recording).items():
            counts = [int(count) for count in series.by_step(part.serials).values()]
            if counts:
                found[site].append(rates.of_steps(counts, part.steps))
    return {site: rates.of_processes(own, weight) for site, own in found.items()}


def _shapes(parts: list[_Part]) -> dict[Site, Inputs]:
    found: dict[Site, Inputs] = {}
    for part in parts:
        for site, executions in part.recording.operators.items():
            steps = len(executions.counts.by_step(part.serials))
            if not steps or executions.shapes == {}:
                continue
            known = found.get(site, Inputs())
            if executions.shapes is None or known.seen is None:
                found[site] = Inputs(seen=None)
                continue
            uses = {
                describe_shapes(shapes): len(series.by_step(part.serials))
                for shapes, series in executions.shapes.items()
            }
            # Work in few steps, such as a last short batch, says little about its usual shapes.
            least = rates.STEADY_SHARE * part.steps
            found[site] = Inputs(
                known.steady.union(text for text, count in uses.items() if count >= least),
                known.seen.union(text for text, count in uses.items() if count),
            )
    return found


def _peaks(parts: list[_Part], curves: dict[int, dict[str, Curve]]) -> dict[str, Peak]:
    """For each device, that of the process which needed most."""
    peaks: dict[str, Peak] = {}
    for process, _, _ in parts:
        for device, use in memory_of_process(process, curves[process.pid]).items():
            if use.peak_bytes > (peaks[device].lowest if device in peaks else 0):
                owners = {Site(src=owner.src or ""): owner.bytes for owner in use.at_peak}
                peaks[device] = Peak(use.peak_bytes, use.peak_bytes, owners)
    return peaks


def _times(trace: Trace, parts: list[_Part], weight: float) -> Times:
    origin = trace.header.origin_unix_ns
    times = Times("", step=0.0, started=(trace.header.host, origin / 1e9) if origin else None)
    for part in parts:
        _add_operator_times(times, part, weight)
        _add_python_times(times, part, weight)
    identity = repr((trace.header.run, origin, trace.event_count, times.operator_total))
    times.run = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]
    return times


def _add_operator_times(times: Times, part: _Part, weight: float) -> None:
    recording = part.recording
    for table, source in ((times.operators, recording.operators), (times.bodies, recording.bodies)):
        for site, executions in source.items():
            us = _undisturbed_us(executions, part)
            if us:
                table[site] = table.get(site, 0.0) + weight * us / 1000
    for executions in recording.operators.values():
        us = sum(executions.us.by_step(part.serials).values())
        times.operator_total += weight * us / part.steps / 1000


def _undisturbed_us(executions: Executions, part: _Part) -> float:
    """The lower quartile over steps: other processes can only ever add time."""
    sums = sorted(executions.us.by_step(part.serials).values())
    if len(sums) * 2 <= part.steps:
        return 0.0
    if part.serials is not None:
        return sums[(len(sums) - 1) // 4]
    count = executions.counts.by_step()[0]
    if count > 1 and executions.shapes is not None and len(executions.shapes) <= 1:
        # The first call is the warm-up, and the mean of the others stands in for it.
        return max(sums[0] - (executions.first_us or 0.0), 0.0) * count / (count - 1)
    return sums[0]


def _add_python_times(times: Times, part: _Part, weight: float) -> None:
    timing = part.recording.timeline.timing()
    groups = [(group.time, group.count) for group in timing.steps.series]
    groups = groups if groups and part.serials is not None else [(timing.breakdown, 1)]
    steps = sum(count for _, count in groups)
    if times.step is not None:
        is_whole = part.serials is None or part.steps >= steps - 1
        pace = timing.breakdown.wall_ms if part.serials is None else timing.steps.sustained_ms
        times.step = times.step + weight * pace if is_whole and pace else None
    times.median_step += weight * statistics.median(t.wall_ms / n for t, n in groups)
    times.python += weight * statistics.median(t.python_ms / n for t, n in groups)
    times.dispatch += weight * statistics.median(t.dispatch_ms / n for t, n in groups)
    # Workers deliver batches in bursts, so the median wait may well be none.
    times.data += weight * timing.breakdown.data_ms / steps
    scale = weight / steps / 1000
    for (before, after), tally in timing.places.gaps.items():
        gap = (before or "", after or "")
        times.gaps[gap] = times.gaps.get(gap, 0.0) + scale * tally.us
    for src, tally in timing.places.fetches.items():
        times.fetches[src or ""] = times.fetches.get(src or "", 0.0) + scale * tally.us


def _lines_used(profile: Profile) -> list[str]:
    (times,) = profile.times
    owners = (site for peak in profile.peaks.values() for site in peak.owners)
    sites = (*profile.operators, *profile.syncs, *profile.allocated, *owners)
    used = {*(site.src for site in sites), *times.fetches, *(s for gap in times.gaps for s in gap)}
    return sorted(used.union(profile.copying) - {""})


def _notes(trace: Trace, parts: list[_Part], recordings: dict[int, Recording]) -> Iterator[str]:
    if parts[0].serials is not None:
        inside = sum(_operator_count(part.recording, part.serials) for part in parts)
        warm_up = sum(_operator_count(part.recording, _warm_up(part)) for part in parts)
        outside = sum(_operator_count(each, None) for each in recordings.values())
        outside -= inside + warm_up
        if outside > inside:
            yield (
                "Most operators ran outside the steps, and are not compared. "
                "--per run compares whole runs."
            )
    for part in parts:
        if part.serials is not None and part.steps < len(part.recording.steps_after_warm_up):
            yield (
                "The program ended before the engine had run its last steps, which are left out. "
                "End it with mx.nd.waitall()."
            )
        if part.recording.has_launch_times:
            yield notes.LAUNCH_TIMES
        if part.recording.has_bulks and trace.is_builtin:
            yield "Operators in bulked segments are not compared: MXNet's profiler omits them."
        yield from part.process.info.missing


def _warm_up(part: _Part) -> frozenset[float]:
    return frozenset([min(part.serials or [0]) - 1])


def _operator_count(recording: Recording, serials: frozenset[float] | None) -> float:
    return sum(recording.operator_counts.by_step(serials).values())
