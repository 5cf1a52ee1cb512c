"""Tables of wall time: the main loop's parts, the phases and the models."""

from __future__ import annotations

from typing import Iterator

from ..analysis.breakdown import SATURATED
from ..analysis.results import Breakdown, PhaseRow, Summary
from . import wording
from .table import BLANK, Cell, Row, Section, count, first_details, share, text, time_ms, total_ms

# Smaller parts of start-up share a row.
_LEAST_STARTUP_SHARE = 0.01


def breakdown(summary: Summary) -> Iterator[Section]:
    time, steps = summary.breakdown, summary.steps
    if time.wall_ms <= 0 or summary.run.source == "builtin":
        return
    has_warmup = bool(steps.measured and steps.warmup)
    own, warmup = _by_name(time), _by_name(steps.warmup or Breakdown())
    rows = [
        Row(
            [
                text(name),
                total_ms(ms / (steps.measured or 1)),
                share(time.share(ms)),
                total_ms(warmup[name]) if has_warmup else BLANK,
            ]
        )
        for name, ms in own.items()
        if ms or (has_warmup and warmup[name]) or name not in wording.PART_NAMES.values()
    ]
    mean = f"Mean ms a {wording.iteration_noun(steps)}" if steps.measured else "ms"
    lead = wording.describe_breakdown(summary)
    uses = summary.devices.values()
    if any(use.busy_share is None for use in uses):
        rows.pop()  # the engine's time
    elif uses:
        lead += (
            " While Python waits for a GPU, or will have to, the time goes by what the GPU does."
        )
    elif time.share(time.engine_busy_ms) >= SATURATED:
        lead += " Python that runs while the engine is this busy counts as compute."
    columns = ["Part", mean, "Share", "Warm-up ms"]
    yield Section("steps", "Where the time goes", lead, columns, "Share", rows)


def _by_name(time: Breakdown) -> dict[str, float]:
    parts = {wording.PART_NAMES[part]: ms for part, ms in time.parts().items()}
    return {**parts, "Wall time": time.wall_ms, "Engine busy, meanwhile": time.engine_busy_ms}


def phases(summary: Summary) -> Iterator[Section]:
    whole_ms = sum(phase.wall_ms for phase in summary.phases) or 1.0
    main = wording.main_phase(summary) if len(summary.phases) > 1 else None
    rows = []
    for phase in summary.phases:
        times = map(time_ms, (phase.median_ms, phase.p95_ms, phase.p99_ms))
        cells = [
            text(f"{phase.kind} (main)" if phase is main and phase.steps else phase.kind),
            text(phase.src),
            total_ms(phase.wall_ms),
            share(phase.wall_ms / whole_ms),
            *([count(phase.iterations), *times] if phase.steps else [BLANK] * 4),
            text(phase.verdict),
        ]
        rows.append(Row(cells, _startup_parts(phase, whole_ms)))
    lead = ""
    if len(rows) > 1:
        whose = wording.in_main_process(summary)
        lead = f"Longest first{whose}. --phase KIND or --phase KIND@LINE shows one alone."
    if any(phase.steps and phase.steps.serving for phase in summary.phases):
        lead = f"{lead} The times of requests are latencies.".lstrip()
    columns = ["Phase", "Line", "Wall ms", "Share", "Iterations", "Median ms", "p95 ms", "p99 ms"]
    yield Section("phases", "Phases", lead, [*columns, "Verdict"], "Wall ms", rows)


def _startup_parts(phase: PhaseRow, whole_ms: float) -> list[list[Cell]]:
    lines = [
        [text(p.name), text(p.src), total_ms(p.total_ms), share(p.total_ms / whole_ms)]
        + [BLANK] * 5
        for p in phase.parts
    ]
    large = sum(part.total_ms >= _LEAST_STARTUP_SHARE * phase.wall_ms for part in phase.parts)
    return first_details(lines, large)


def models(summary: Summary) -> Iterator[Section]:
    several_processes = len({row.pid for row in summary.models}) > 1
    rows = [
        Row(
            [
                text(f"{row.name} (pid {row.pid})" if several_processes else row.name),
                text(row.phase),
                text(row.src),
                count(row.iterations),
                total_ms(row.total_ms),
                time_ms(row.median_ms),
                time_ms(row.p95_ms),
            ]
        )
        for row in summary.models
    ]
    columns = ["Model", "Phase", "Line", "Iterations", "Total ms", "Median ms", "p95 ms"]
    if len({(row.name, row.pid) for row in summary.models}) > 1:
        yield Section("models", "Models", "", columns, "Total ms", rows)
