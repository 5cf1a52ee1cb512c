"""Say where a run's time and memory went, and what is worth changing."""

from __future__ import annotations

import argparse
import sys

from ..analysis.layers import GROUPINGS, LayerView
from ..analysis.results import Summary
from ..analysis.run_phases import RunPhases, find_phases
from ..analysis.scan import only_process, scan
from ..analysis.summary import is_log, summarize, summary_of_run
from ..errors import UserError
from ..reports.json_summary import write_json
from ..reports.progress import reading_progress
from ..reports.rows import ORDERS, select
from ..reports.sections import BUILDERS, sections
from ..reports.table import Section
from ..trace import Trace
from . import add_format_option, positive_integer
from .window import add_window_options, window_of

DEFAULT_TOP = 10


def add_input_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "trace",
        metavar="TRACE",
        nargs="?",
        default="profile.json",
        help="a trace of mxprof or of MXNet's own profiler, or a saved oneDNN verbose log "
        "(default: profile.json)",
    )
    add_reading_options(parser)


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    process = parser.add_mutually_exclusive_group()
    process.add_argument("--pid", type=int, help="read only this process")
    process.add_argument("--rank", type=int, help="read only the processes of this rank")
    parser.add_argument(
        "--layers-by",
        choices=GROUPINGS,
        default="name",
        help="a row for each layer's name, for each type of block, or for each layer with equal "
        "models added up (default: name)",
    )
    parser.add_argument(
        "--depth",
        metavar="N",
        type=positive_integer,
        help="add each layer to the block that holds it at this level; a whole model is 1",
    )
    add_window_options(parser)


def layer_view_of(args: argparse.Namespace) -> LayerView:
    return LayerView(args.layers_by, args.depth)


def read_input(
    args: argparse.Namespace, shown_as: str | None = None
) -> tuple[Summary, RunPhases | None]:
    """With the model of the run, which gives other windows. A oneDNN log has none."""
    window = window_of(args)
    with reading_progress([args.trace]) as advance:
        trace = Trace(args.trace, advance)
        trace.path = shown_as or trace.path
        if not is_log(trace):
            run = find_phases(only_process(scan(trace), args.pid, args.rank))
            return summary_of_run(run, window, layer_view_of(args)), run
        summary = summarize(trace)
    if not window.is_whole:
        raise UserError(f"a oneDNN log has no phases, steps or clock; omit {window.describe()}")
    return summary, None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    add_format_option(parser)
    add_table_options(parser)


def add_table_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--top",
        metavar="N",
        type=positive_integer,
        help=f"rows in each table (default: {DEFAULT_TOP}; in JSON, all)",
    )
    parser.add_argument(
        "--sort", choices=ORDERS, default="total", help="the order of rows (default: total)"
    )
    parser.add_argument(
        "--filter",
        metavar="TEXT",
        help="keep the rows whose name or line contains TEXT, in any case; * and ? are wildcards",
    )
    parser.add_argument(
        "--by-shape",
        action="store_true",
        help="list the input shapes on which each operator took most time",
    )
    parser.add_argument(
        "--only",
        metavar="TABLE",
        choices=BUILDERS,
        action="append",
        help="in text and Markdown, print no table but this one below the findings; may be "
        f"repeated: {', '.join(BUILDERS)}",
    )


def chosen_tables(whole: Summary, args: argparse.Namespace) -> tuple[Summary, list[Section]]:
    summary = select(whole, args.filter, args.sort, None)
    tables = [
        section
        for section in sections(summary, args.top or DEFAULT_TOP, args.by_shape)
        if not args.only or section.key in args.only
    ]
    if args.filter and summary == select(whole, None, "total", 0):
        summary.notes = [*summary.notes, f"No row's name or line contains {args.filter!r}."]
    elif args.only and not tables:
        summary.notes = [*summary.notes, f"This trace has no rows for {', '.join(args.only)}."]
    return summary, tables


def run(args: argparse.Namespace) -> int:
    whole = read_input(args)[0]
    if args.format == "json":
        write_json(select(whole, args.filter, args.sort, None), args.top, sys.stdout)
        return 0
    summary, tables = chosen_tables(whole, args)
    if args.format == "markdown":
        from ..reports.markdown import write_summary
    else:
        from ..reports.terminal import write_summary
    write_summary(summary, tables, sys.stdout)
    return 0
