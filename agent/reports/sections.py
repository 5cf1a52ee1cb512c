"""A summary's tables, in the order in which they are shown."""

from __future__ import annotations

from itertools import chain
from typing import Callable, Iterator

from ..analysis.results import Summary
from . import (
    call_tables,
    function_tables,
    gpu_tables,
    memory_tables,
    operator_tables,
    phase_tables,
    process_tables,
)
from .table import Row, Section

# The keys are the values of `summary --only`.
BUILDERS: dict[str, Callable[[Summary], Iterator[Section]]] = {
    "unfinished": process_tables.unfinished,
    "errors": lambda summary: chain(
        process_tables.errors(summary), gpu_tables.out_of_memory(summary)
    ),
    "steps": phase_tables.breakdown,
    "gpus": gpu_tables.gpus,
    "phases": phase_tables.phases,
    "excerpts": process_tables.excerpts,
    "models": phase_tables.models,
    "operators": operator_tables.operators,
    "layers": operator_tables.layers,
    "waits": call_tables.waits,
    "lines": call_tables.lines,
    "functions": function_tables.functions,
    "copies": gpu_tables.copies,
    "custom-ops": operator_tables.custom_ops,
    "memory": memory_tables.peaks,
    "resources": process_tables.resources,
    "onednn": operator_tables.onednn,
    "spans": call_tables.other_spans,
    "processes": process_tables.processes,
}


def sections(summary: Summary, top: int, by_shape: bool) -> Iterator[Section]:
    """Those that have rows, each cut to `top` rows."""
    for build in BUILDERS.values():
        for section in build(summary):
            if section.key == "operators" and not by_shape:
                section = section._replace(rows=[Row(row.cells) for row in section.rows])
            if section.rows:
                shown = (
                    section
                    if section.key in ("steps", "gpus", "resources")
                    else section.cut_to(top)
                )
                yield shown.without_empty_columns()
