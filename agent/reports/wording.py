"""The sentences that the terminal, Markdown and HTML share."""

from __future__ import annotations

from typing import Iterator

from .. import units
from ..analysis.finding import NOTE, Finding
from ..analysis.memory import HOST
from ..analysis.notes import was_stopped
from ..analysis.phrases import at
from ..analysis.results import PhaseRow, Steps, Summary
from ..analysis.stacks import short_label
from ..trace.events import SHARED_ROLE, UNKNOWN_END

PART_NAMES = {
    "compute": "Compute",
    "dispatch": "Dispatch",
    "data": "Waiting for data",
    "communication": "Communication",
    "copy": "Copies",
    "python": "Other Python",
    "idle": "Idle",
}

_HEALTHY_VERDICTS = ("compute-bound", "idle")


def describe_run(summary: Summary) -> list[str]:
    """Short facts for a report's heading."""
    run = summary.run
    if run.source == "onednn-log":
        return ["oneDNN verbose log", units.plural(run.events, "primitive")]
    facts = [run.command]
    if run.versions.get("mxnet"):
        facts.append(f"MXNet {run.versions['mxnet']}")
    if run.cores:
        facts.append(units.plural(run.cores, "core"))
    if len(summary.processes) > 1:
        # One that shares a row may have one of its own too, for what the timeline has of it.
        known = (
            row for row in summary.processes if row.role == SHARED_ROLE or row.ended != UNKNOWN_END
        )
        facts.append(f"{sum(row.processes for row in known):,} processes")
    if run.engine == "builtin":
        facts.append("operator times from MXNet's built-in profiler")
    return [*filter(None, facts), units.plural(run.events, "event")]


def opening(summary: Summary) -> Iterator[tuple[str, str]]:
    """What comes before the findings, as (label, text)."""
    if summary.run.window:
        yield "Window", summary.run.window
    if summary.steps.measured:
        yield "Main loop", describe_loop(summary)
    if summary.run.source != "onednn-log":
        yield "Verdict", f"{summary.verdict}. {summary.verdict_reason}"
    if summary.advice:
        yield "Advice", summary.advice
    for note in summary.notes:
        yield "Note", note


def main_phase(summary: Summary) -> PhaseRow | None:
    return None if summary.main_phase is None else summary.phases[summary.main_phase]


def name_phase(kind: str, src: str | None) -> str:
    return kind + at(src)


def iteration_noun(steps: Steps) -> str:
    return "request" if steps.serving else "step"


def in_main_process(summary: Summary) -> str:
    """Empty where there is no other."""
    labels = (row.label for row in summary.processes if row.pid == summary.main_pid)
    return next((f" in {label}" for label in labels if len(summary.processes) > 1), "")


def _count_steps(steps: Steps) -> str:
    kinds = {"train": "training step", "inference": "inference step"}
    noun = "request" if steps.serving else kinds.get(steps.kind or "", "step")
    return units.plural(steps.count, noun)


def describe_loop(summary: Summary) -> str:
    """Of a main loop with measured steps."""
    steps, phase = summary.steps, main_phase(summary)
    place = at(phase.src if phase else None)
    at_least = "at least " * (summary.run.timeline_ms is not None)
    threads = f" on {at_least}{steps.threads:,} threads" if steps.threads > 1 else ""
    median, p95, p99 = (
        units.duration(ms or 0) for ms in (steps.median_ms, steps.p95_ms, steps.p99_ms)
    )
    return (
        f"{_count_steps(steps)}{place}{threads}{in_main_process(summary)}; "
        f"median{' latency' * steps.serving} {median}, p95 {p95}, p99 {p99}."
    )


def describe_breakdown(summary: Summary) -> str:
    """Which time the verdict and its parts cover."""
    steps, whose = summary.steps, in_main_process(summary)
    if steps.measured:
        noun = iteration_noun(steps)
        warmup = (
            f", after a warm-up of {units.duration(steps.warmup.wall_ms)}" if steps.warmup else ""
        )
        idle = " Idle time lies between requests, and is no part of their latency." * steps.serving
        return f"Over {units.plural(steps.measured, noun)}{whose}{warmup}.{idle}"
    wall = units.duration(summary.breakdown.wall_ms)
    if summary.run.window and not steps.count:
        return f"This covers {wall}{whose}, with no whole step."
    found = f"Only {_count_steps(steps)}" if steps.count else "No steps were"
    covered = "its warm-up" if summary.run.window else "the first dispatch to the last operator"
    if steps.count > 1 and summary.skipped_operators:
        unfinished = f"The engine never finished the {_count_steps(steps)}{whose}"
        return f"{unfinished}, so this covers {covered}."
    return f"{found} found{whose}, so this covers {covered}."


def describe_memory(summary: Summary, device: str) -> str:
    use = summary.memory[device]
    whose = f" in process {use.pid}" if len(summary.processes) > 1 else ""
    typical = "" if use.typical_bytes is None else f"; typically {units.size(use.typical_bytes)}"
    reserved = use.peak_reserved_bytes if device != HOST else None
    return (
        f"Peak {units.size(use.peak_bytes)}{whose}, "
        f"{units.duration(use.peak_at_ms)} into the run{typical}."
    ) + (
        f" The pool took up to {units.size(reserved)}, which nvidia-smi shows with CUDA's own."
        if reserved
        else ""
    )


def describe_stake(finding: Finding) -> str:
    ms, size = finding.at_stake_ms, finding.at_stake_bytes
    stakes = ["" if ms is None else units.duration(ms), "" if size is None else units.size(size)]
    return f"Up to {' and '.join(filter(None, stakes))} at stake." if any(stakes) else ""


def headline(finding: Finding) -> str:
    return f"Note: {finding.message}" if finding.severity == NOTE else finding.message


def finding_details(finding: Finding) -> Iterator[tuple[str, str]]:
    """As (label, text)."""
    if finding.phase:
        yield "Phase", name_phase(finding.phase, finding.phase_src)
    if finding.library_line:
        yield "Library", short_label(finding.library_line)
    yield "Evidence", finding.evidence
    yield "Remedy", finding.remedy


def has_healthy_verdict(summary: Summary) -> bool:
    return summary.verdict in _HEALTHY_VERDICTS


def describe_no_findings(summary: Summary) -> str:
    """For a job that died, this must not read as if all were well."""
    reason = why_incomplete(summary)
    return f"No findings in what was recorded, but {reason}." if reason else "No findings."


def why_incomplete(summary: Summary) -> str | None:
    if summary.run.torn:
        return "the file is cut short"
    if any(was_stopped(process, summary) for process in summary.processes):
        return "the job did not end by itself"
    if summary.errors or any(process.ended == "exception" for process in summary.processes):
        return "the job had errors"
    return None
