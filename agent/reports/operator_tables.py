"""Tables of what the engine ran."""

from __future__ import annotations

from typing import Iterator

from .. import units
from ..analysis.results import OperatorRow, Summary
from ..analysis.window import STARTUP
from . import layer_names
from .table import (
    BLANK,
    UNKNOWN,
    Row,
    Section,
    count,
    first_details,
    rate,
    share,
    text,
    time_ms,
    total_ms,
)

_NOTABLE_SHARE = 0.3


def _is_untimed(row: OperatorRow) -> bool:
    return row.launch_only and not row.total_ms


def _name(row: OperatorRow) -> str:
    if row.launch_only:
        return f"{row.name} ({'partly ' * bool(row.total_ms)}launch only)"
    return f"{row.name} (async)" if row.is_async else row.name


def operators(summary: Summary) -> Iterator[Section]:
    warmup = ", warm-up included" if summary.steps.warmup else ""
    scope = "this window" if summary.run.window else "the whole run"
    which = "Operators outside bulks" if summary.run.engine == "builtin" else "Operators"
    lead = f"{which} ran for {units.duration(summary.operator_ms)} in {scope}{warmup}."
    if summary.work_coverage or any(row.dtypes for row in summary.operators):
        lead += f" FLOPs and bytes are known for {summary.work_coverage:.0%} of that time."
    rows = [
        Row(
            [
                text(_name(row)),
                count(row.count),
                UNKNOWN if _is_untimed(row) else total_ms(row.total_ms),
                UNKNOWN if _is_untimed(row) else share(row.share),
                time_ms(row.median_ms),
                time_ms(row.p95_ms),
                rate(row.gflop_per_s),
                rate(row.gb_per_s),
            ],
            first_details(
                [
                    text(shape.shapes),
                    count(shape.count),
                    UNKNOWN if _is_untimed(row) else total_ms(shape.total_ms),
                    BLANK,
                    time_ms(shape.median_ms),
                    time_ms(shape.p95_ms),
                    rate(shape.gflop_per_s),
                    rate(shape.gb_per_s),
                ]
                for shape in row.by_shape
            ),
        )
        for row in summary.operators
    ]
    yield Section(
        "operators",
        "Operators",
        lead,
        ["Operator", "Count", "Total ms", "Share", "Median ms", "p95 ms", "GFLOP/s", "GB/s"],
        "Total ms",
        rows,
    )


def layers(summary: Summary) -> Iterator[Section]:
    names = layer_names.for_display([row.name for row in summary.layers])
    lead = f"{summary.layer_coverage:.0%} of the operator time belongs to a layer."
    if summary.largest_outside_layers and summary.layer_coverage < 0.95:
        lead += f" The largest operator outside them is {summary.largest_outside_layers}."
    startup = sum(p.breakdown.engine_busy_ms for p in summary.phases if p.kind == STARTUP)
    if summary.steps.measured and startup > _NOTABLE_SHARE * summary.operator_ms:
        lead += " First calls at start-up weigh on these times; --steps 1: leaves them out."
    if any(name != shown for name, shown in names.items()):
        lead += " Names leave out repeated prefixes."
    rows = [
        Row(
            [
                text(names[row.name]),
                text(row.type if row.type != row.name else None),
                total_ms(row.forward_ms),
                total_ms(row.backward_ms),
                share(row.share),
                rate(row.gflop_per_s),
                text(row.operator),
                count(row.count),
                text(row.shapes),
            ]
        )
        for row in summary.layers
    ]
    yield Section(
        "layers",
        "Layers",
        lead,
        [
            "Layer",
            "Type",
            "Forward ms",
            "Backward ms",
            "Share",
            "GFLOP/s",
            "Main operator",
            "Runs",
            "Input shapes",
        ],
        "Share",
        rows,
    )


def custom_ops(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                text(row.name),
                count(row.count),
                *map(total_ms, (row.python_ms, row.blocked_ms, row.operator_ms)),
            ],
            first_details(
                [
                    text(f"{inner.name} ({inner.src})" if inner.src else inner.name),
                    count(inner.count),
                    BLANK,
                    BLANK,
                    total_ms(inner.total_ms),
                ]
                for inner in row.sub_operators
            ),
        )
        for row in summary.custom_ops
    ]
    yield Section(
        "custom-ops",
        "Custom operators",
        "Python leaves out waiting. The operators that a body queues may run while it waits.",
        ["CustomOp", "Count", "Python ms", "Waiting ms", "Operators ms"],
        "Python ms",
        rows,
    )


def onednn(summary: Summary) -> Iterator[Section]:
    rows = [
        Row(
            [
                text(row.name),
                count(row.exec_count),
                total_ms(row.exec_ms),
                count(row.create_count),
                total_ms(row.create_ms),
            ],
            first_details(
                [
                    text(f"{problem.implementation} {problem.problem}"),
                    count(problem.count),
                    total_ms(problem.total_ms),
                    BLANK,
                    BLANK,
                ]
                for problem in row.problems
            ),
        )
        for row in summary.onednn
    ]
    yield Section(
        "onednn",
        "oneDNN primitives",
        "This time is part of the operators' time." if summary.operators else "",
        ["Primitive", "Executed", "Exec ms", "Created", "Create ms"],
        "Exec ms",
        rows,
    )
