"""Compare a head with a base, and exit 1 if it regressed. A side is traces or baselines.

One run a side is enough for work, counts, shapes and memory. Time needs three.
With only --head, the budgets alone are checked, or --benchmark-json records the measures.
"""

from __future__ import annotations

import argparse

from ..errors import UserError
from ..gate import settings
from ..gate.judge import judge
from ..gate.sides import combine, load_all
from ..reports.entries import NOTHING_CHECKED
from ..reports.flame_difference import weigh_run
from ..reports.progress import reading_progress
from .accept import offer_acceptance
from .inputs import folder_of, is_trace_file
from .verdict import add_output_options, fresh_files, show
from .window import add_window_options, window_of

_USAGE = "use `mxprof diff BASE HEAD`, or `mxprof diff --base A1 A2 A3 --head B1 B2 B3`"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", metavar="BASE HEAD", nargs="*", help="one file of each version")
    for side in ("base", "head"):
        parser.add_argument(
            f"--{side}",
            metavar="FILE",
            nargs="+",
            action="extend",
            default=[],
            help=f"the runs of the {side}",
        )
    add_output_options(parser)
    add_window_options(parser)
    settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    with fresh_files(args, [*args.files, *args.base, *args.head]):
        return _diff(args)


def _diff(args: argparse.Namespace) -> int:
    chosen, window = settings.from_arguments(args), window_of(args)
    base, head = args.base, args.head
    if len(args.files) == 2 and not base and not head:
        base, head = args.files[:1], args.files[1:]
    elif args.files or not head:
        raise UserError(f"name a base and a head: {_USAGE}")
    is_checked = bool(base) or chosen.has_budget
    if not is_checked and not args.benchmark_json:
        raise UserError(f"there is neither a base nor a budget to check; set a budget, or {_USAGE}")
    with reading_progress([*base, *head]) as advance:
        runs = load_all([*base, *head], chosen.whole_run, window, advance)
    sides = [
        combine(own, chosen.whole_run) for own in (runs[: len(base)], runs[len(base) :]) if own
    ]
    comparison = judge(sides[0] if base else None, sides[-1], chosen)
    if not is_checked:
        comparison.notes.insert(0, NOTHING_CHECKED)
    offer_acceptance(comparison, args, base, head)
    weights = []
    if args.format == "html" and base and all(map(is_trace_file, [*base, *head])):
        weights = [[weigh_run(path, window) for path in side] for side in (base, head)]
    return show(comparison, args, chosen, folder_of(head[0]), sides, weights)
