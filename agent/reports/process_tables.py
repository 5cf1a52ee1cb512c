"""Tables of the processes, and of what went wrong in them."""

from __future__ import annotations

from typing import Iterator

from ..analysis.memory import HOST
from ..analysis.notes import describe_end
from ..analysis.results import ExcerptRow, Summary
from ..units import duration
from . import wording
from .table import UNKNOWN, Cell, Row, Section, count, share, size, text, time_ms, total_ms


def unfinished(summary: Summary) -> Iterator[Section]:
    yield Section(
        "unfinished",
        "Where the job stood",
        "These were still open at the last write. No total counts them.",
        ["In progress", "Kind", "Line", "Layer", "Process", "Open for ms"],
        "Open for ms",
        [
            Row([*map(text, (s.name, s.category, s.src, s.layer, str(s.pid))), time_ms(s.open_ms)])
            for s in summary.unfinished
        ],
    )
    yield Section(
        "unfinished",
        "Last calls",
        "The last call that the file holds. The calls that were open at its end are lost."
        if summary.run.torn
        else "No MXNet call was open at the last write, so the job stood in the code after this.",
        ["Call", "Line", "Process", "ms before the file ends"],
        "ms before the file ends",
        [
            Row([*map(text, (call.name, call.src, str(call.pid))), time_ms(call.before_end_ms)])
            for call in summary.last_calls
        ],
    )


def errors(summary: Summary) -> Iterator[Section]:
    rows = [
        Row([text(error.name), text(error.src), count(error.count), text(error.message)])
        for error in summary.errors
    ]
    yield Section("errors", "Errors", "", ["Raised in", "Line", "Count", "Message"], "Count", rows)


def excerpts(summary: Summary) -> Iterator[Section]:
    several_processes = len({row.pid for row in summary.excerpts}) > 1
    rows = [
        Row(
            [
                text(_describe_excerpt(row, summary)),
                text(str(row.pid) if several_processes else ""),
                Cell(f"{row.start_ms / 1000:,.3f}", row.start_ms),
                time_ms(row.end_ms - row.start_ms),
                text(row.flags),
            ]
        )
        for row in summary.excerpts
    ]
    lead = "Past the size limit, the file has every event of these times."
    columns = ["Why", "Process", "From s", "Kept ms", "Show with"]
    yield Section("excerpts", "Kept in detail", lead, columns, "From s", rows)


def _describe_excerpt(row: ExcerptRow, summary: Summary) -> str:
    length = f", {duration(row.length_ms)}" if row.length_ms else ""
    step = "" if row.step is None else f" {row.step:,}"
    return {
        "last": "The last moments",
        "error": "Before an error",
        "stall": f"A stall{length}",
        "slow": f"Slow {wording.iteration_noun(summary.steps)}{step}{length}",
    }.get(row.why, row.why)


def resources(summary: Summary) -> Iterator[Section]:
    memory, cores = summary.process_memory, summary.core_use
    pool = summary.memory[HOST].peak_reserved_bytes if HOST in summary.memory else None
    sizes = {
        "Peak resident memory": memory.peak_rss_bytes,
        "Peak of MXNet's pool": pool or None,
        "Growth of resident memory": memory.growth_bytes,
        "Part of that outside arrays": memory.outside_arrays_bytes,
    }
    rows = [Row([text(name), size(value)]) for name, value in sizes.items() if value is not None]
    if cores:
        figures = {
            "Usable cores": cores.usable,
            "Cores used": cores.used,
            "Threads waiting for a core": cores.waiting,
            "Busy threads": cores.busy_threads,
            "All threads": cores.threads,
        }
        rows += [Row([text(name), Cell(f"{value:g}", value)]) for name, value in figures.items()]
        if summary.run.cpu_quota:
            rows.append(Row([text("Periods throttled by the quota"), share(cores.throttled_share)]))
    scope = "the main loop" if summary.steps.measured else "the main phase"
    lead = f"Growth and means are over {scope}{wording.in_main_process(summary)}."
    yield Section("resources", "Memory and cores", lead, ["Resource", "Amount"], "Amount", rows)


def processes(summary: Summary) -> Iterator[Section]:
    if len(summary.processes) < 2:
        return
    several_hosts = len({row.host for row in summary.processes if row.host}) > 1
    rows = [
        Row(
            [
                text(f"{row.label} on {row.host}" if several_hosts and row.host else row.label),
                count(row.operators),
                total_ms(row.operator_ms),
                count(row.steps),
                time_ms(row.median_step_ms),
                UNKNOWN if row.peak_bytes is None else size(row.peak_bytes)._replace(of_sum=None),
                text("straggler" if row.straggler else row.verdict if row.steps else ""),
                text(describe_end(row)),
            ]
        )
        for row in summary.processes
    ]
    columns = [
        "Process",
        "Operators",
        "Operator ms",
        "Steps",
        "Step ms",
        "Peak",
        "Verdict",
        "Ended",
    ]
    yield Section("processes", "Processes", "", columns, "Operator ms", rows)
