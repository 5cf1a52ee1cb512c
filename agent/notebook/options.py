"""The first line of a `%%mxprof` cell."""

from __future__ import annotations

import argparse
import keyword
import os
import shlex

from ..api import Parser
from ..commands import summary
from ..commands.window import window_of
from ..errors import UserError


def parser() -> Parser:
    made = Parser(
        prog="%%mxprof",
        description="Profile this cell, and show its summary.",
        add_help=False,
    )
    made.add_argument("-o", "--output", metavar="FILE", type=_file, help="keep the trace there")
    made.add_argument("--report", metavar="FILE", type=_file, help="write the HTML report there")
    made.add_argument(
        "--result", metavar="NAME", type=_name, help="put the mxprof.Summary in this variable"
    )
    made.add_argument("-q", "--quiet", action="store_true", help="show no summary")
    summary.add_table_options(made)
    summary.add_reading_options(made)
    return made


def parse(line: str) -> argparse.Namespace:
    try:
        words = shlex.split(line, comments=True)
    except ValueError as error:
        raise UserError(f"{error} in {line!r}") from None
    args = parser().parse_args(words)
    window_of(args)
    if args.output and args.output == args.report:
        raise UserError("the report would replace the trace; name two files")
    return args


def _file(text: str) -> str:
    """From the folder in which the cell begins."""
    path = os.path.abspath(os.path.expanduser(text))
    if os.path.isdir(path) or text.endswith(os.sep):
        raise argparse.ArgumentTypeError(f"{text!r} is a folder; name a file in it")
    return path


def _name(text: str) -> str:
    if not text.isidentifier() or keyword.iskeyword(text):
        raise argparse.ArgumentTypeError(f"{text!r} cannot be the name of a variable")
    return text
