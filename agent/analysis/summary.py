"""Gathers what each analysis finds in the model of a run."""

from __future__ import annotations

import collections
import shlex

from .. import findings
from ..trace import SpanSum, Trace, kinds
from ..trace.formats import onednn
from ..trace.kinds import Kind
from ..trace.reader import not_a_trace
from ..work.machine import measured_machine
from . import notes
from .breakdown import NOTHING_TO_JUDGE
from .cores import core_use, with_core_counters
from .excerpt_rows import excerpt_rows, order
from .layers import LayerView
from .memory import curves_of, memory_of_process
from .onednn import Primitives
from .out_of_memory import out_of_memory_rows
from .periods import Periods
from .process_memory import process_memory
from .processes import ProcessAnalysis, last_call, mark_stragglers
from .results import OpenSpan, RunInfo, Summary, ms
from .run import ProcessRun, Run
from .run_phases import RunPhases, find_phases
from .scan import only_process, scan
from .tables import Tables
from .tally import largest_first
from .viewing import about_the_size
from .window import Selection, Window

_EXPLAINED_STRAGGLERS = 3


def summarize(
    trace: Trace,
    pid: int | None = None,
    rank: int | None = None,
    window: Window = Window(),  # noqa: B008 (it is immutable)
    layers: LayerView = LayerView(),  # noqa: B008
) -> Summary:
    """Reads `trace`, which may also be a saved oneDNN verbose log.

    With `pid` or `rank`, other processes are left out.
    """
    if is_log(trace):
        return _summarize_log(trace)
    return summary_of_run(find_phases(only_process(scan(trace), pid, rank)), window, layers)


def is_log(trace: Trace) -> bool:
    return bool(trace.head().strip()) and not onednn.looks_like_json(trace.head())


def _summarize_log(trace: Trace) -> Summary:
    primitives, count, head = Primitives(), 0, trace.head()
    if b"\0" not in head[:1024]:
        for spans in onednn.primitive_spans(trace.chunks()):
            for span in spans:
                primitives.add(span.name, span.args, 1, span.dur)
            count += len(spans)
    if not count:
        raise not_a_trace(trace.path, head, "with JSON, and it has no oneDNN verbose lines")
    rows = primitives.rows()
    return Summary(
        run=RunInfo(trace.path, "onednn-log", events=count),
        verdict_reason="A oneDNN log shows only the primitives.",
        findings=findings.ranked(findings.of_reorders(rows, {}, 0.0)),
        onednn=rows,
    )


def summary_of_run(phases: RunPhases, window: Window, layers: LayerView) -> Summary:
    run, trace = phases.run, phases.run.trace
    chosen, tables = phases.choose(window), Tables()
    for selection in chosen.in_detail:
        tables.add(selection)
    step_sums: dict[int, list[SpanSum]] = collections.defaultdict(list)
    for spans in trace.totals if window.is_whole else ():  # they have no time
        tables.add_sum(run.processes[spans.pid], spans, trace.signatures)
        if kinds.classify(spans.like()) is Kind.STEP:
            step_sums[spans.pid].append(spans)
    analyses = {
        pid: ProcessAnalysis(own, window, step_sums[pid], chosen.late.get(pid))
        for pid, own in phases.by_pid.items()
    }
    for analysis in analyses.values():
        for draw, us in analysis.draws():
            tables.add_draw(analysis.process, draw, us)
    summary = _from_tables(trace, tables, layers)
    summary.run.window = window.describe() or None
    if analyses:
        counted = {pid: chosen.with_counters(pid) for pid in analyses}
        _add_processes(summary, analyses, counted, tables, run)
        main = max(analyses.values(), key=ProcessAnalysis.importance)
        _add_main_process(summary, main, counted[main.process.pid], run.start)
        _add_excerpts(summary, analyses, run.start)
        summary.notes += notes.about_the_limit(summary, main)
        summary.notes += notes.about_the_phases(summary)
        summary.notes += about_the_size(run, main.process, main.main)
        summary.notes += mark_stragglers(summary.processes, analyses)
        for analysis in sorted(analyses.values(), key=ProcessAnalysis.importance):
            summary.devices.update(analysis.devices())
        summary.devices = dict(sorted(summary.devices.items()))
        _add_findings(summary, analyses, run, _with_processes(run, counted))
        summary.findings += map(findings.of_failure, summary.out_of_memory)
        summary.findings += findings.of_run(run, counted)
    reorder_lines = tables.primitives.reorder_lines
    for finding in findings.of_reorders(summary.onednn, reorder_lines, summary.operator_ms):
        findings.add_stack(finding, chosen.in_detail)
        summary.findings.append(finding)
    summary.findings = findings.ranked(summary.findings, summary.breakdown.wall_ms)
    summary.advice = findings.advice(summary)
    summary.notes[:0] = [
        *notes.about_the_trace(trace, summary),
        *notes.about_operators(tables),
        *notes.about_functions(tables.functions),
    ]
    return summary


def _from_tables(trace: Trace, tables: Tables, layers: LayerView) -> Summary:
    operators, command = tables.operators, trace.header.command
    waits = tables.waits.rows(tables.has_launch_times)
    return Summary(
        run=RunInfo(
            trace.path,
            source=trace.header.format or "mxprof",
            events=trace.event_count,
            command=command if isinstance(command, str) else shlex.join(command),
            host=trace.header.host,
            torn=trace.torn,
            truncated=any(process.truncated for process in trace.processes.values()),
            shared_rows=any(process.shared_rows for process in trace.processes.values()),
        ),
        verdict_reason=NOTHING_TO_JUDGE,
        operator_ms=ms(operators.work_us),
        work_coverage=operators.share(operators.covered_us),
        layer_coverage=operators.share(tables.layers.layered_us),
        largest_outside_layers=next((n for n, _ in largest_first(tables.layers.outside)), None),
        operators=operators.rows(),
        layers=tables.layers.rows(layers, operators.share),
        lines=tables.line_rows(waits, trace.lines),
        functions=tables.functions.rows(),
        samples=tables.functions.samples,
        waits=waits,
        copies=tables.copies.rows(),
        custom_ops=tables.custom_ops.rows(),
        onednn=tables.primitives.rows(),
        other_spans=tables.span_rows(),
        unfinished=[
            OpenSpan(span.pid, span.cat, span.name, span.args.src, span.args.layer, ms(span.dur))
            for span in sorted(trace.unfinished, key=lambda span: (span.pid, span.ts))
        ],
        errors=tables.error_rows(),
        dropped_events=trace.dropped_events,
        lost_names=sum(p.lost_names for p in trace.processes.values()),
        skipped_operators=sum(p.skipped_operators for p in trace.processes.values()),
    )


def _add_processes(
    summary: Summary,
    analyses: dict[int, ProcessAnalysis],
    selections: dict[int, Selection],
    tables: Tables,
    run: Run,
) -> None:
    in_a_call = {span.pid for span in summary.unfinished}
    children: dict[int | None, dict[int, ProcessRun]] = collections.defaultdict(dict)
    for pid, own in run.processes.items():
        parent = own.process.info.parent_pid
        children[parent if parent in run.processes else None][pid] = own
    for pid, analysis in analyses.items():
        process = analysis.process
        memory = memory_of_process(selections[pid], curves_of(selections[pid]), run.start)
        rss = selections[pid].process.counters[kinds.RSS]
        row = analysis.row(tables.work_by_pid[pid], memory, rss)
        summary.processes.append(row)
        for device, use in memory.items():
            if use.peak_bytes > getattr(summary.memory.get(device), "peak_bytes", -1):
                summary.memory[device] = use
        summary.out_of_memory += out_of_memory_rows(selections[pid], run.start)
        if not process.is_helper and not summary.findings:  # ranks leak alike
            # Those without a parent, such as servers, are looked at once, and not for each rank.
            family = run._replace(processes={**children[pid], **children.pop(None, {})})
            counted = _with_processes(run, {n: selections[n] for n in (pid, *family.processes)})
            summary.findings += findings.of_memory(analysis, family, counted, memory)
        if not process.is_helper:
            summary.models += analysis.model_rows() if row.rank in (None, 0) else ()
        if notes.was_stopped(row, summary) and pid not in in_a_call:
            summary.last_calls += filter(None, [last_call(process, run.excerpts_of(pid))])
    summary.memory = dict(sorted(summary.memory.items(), key=lambda item: -item[1].peak_bytes))
    summary.processes.sort(key=lambda row: -row.operator_ms)
    summary.models.sort(key=lambda row: -row.total_ms)


def _with_processes(run: Run, selections: dict[int, Selection]) -> Run:
    return run._replace(processes={pid: own.process for pid, own in selections.items()})


def _add_main_process(
    summary: Summary, main: ProcessAnalysis, counted: Selection, run_start: float
) -> None:
    summary.main_pid, info, run = main.process.pid, main.process.process.info, summary.run
    summary.steps, summary.breakdown = main.steps, main.time
    summary.verdict, summary.verdict_reason = main.verdict
    summary.phases = [main.phase_row(phase, run_start) for phase in main.reported]
    phase = main.reported_main
    summary.main_phase = main.reported.index(phase) if phase else None
    if main.late is not None or main.process.process.truncated_ts is not None:
        run.timeline_ms = ms(main.process.end - run_start)
    run.engine, run.cores = info.engine, info.cores
    run.versions, run.settings = info.versions, info.settings
    run.processor, run.cpu_quota = info.processor, info.cpu_quota
    periods = phase.periods if phase else Periods()
    known = with_core_counters(counted.process, periods)
    if 2 * known.total() >= periods.total():
        summary.core_use = core_use(counted.process, known)
    summary.process_memory = process_memory(counted, periods, run_start)
    summary.machine = measured_machine(info.processor)


def _add_excerpts(summary: Summary, analyses: dict[int, ProcessAnalysis], run_start: float) -> None:
    for pid, analysis in analyses.items():
        if analysis.late is not None:
            is_main = pid == summary.main_pid
            summary.excerpts += excerpt_rows(analysis.late, analysis.periods, is_main, run_start)
    summary.excerpts.sort(key=lambda row: (row.pid != summary.main_pid, order(row)))


def _add_findings(
    summary: Summary, analyses: dict[int, ProcessAnalysis], run: Run, counted: Run
) -> None:
    """Those of the main process, and of the stragglers that it waits for."""
    stragglers = [row for row in summary.processes if row.straggler][:_EXPLAINED_STRAGGLERS]
    prefixes = {row.pid: f"On rank {row.rank}: " for row in stragglers}
    for pid, analysis in analyses.items():
        if pid == summary.main_pid or pid in prefixes:
            for finding in findings.of_process(analysis, run, counted):
                finding.message = prefixes.get(pid, "") + finding.message
                summary.findings.append(finding)
