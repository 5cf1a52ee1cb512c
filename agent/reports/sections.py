"""A summary's tables, laid out once for the terminal, Markdown and HTML."""

from __future__ import annotations

from typing import Callable, Iterator, NamedTuple

from .. import units
from ..analysis.breakdown import SATURATED
from ..analysis.notes import describe_end
from ..analysis.results import Breakdown, Summary, WaitRow
from . import layer_names

PART_NAMES = {
    "compute": "Compute",
    "dispatch": "Dispatch",
    "data": "Waiting for data",
    "communication": "Communication",
    "python": "Other Python",
}
UNKNOWN_LINE = "(unknown line)"

_CAUSES_SHOWN = 3
_DETAILS_SHOWN = 5


class Cell(NamedTuple):
    """`value` makes it a number, to align and sort by. `bar` is a share to draw."""

    text: str
    value: float | None = None
    bar: float | None = None


class Row(NamedTuple):
    """`details` are shown under the row, and move with it."""

    cells: list[Cell]
    details: tuple[list[Cell], ...] = ()


class Section(NamedTuple):
    key: str
    title: str
    lead: str
    columns: list[str]
    rows: list[Row]
    hidden_rows: int = 0

    def is_numeric(self, column: int) -> bool:
        return any(row.cells[column].value is not None for row in self.rows)


def _text(text: str | None) -> Cell:
    return Cell(text or "")


def _count(count: int) -> Cell:
    return Cell(f"{count:,}", count)


def _ms(ms: float | None) -> Cell:
    return Cell("-", -1) if ms is None else Cell(units.milliseconds(ms), ms)


def _size(size: int | None) -> Cell:
    return Cell("-", -1) if size is None else Cell(units.size(size), size)


def _share(share: float | None) -> Cell:
    return Cell("-", -1) if share is None else Cell(f"{share:.1%}", share, share)


_BLANK = Cell("")


def sections(summary: Summary, top: int, by_shape: bool) -> Iterator[Section]:
    """Those that have rows, each cut to `top` rows."""
    for build in BUILDERS.values():
        for section in build(summary):
            rows = section.rows if section.key == "steps" else section.rows[:top]
            if section.key == "operators" and not by_shape:
                rows = [Row(row.cells) for row in rows]
            if rows:
                yield section._replace(rows=rows, hidden_rows=len(section.rows) - len(rows))


def describe_steps(summary: Summary) -> str:
    steps = summary.steps
    whose = ""
    if len(summary.processes) > 1:
        whose = next(f" in {p.label}" for p in summary.processes if p.pid == summary.main_pid)
    noun = {"train": "training step", "inference": "inference step"}.get(steps.kind or "", "step")
    if not steps.measured:
        found = f"Only {units.plural(steps.count, noun)}" if steps.count else "No steps were"
        return f"{found} found{whose}, so this covers the first dispatch to the last operator."
    warmup = f" Warm-up took {units.duration(steps.warmup.wall_ms)}." if steps.warmup else ""
    return (
        f"{units.plural(steps.count, noun)}{whose}: median {units.duration(steps.median_ms or 0)}, "
        f"p95 {units.duration(steps.p95_ms or 0)}.{warmup}"
    )


def _steps(summary: Summary) -> Iterator[Section]:
    time, steps = summary.breakdown, summary.steps
    if time.wall_ms <= 0 or summary.run.source == "builtin":
        return

    def row(name: str, pick: Callable[[Breakdown], float]) -> Row:
        cells = [
            _text(name),
            _ms(pick(time) / (steps.measured or 1)),
            _share(time.share(pick(time))),
        ]
        return Row([*cells, _ms(pick(steps.warmup))] if steps.measured and steps.warmup else cells)

    rows = [row(name, _part(part)) for part, name in PART_NAMES.items()]
    rows.append(row("Wall time", lambda time: time.wall_ms))
    rows.append(row("Engine busy, meanwhile", lambda time: time.engine_busy_ms))
    columns = ["Part", "Mean ms a step" if steps.measured else "ms", "Share", "Warm-up ms"]
    lead = describe_steps(summary)
    if time.share(time.engine_busy_ms) >= SATURATED:
        lead += " Python that runs while the engine is this busy counts as compute."
    yield Section("steps", "Where the time goes", lead, columns[: len(rows[0].cells)], rows)


def _part(name: str) -> Callable[[Breakdown], float]:
    return lambda time: time.parts()[name]


def _unfinished(summary: Summary) -> Iterator[Section]:
    yield Section(
        "unfinished",
        "Where the job stood",
        "These were still open at the last write. No total counts them.",
        ["In progress", "Kind", "Line", "Layer", "Process", "Open for ms"],
        [
            Row([*map(_text, (s.name, s.category, s.src, s.layer, str(s.pid))), _ms(s.open_ms)])
            for s in summary.unfinished
        ],
    )


def _errors(summary: Summary) -> Iterator[Section]:
    rows = [
        Row([_text(error.name), _text(error.src), _count(error.count), _text(error.message)])
        for error in summary.errors
    ]
    yield Section("errors", "Errors", "", ["Raised in", "Line", "Count", "Message"], rows)


def _operators(summary: Summary) -> Iterator[Section]:
    warmup = ", warm-up included" if summary.steps.warmup else ""
    which = "Operators outside bulks" if summary.run.engine == "builtin" else "Operators"
    rows = [
        Row(
            [
                _text(f"{row.name} (async)" if row.is_async else row.name),
                _count(row.count),
                _ms(row.total_ms),
                _share(row.share),
                _ms(row.median_ms),
                _ms(row.p95_ms),
            ],
            tuple(
                [
                    _text(shape.shapes),
                    _count(shape.count),
                    _ms(shape.total_ms),
                    _BLANK,
                    _ms(shape.median_ms),
                    _ms(shape.p95_ms),
                ]
                for shape in row.by_shape[:_DETAILS_SHOWN]
            ),
        )
        for row in summary.operators
    ]
    yield Section(
        "operators",
        "Operators",
        f"{which} ran for {units.duration(summary.operator_ms)} in all{warmup}.",
        ["Operator", "Count", "Total ms", "Share", "Median ms", "p95 ms"],
        rows,
    )


def _layers(summary: Summary) -> Iterator[Section]:
    names = layer_names.for_display([row.name for row in summary.layers])
    lead = f"{summary.layer_coverage:.0%} of the operator time belongs to a layer."
    if summary.largest_outside_layers and summary.layer_coverage < 0.95:
        lead += f" The largest operator outside them is {summary.largest_outside_layers}."
    if any(name != shown for name, shown in names.items()):
        lead += " Names leave out repeated prefixes."
    rows = [
        Row(
            [
                _text(names[row.name]),
                _ms(row.forward_ms),
                _ms(row.backward_ms),
                _share(row.share),
                _text(row.operator),
                _count(row.count),
                _text(row.shapes),
            ]
        )
        for row in summary.layers
    ]
    yield Section(
        "layers",
        "Layers",
        lead,
        ["Layer", "Forward ms", "Backward ms", "Share", "Main operator", "Runs", "Input shapes"],
        rows,
    )


def _lines(summary: Summary) -> Iterator[Section]:
    knows_lines = summary.run.engine == "tap"
    lead = "An operator counts for the line of your own code that queued it, whenever it ran."
    if summary.custom_ops:
        lead += " The line that calls a CustomOp includes the lines of its body."
    rows = [
        Row(
            [
                _text(row.src),
                _text(row.function),
                _count(row.operators) if knows_lines else _ms(None),
                _ms(row.operator_ms if knows_lines else None),
                *map(_ms, (row.dispatch_ms, row.blocked_ms, row.data_ms)),
            ]
        )
        for row in summary.lines
    ]
    yield Section(
        "lines",
        "Source lines",
        lead,
        ["Line", "Function", "Operators", "Operator ms", "Dispatch ms", "Blocked ms", "Data ms"],
        rows,
    )


def _waits(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                _text(row.src or UNKNOWN_LINE),
                _text(_call(row)),
                _count(row.count),
                _ms(row.total_ms),
            ],
            tuple(_causes(row)),
        )
        for row in summary.waits
    ]
    yield Section(
        "waits",
        "Waits",
        "Where Python blocked, and under each line what it waited for.",
        ["Line", "Call", "Count", "Total ms"],
        rows,
    )


def _call(wait: WaitRow) -> str:
    others = ", and others" if len(wait.calls) > 1 or len(wait.via) > 1 else ""
    inside = f" in {wait.custom}" if wait.custom else ""
    return f"{wait.longest_call}{inside}{others}"


def _causes(wait: WaitRow) -> Iterator[list[Cell]]:
    """The largest, and what remains, so that the details add up to the row."""
    least = wait.total_ms / 100
    shown = [cause for cause in wait.waited_for[:_CAUSES_SHOWN] if cause.total_ms >= least]
    for cause in shown:
        word = "queued behind" if cause.why == "queued-behind" else "for"
        yield [_text(f"{word} {cause.name}"), _text(cause.src), _BLANK, _ms(cause.total_ms)]
    rest = wait.waited_for[len(shown) :]
    rest_ms = sum(cause.total_ms for cause in rest)
    if rest and rest_ms >= least:
        yield [_text(f"for {len(rest):,} more"), _BLANK, _BLANK, _ms(rest_ms)]
    unexplained_ms = wait.total_ms - sum(cause.total_ms for cause in wait.waited_for)
    unexplained_ms -= wait.off_timeline_ms
    if wait.waited_for and unexplained_ms >= 5 * least:
        yield [_text("copying, wake-up and the rest"), _BLANK, _BLANK, _ms(unexplained_ms)]
    if wait.off_timeline_ms:
        yield [_text("after the timeline stopped"), _BLANK, _BLANK, _ms(wait.off_timeline_ms)]


def _custom_ops(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                _text(row.name),
                _count(row.count),
                *map(_ms, (row.python_ms, row.blocked_ms, row.operator_ms)),
            ],
            tuple(
                [
                    _text(f"{inner.name} ({inner.src})" if inner.src else inner.name),
                    _count(inner.count),
                    _BLANK,
                    _BLANK,
                    _ms(inner.total_ms),
                ]
                for inner in row.sub_operators[:_DETAILS_SHOWN]
            ),
        )
        for row in summary.custom_ops
    ]
    yield Section(
        "custom-ops",
        "Custom operators",
        "Python leaves out waiting. The operators that a body queues may run while it waits.",
        ["CustomOp", "Count", "Python ms", "Waiting ms", "Operators ms"],
        rows,
    )


def describe_memory(summary: Summary, device: str) -> str:
    use = summary.memory[device]
    whose = f" in process {use.pid}" if len(summary.processes) > 1 else ""
    typical = "" if use.typical_bytes is None else f"; typically {units.size(use.typical_bytes)}"
    return (
        f"Peak {units.size(use.peak_bytes)}{whose}, "
        f"{units.duration(use.peak_at_ms)} into the run{typical}."
    )


def _memory(summary: Summary) -> Iterator[Section]:
    for device, use in summary.memory.items():
        if use.peak_bytes <= 0:
            continue
        owners = [(owner.src, owner.bytes, owner.layers) for owner in use.at_peak]
        names = layer_names.for_display([name for owner in use.at_peak for name in owner.layers])
        rows = [
            Row(
                [
                    _text(src or "(others, or unknown)"),
                    _size(size),
                    _share(size / use.peak_bytes),
                    _text(
                        ", ".join(names[name] for name in layers[:2]) + ", ..." * (len(layers) > 2)
                    ),
                ]
            )
            for src, size, layers in owners or [(None, use.peak_bytes, [])]
        ]
        columns = ["Allocated by", "Held at the peak", "Share", "Largest layers"]
        title, lead = f"Memory on {device}", describe_memory(summary, device)
        yield Section("memory", title, lead, columns, rows)


def _onednn(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                _text(row.name),
                _count(row.exec_count),
                _ms(row.exec_ms),
                _count(row.create_count),
                _ms(row.create_ms),
            ],
            tuple(
                [
                    _text(f"{problem.implementation} {problem.problem}"),
                    _count(problem.count),
                    _ms(problem.total_ms),
                    _BLANK,
                    _BLANK,
                ]
                for problem in row.problems[:_CAUSES_SHOWN]
            ),
        )
        for row in summary.onednn
    ]
    yield Section(
        "onednn",
        "oneDNN primitives",
        "This time is part of the operators' time." if summary.operators else "",
        ["Primitive", "Executed", "Exec ms", "Created", "Create ms"],
        rows,
    )


def _other_spans(summary: Summary) -> Iterator[Section]:
    rows = [
        Row([_text(row.name), _text(row.category), _count(row.count), _ms(row.total_ms)])
        for row in summary.other_spans
    ]
    yield Section("spans", "Other spans", "", ["Span", "Category", "Count", "Total ms"], rows)


def _processes(summary: Summary) -> Iterator[Section]:
    if len(summary.processes) < 2:
        return
    several_hosts = len({row.host for row in summary.processes}) > 1
    rows = [
        Row(
            [
                _text(f"{row.label} on {row.host}" if several_hosts else row.label),
                _count(row.operators),
                _ms(row.operator_ms),
                _count(row.steps),
                _ms(row.median_step_ms),
                _size(row.peak_bytes),
                _text("straggler" if row.straggler else row.verdict if row.steps else ""),
                _text(describe_end(row)),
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
    yield Section("processes", "Processes", "", columns, rows)


BUILDERS: dict[str, Callable[[Summary], Iterator[Section]]] = {
    "unfinished": _unfinished,
    "errors": _errors,
    "steps": _steps,
    "operators": _operators,
    "layers": _layers,
    "waits": _waits,
    "lines": _lines,
    "custom-ops": _custom_ops,
    "memory": _memory,
    "onednn": _onednn,
    "spans": _other_spans,
    "processes": _processes,
}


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
        facts.append(f"{len(summary.processes):,} processes")
    if run.engine == "builtin":
        facts.append("operator times from MXNet's built-in profiler")
    return [*filter(None, facts), units.plural(run.events, "event")]
