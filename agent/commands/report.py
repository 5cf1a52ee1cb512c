"""Write a run's summary, with charts, as one HTML file that works offline."""

from __future__ import annotations

import argparse

from ..errors import UserError
from ..reports.escape import printable
from ..reports.html import render_report
from .output import is_same_file, replacing
from .summary import add_input_arguments, read_input


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="report.html", help="(default: report.html)"
    )


def run(args: argparse.Namespace) -> int:
    if is_same_file(args.trace, args.output):
        raise UserError(f"the report would replace the trace {args.trace}; name another with -o")
    summary = read_input(args)
    with replacing(args.output) as file:
        file.write(render_report(summary).encode())
    print(f"Wrote {printable(args.output)}")
    return 0
