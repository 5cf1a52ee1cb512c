"""Write a run's summary, with charts, as one HTML file that works offline."""

from __future__ import annotations

import argparse
import gc

from ..analysis.flame import WeightedStacks
from ..analysis.results import Summary
from ..analysis.run_phases import RunPhases
from ..errors import UserError
from ..reports.escape import printable
from ..reports.html import render_report
from ..reports.phase_summaries import ViewData, phase_summaries
from .output import is_same_file, replacing
from .summary import add_input_arguments, layer_view_of, read_input
from .window import window_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="(default: report.html)"
    )


def page(summary: Summary, run: RunPhases | None, args: argparse.Namespace) -> str:
    window, layers = window_of(args), layer_view_of(args)
    whole = ViewData(summary, WeightedStacks(run, window, layers) if run else None)
    return render_report(whole, phase_summaries(run, summary, window, layers) if run else {})


def run(args: argparse.Namespace) -> int:
    if is_same_file(args.trace, args.output):
        raise UserError(f"the report would replace the trace {args.trace}; name another with -o")
    # Each view has objects for each frame. Frequent collections would search them again and again.
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        text = page(*read_input(args), args)
    finally:
        gc.set_threshold(*thresholds)
    with replacing(args.output) as file:
        file.write(text.encode())
    print(f"Wrote {printable(args.output)}")
    return 0
