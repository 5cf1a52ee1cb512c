"""Compare a head with a base, and exit 1 if it regressed. A side is traces or baselines.

One run a side is enough for operators, syncs, allocated bytes, shapes and peak memory. Time needs
three. With only --head, the budgets alone are checked.
"""

from __future__ import annotations

import argparse
import sys

from ..errors import UserError
from ..gate import settings
from ..gate.judge import judge
from ..gate.results import Comparison
from ..gate.sides import combine, load_all
from ..reports.comparison import render
from ..reports.progress import reading_progress
from . import add_format_option
from .window import add_window_options, window_of

EXIT_REGRESSION = 1

_USAGE = "use `mxprof diff BASE HEAD`, or `mxprof diff --base A1 A2 A3 --head B1 B2 B3`"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="BASE HEAD", nargs="*", help="one file a side")
    for side in ("base", "head"):
        parser.add_argument(
            f"--{side}",
            metavar="FILE",
            nargs="+",
            action="extend",
            default=[],
            help=f"the runs of the {side}",
        )
    add_format_option(parser)
    add_window_options(parser)
    settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    chosen = settings.from_arguments(args)
    base, head = args.base, args.head
    if len(args.files) == 2 and not base and not head:
        base, head = args.files[:1], args.files[1:]
    elif args.files or not head:
        raise UserError(f"name a base and a head: {_USAGE}")
    if not base and not chosen.has_budget:
        raise UserError(f"there is neither a base nor a budget to check; set a budget, or {_USAGE}")
    with reading_progress([*base, *head]) as advance:
        runs = load_all([*base, *head], chosen.whole_run, window_of(args), advance)
    before = combine(runs[: len(base)], chosen.whole_run) if base else None
    return show(judge(before, combine(runs[len(base) :], chosen.whole_run), chosen), args.format)


def show(comparison: Comparison, style: str) -> int:
    """Prints the result, and returns the exit status."""
    sys.stdout.write(render(comparison, style))
    return EXIT_REGRESSION if comparison.regressions else 0
