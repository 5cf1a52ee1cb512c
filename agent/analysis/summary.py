"""One pass over a trace, which feeds every analysis and gathers their results."""

from __future__ import annotations

import collections
import shlex
from typing import Iterator

from ..trace import Batch, Span, SpanSum, Trace, TraceError
from ..trace.formats import onednn
from ..trace.reader import not_a_trace
from . import findings, notes
from .custom_ops import BODY, CustomOps
from .memory import memory_of_process
from .onednn import Primitives
from .operators import Operators, is_communication
from .processes import ProcessAnalysis, judge, main_process, mark_stragglers
from .results import ErrorRow, Finding, LineRow, OpenSpan, RunInfo, SpanRow, Summary, WaitRow, ms
from .tally import OTHERS, Table, Tally, largest_first
from .timeline import Timing
from .waits import Waits

_DETAILED_PROCESSES = 32
_EXPLAINED_STRAGGLERS = 3
_MAX_ERRORS = 100
_OTHER_CALLS = frozenset(("blocking", "data", "kvstore"))


def summarize(trace: Trace, pid: int | None = None, rank: int | None = None) -> Summary:
    """Reads `trace`, which may also be a saved oneDNN verbose log.

    With `pid` or `rank`, other processes are left out.
    """
    head = trace.head()
    if head.strip() and not onednn.looks_like_json(head):
        return _summarize_log(trace, head)
    analysis = _Analysis(trace)
    for batch in trace.batches() if pid is None and rank is None else _only(trace, pid, rank):
        analysis.add(batch)
    for total in trace.totals:
        analysis.add_total(total)
    return analysis.summary()


def _only(trace: Trace, pid: int | None, rank: int | None) -> Iterator[Batch]:
    """The chosen processes' batches. Afterwards, `trace` describes those processes alone."""

    def is_chosen(candidate: int) -> bool:
        process = trace.processes.get(candidate)
        return process is not None and (
            candidate == pid if rank is None else process.info.rank == rank
        )

    for spans, counters in trace.batches():
        yield Batch(
            [s for s in spans if is_chosen(s.pid)], [c for c in counters if is_chosen(c.pid)]
        )
    chosen = {key: process for key, process in trace.processes.items() if is_chosen(key)}
    if not chosen:
        ranks = {process.info.rank for process in trace.processes.values()}
        what, wanted, known = (
            ("pid", pid, sorted(trace.processes))
            if rank is None
            else ("rank", rank, sorted(known for known in ranks if known is not None))
        )
        choice = f"choose from {', '.join(map(str, known[:20]))}" if known else f"omit --{what}"
        raise TraceError(trace.path, f"no process has the {what} {wanted}; {choice}")
    trace.processes = chosen
    trace.totals = [total for total in trace.totals if total.pid in chosen]
    trace.unfinished = [span for span in trace.unfinished if span.pid in chosen]


def _summarize_log(trace: Trace, head: bytes) -> Summary:
    primitives, count = Primitives(), 0
    if b"\0" not in head[:1024]:
        for spans in onednn.primitive_spans(trace.chunks()):
            primitives.add(spans)
            count += len(spans)
    if not count:
        raise not_a_trace(trace.path, head, "with JSON, and it has no oneDNN verbose lines")
    rows = primitives.rows()
    return Summary(
        run=RunInfo(trace.path, "onednn-log", events=count),
        verdict_reason="A oneDNN log shows only the primitives.",
        findings=findings.ranked(list(findings.of_reorders(rows, {}, 0.0))),
        onednn=rows,
    )


class _Analysis:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._operators = Operators()
        self._waits = Waits()
        self._custom_ops = CustomOps()
        self._primitives = Primitives()
        self._processes: dict[int, ProcessAnalysis] = {}
        self._detailed_count = 0
        self._recent: dict[int, None] = {}
        self._dispatch_lines: Table[str | None, Tally] = Table(Tally, OTHERS)
        self._data_lines: Table[str | None, Tally] = Table(Tally, OTHERS)
        self._other_spans: Table[tuple[str, str], Tally] = Table(Tally, (OTHERS, OTHERS))
        self._errors: Table[tuple[str, str | None, str], Tally] = Table(
            Tally, (OTHERS, None, ""), _MAX_ERRORS
        )
        self._bulks = Tally()
        self._has_launch_times = False

    def _process(self, pid: int) -> ProcessAnalysis:
        if pid not in self._processes:
            detailed = (
                self._detailed_count < _DETAILED_PROCESSES
                and self._trace.processes[pid].info.role != "DataLoader worker"
            )
            self._detailed_count += detailed
            self._processes[pid] = ProcessAnalysis(pid, detailed)
        return self._processes[pid]

    def add(self, batch: Batch) -> None:
        by_process: dict[int, list[Span]] = collections.defaultdict(list)
        if len(self._trace.processes) == 1 and batch.spans:
            by_process[batch.spans[0].pid] = batch.spans
        else:
            for span in batch.spans:
                by_process[span.pid].append(span)
        for pid, spans in by_process.items():
            self._add_spans(self._process(pid), spans)
            self._release_idle_processes(pid)
        for counter in batch.counters:
            self._process(counter.pid).add_counter(counter)

    def _release_idle_processes(self, active_pid: int) -> None:
        """A process that has ended must not keep its last calls in memory."""
        self._recent.pop(active_pid, None)
        self._recent[active_pid] = None
        if len(self._recent) > 8:
            idle_pid = next(iter(self._recent))
            del self._recent[idle_pid]
            self._processes[idle_pid].timeline.release_calls()

    def _add_spans(self, process: ProcessAnalysis, spans: list[Span]) -> None:
        # This loop sees every span, so the two common categories skip the look-ups.
        operators: list[Span] = []
        dispatches: list[Span] = []
        groups = collections.defaultdict(list, operator=operators, dispatch=dispatches)
        calls = []
        for span in spans:
            args = span.args
            if args.error is not None:
                self._errors[span.name, args.src, args.error].count += 1
            # A user's domain may have the name of one of our categories.
            if args.user:
                self._other_spans[span.cat, span.name].add(1, span.dur)
                continue
            category = span.cat
            if category == "operator":
                operators.append(span)
            elif category == "dispatch":
                dispatches.append(span)
                calls.append(span)
            else:
                groups[category].append(span)
                if category in _OTHER_CALLS:
                    calls.append(span)
        process.timeline.add_calls(calls)
        for category, group in groups.items():
            self._add_group(process, category, group)
        process.timeline.end_batch()

    def _add_group(self, process: ProcessAnalysis, category: str, spans: list[Span]) -> None:
        if category == "operator":
            self._operators.add(spans)
            process.timeline.add_operators(spans)
            work = [s.dur for s in spans if not (s.args.is_async and is_communication(s.name))]
            process.operators.add(len(spans), sum(work))
            self._has_launch_times |= bool([s for s in spans if s.args.launch_only])
        elif category == "dispatch":
            lines = self._dispatch_lines
            for span in spans:
                lines[span.args.src].us += span.dur
        elif category == "blocking":
            self._waits.add(spans)
            for span in spans:
                if span.args.custom is not None:
                    self._add_custom_wait(process, span.args.custom, span.dur)
        elif category == "step":
            for span in spans:
                process.timeline.add_step(span)
        elif category == "Custom Operator":
            for span in spans:
                self._add_custom(process, span.name, span.args.src, span.args.is_async, 1, span.dur)
            process.timeline.add_custom_bodies([s for s in spans if s.name.endswith(BODY)])
            process.timeline.add_operators([s for s in spans if not s.name.endswith(BODY)])
        elif category == "mkldnn":
            self._primitives.add(spans)
        elif category == "bulk":
            if self._has_opaque_bulks(spans[0].pid):
                process.timeline.add_operators(spans)
                for span in spans:
                    self._add_bulk(span.name, 1, span.dur)
        elif category != "layer":
            for span in spans:
                self._add_other(category, span.name, span.args.src, 1, span.dur)

    def _has_opaque_bulks(self, pid: int) -> bool:
        """MXNet's own profiler times a bulk as a whole, and not the operators in it."""
        trace = self._trace
        return trace.is_builtin or trace.processes[pid].info.engine == "builtin"

    def _add_bulk(self, name: str, count: int, us: float) -> None:
        self._bulks.add(count, us)
        self._other_spans["bulk", name].add(count, us)

    def _add_custom(
        self,
        process: ProcessAnalysis,
        name: str,
        src: str | None,
        is_async: bool,
        count: int,
        us: float,
    ) -> None:
        for custom_ops in (self._custom_ops, process.custom_ops):
            custom_ops.add(name, src, is_async, count, us)
        if src is not None and not name.endswith(BODY):
            self._operators.lines[src].add(count, us)

    def _add_custom_wait(self, process: ProcessAnalysis, owner: str, us: float) -> None:
        for custom_ops in (self._custom_ops, process.custom_ops):
            custom_ops.add_wait(owner, us)

    def _add_other(self, category: str, name: str, src: str | None, count: int, us: float) -> None:
        self._other_spans[category, name].add(count, us)
        if category == "data":
            self._data_lines[src].us += us

    def add_total(self, total: SpanSum) -> None:
        process, count, us = self._process(total.pid), total.count, total.total_us
        if total.cat == "operator":
            self._operators.add_total(total)
            is_traffic = total.is_async and is_communication(total.name)
            process.operators.add(count, 0.0 if is_traffic else us)
        elif total.cat == "dispatch":
            self._dispatch_lines[total.src].us += us
        elif total.cat == "blocking":
            self._waits.add_total(total)
            if total.custom is not None:
                self._add_custom_wait(process, total.custom, us)
        elif total.cat == "step":
            process.timeline.steps_off_timeline += count
        elif total.cat == "Custom Operator":
            self._add_custom(process, total.name, total.src, total.is_async, count, us)
        elif total.cat == "mkldnn":
            self._primitives.add_total(total)
        elif total.cat == "bulk":
            if self._has_opaque_bulks(total.pid):
                self._add_bulk(total.name, count, us)
        elif total.cat != "layer":
            self._add_other(total.cat, total.name, total.src, count, us)

    def summary(self) -> Summary:
        trace, operators = self._trace, self._operators
        operators.flush()
        waits = self._waits.rows()
        command = trace.header.command
        summary = Summary(
            run=RunInfo(
                trace.path,
                source=trace.header.format or "mxprof",
                events=trace.event_count,
                command=command if isinstance(command, str) else shlex.join(command),
                host=trace.header.host,
                torn=trace.torn,
                truncated=any(process.truncated for process in trace.processes.values()),
            ),
            verdict_reason="The trace has no completed work to judge.",
            operator_ms=ms(operators.work_us),
            layer_coverage=operators.share(operators.layered_us),
            largest_outside_layers=next(
                (name for name, _ in largest_first(operators.outside_layers)), None
            ),
            operators=operators.operator_rows(),
            layers=operators.layer_rows(),
            lines=self._line_rows(waits),
            waits=waits,
            custom_ops=self._custom_ops.rows(),
            onednn=self._primitives.rows(),
            other_spans=[
                SpanRow(category, name, tally.count, ms(tally.us))
                for (category, name), tally in largest_first(self._other_spans)
            ],
            unfinished=[
                OpenSpan(
                    span.pid, span.cat, span.name, span.args.src, span.args.layer, ms(span.dur)
                )
                for span in sorted(trace.unfinished, key=lambda span: (span.pid, span.ts))
            ],
            errors=[ErrorRow(*key, tally.count) for key, tally in self._errors.items()],
            dropped_events=trace.dropped_events,
            lost_names=sum(p.lost_names for p in trace.processes.values()),
            skipped_operators=sum(p.skipped_operators for p in trace.processes.values()),
        )
        if trace.processes:
            self._add_processes(summary)
        lines = self._primitives.reorder_lines
        summary.findings += findings.of_reorders(summary.onednn, lines, summary.operator_ms)
        summary.findings = findings.ranked(summary.findings)
        summary.notes[:0] = [*notes.about_the_trace(trace, summary), *self._notes_on_operators()]
        return summary

    def _add_processes(self, summary: Summary) -> None:
        timings = {}
        for pid, process in self._trace.processes.items():
            analysis = self._process(pid)
            timing = timings[pid] = analysis.timeline.timing()
            memory = memory_of_process(process, analysis.curves)
            summary.processes.append(analysis.row(process, timing, memory))
            for device, use in memory.items():
                if use.peak_bytes > getattr(summary.memory.get(device), "peak_bytes", -1):
                    summary.memory[device] = use
                if device in analysis.curves:
                    curve = analysis.curves[device]
                    summary.findings += findings.of_memory(timing, device, curve, use)
        del summary.findings[1:]  # Ranks run the same code, and leak alike.
        summary.memory = dict(sorted(summary.memory.items(), key=lambda item: -item[1].peak_bytes))
        summary.processes.sort(key=lambda row: -row.operator_ms)
        summary.main_pid = main_process(summary.processes, timings).pid
        timing, info = timings[summary.main_pid], self._trace.processes[summary.main_pid].info
        summary.steps, summary.breakdown = timing.steps, timing.breakdown
        summary.verdict, summary.verdict_reason = judge(timing)
        summary.notes += notes.about_the_steps(timing)
        summary.notes += mark_stragglers(summary.processes, timings)
        summary.findings += self._findings_on_time(summary, timings)
        run = summary.run
        run.engine, run.cores = info.engine, info.cores
        run.versions, run.settings = info.versions, info.settings

    def _findings_on_time(self, summary: Summary, timings: dict[int, Timing]) -> Iterator[Finding]:
        """Those of the main process, and of the stragglers that it waits for."""
        stragglers = [row for row in summary.processes if row.straggler][:_EXPLAINED_STRAGGLERS]
        prefixes = {row.pid: f"On rank {row.rank}: " for row in stragglers}
        for pid in (pid for pid in timings if pid == summary.main_pid or pid in prefixes):
            process = self._process(pid)
            for finding in (
                *findings.of_timing(timings[pid], summary.waits),
                *findings.of_custom_ops(process.custom_ops.rows(), process.timeline.extent_ms()),
            ):
                finding.message = prefixes.get(pid, "") + finding.message
                yield finding

    def _notes_on_operators(self) -> Iterator[str]:
        if self._bulks.count:
            yield notes.about_bulks(self._bulks.count, ms(self._bulks.us))
        if self._has_launch_times:
            yield notes.LAUNCH_TIMES

    def _line_rows(self, waits: list[WaitRow]) -> list[LineRow]:
        blocked_ms = {row.src: row.total_ms for row in waits}
        operators, dispatches, fetches = (
            self._operators.lines,
            self._dispatch_lines,
            self._data_lines,
        )
        rows = []
        for src in dict.fromkeys([*operators, *blocked_ms, *dispatches, *fetches]):
            if src is None:
                continue
            line, queued = self._trace.lines.get(src), operators.get(src, Tally())
            rows.append(
                LineRow(
                    src,
                    function=line.function if line else "",
                    operators=queued.count,
                    operator_ms=ms(queued.us),
                    dispatch_ms=ms(dispatches.get(src, Tally()).us),
                    blocked_ms=blocked_ms.get(src, 0.0),
                    data_ms=ms(fetches.get(src, Tally()).us),
                )
            )
        return sorted(rows, key=lambda row: (-row.operator_ms, -row.blocked_ms - row.data_ms))
