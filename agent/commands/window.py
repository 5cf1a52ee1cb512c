"""The options that choose a part of a run, for each command that reads a trace."""

from __future__ import annotations

import argparse
import math
import re

from .. import variables
from ..analysis.phases import KINDS
from ..analysis.window import NOT_LOOPS, Window
from ..errors import UserError

_SECONDS = r"\s*([0-9]{1,12}\.?[0-9]*|\.[0-9]+)?\s*"


def add_window_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("window", "Read a part of the run. These can be combined.")
    group.add_argument(
        "--phase",
        metavar="KIND[@LINE]",
        type=_phase,
        help=f"the phases of one kind ({', '.join(KINDS)}), or the one at a line, such as "
        "train@train.py:40",
    )
    group.add_argument(
        "--steps",
        metavar="A:B",
        type=_steps,
        help="from step A to the one before B, numbered as in MXPROF_STEPS",
    )
    group.add_argument(
        "--time",
        metavar="A:B",
        type=_time,
        help="seconds from the run's start; either end may be left out",
    )


def window_of(args: argparse.Namespace) -> Window:
    kind, src = args.phase or (None, None)
    if args.steps and kind in NOT_LOOPS:
        raise UserError(f"--phase {kind} is not a loop and has no steps; omit --steps")
    return Window(kind, args.steps, args.time, src)


def _phase(text: str) -> tuple[str, str | None]:
    kind, at, src = text.partition("@")
    if kind not in KINDS:
        raise argparse.ArgumentTypeError(
            f"{kind!r} is not a kind of phase; choose from {', '.join(KINDS)}"
        )
    if at and not src:
        raise argparse.ArgumentTypeError(
            f"{text!r} has no line after the @; copy one from the summary's table of phases"
        )
    return kind, src or None


def _steps(text: str) -> range:
    try:
        return variables.parse_steps(text)
    except ValueError as wanted:
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}") from None


def _time(text: str) -> tuple[float, float]:
    match = re.fullmatch(f"{_SECONDS}:{_SECONDS}", text)
    if not match:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not two numbers of seconds around a colon, such as 2.5:10, 60: or :5"
        )
    start, end = float(match[1] or 0), float(match[2] or math.inf)
    if start >= end:
        raise argparse.ArgumentTypeError(f"{text!r} holds no time; the end must be the later one")
    return start, end
