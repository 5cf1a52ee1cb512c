"""Reduce runs of the same code to a small file that `mxprof diff` takes in place of them."""

from __future__ import annotations

import argparse
import json
import os

from .. import units
from ..errors import UserError
from ..gate import baseline, settings
from ..gate.sides import combine, load_all
from ..reports import escape
from ..reports.progress import reading_progress
from ..trace import Trace
from . import add_format_option, warn
from .output import is_same_file, replacing
from .window import add_window_options, window_of

DEFAULT_OUTPUT = "mxprof-baseline.json"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "traces",
        metavar="TRACE",
        nargs="*",
        default=["profile.json"],
        help="one for the exact measures, three or more for time too (default: profile.json)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default=DEFAULT_OUTPUT,
        help=f"(default: {DEFAULT_OUTPUT})",
    )
    parser.add_argument(
        "--no-times",
        action="store_true",
        help="leave out times, which differ in each run and so change the file each time",
    )
    add_format_option(parser)
    add_window_options(parser)
    settings.add_flags(parser, ["per"])


def run(args: argparse.Namespace) -> int:
    whole_run = settings.from_arguments(args).whole_run
    if any(is_same_file(path, args.output) and not _is_baseline(path) for path in args.traces):
        raise UserError(f"{args.output} is one of the traces; name another output with -o")
    with reading_progress(args.traces) as advance:
        profile = combine(load_all(args.traces, whole_run, window_of(args), advance), whole_run)
    for work in profile.phases.values() if args.no_times else ():
        work.times = []
    text = baseline.text_of(profile).encode()
    if len(text) > baseline.MAX_BYTES:
        raise UserError(
            f"the baseline would be over {baseline.MAX_BYTES >> 20} MB, which is the limit; "
            "use --no-times, or fewer runs"
        )
    with replacing(args.output) as file:
        file.write(text)
    for note in profile.notes:
        warn(note)
    if is_same_file(args.output, "/dev/stdout") and not os.path.isfile(args.output):
        return 0
    runs, per = len(profile.main.steps), profile.capture.per
    sentence = f"Wrote {args.output} ({units.size(len(text))}) from {units.plural(runs, 'run')}."
    if args.format == "json":
        print(json.dumps({"output": args.output, "bytes": len(text), "runs": runs, "per": per}))
    else:
        print(
            escape.markdown(sentence) if args.format == "markdown" else escape.printable(sentence)
        )
    return 0


def _is_baseline(path: str) -> bool:
    return baseline.is_baseline(Trace(path).head())
