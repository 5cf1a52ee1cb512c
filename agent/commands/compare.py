"""Run a base command and a head command in turn, under the profiler, and compare them.

Taking turns lets the machine's drift hit both sides alike. The commands run in a shell, and their
output goes to stderr, so that stdout has only the result.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile

from ..errors import UserError
from ..gate import settings
from ..gate.judge import judge
from ..gate.profile import Profile
from ..gate.results import MIN_RUNS
from ..gate.sides import combine, load_all
from ..gate.significance import MAX_RUNS
from ..gate.soundness import check_alike
from ..launch import profiled_environment
from ..reports.escape import printable
from . import add_format_option, positive_integer
from .diff import show
from .window import add_window_options, window_of

_SIDES = ("base", "head")
_STDERR = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for side in _SIDES:
        parser.add_argument(
            f"--{side}", metavar="COMMAND", required=True, help=f"the {side}'s command, in quotes"
        )
        parser.add_argument(
            f"--{side}-dir", metavar="FOLDER", default=".", help="where to run it (default: here)"
        )
    parser.add_argument(
        "-n",
        "--runs",
        metavar="N",
        type=positive_integer,
        default=MIN_RUNS,
        help=f"runs a side, at most {MAX_RUNS} (default: {MIN_RUNS})",
    )
    parser.add_argument(
        "--keep", metavar="FOLDER", help="keep the traces here, as base-1.json, head-1.json, ..."
    )
    add_format_option(parser)
    add_window_options(parser)
    settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    chosen, window = settings.from_arguments(args), window_of(args)
    _check_arguments(args)
    runs: dict[str, list[Profile]] = {side: [] for side in _SIDES}
    with contextlib.ExitStack() as stack:
        folder = args.keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="mxprof-"))
        os.makedirs(folder, exist_ok=True)
        for number in range(1, args.runs + 1):
            paths = [os.path.join(folder, f"{side}-{number}.json") for side in _SIDES]
            for side, path in zip(_SIDES, paths):
                _record(args, side, number, path)
            # Each pair is read at once, so that an unusable run does not cost all the others.
            for side, path, profile in zip(
                _SIDES, paths, load_all(paths, chosen.whole_run, window)
            ):
                if not args.keep:
                    profile.sources = [f"{side} run {number}"]
                    os.remove(path)
                runs[side].append(profile)
                check_alike(runs["base"][0], profile, chosen.whole_run)
    base, head = (combine(runs[side], chosen.whole_run) for side in _SIDES)
    if not args.keep:
        base.sources, head.sources = [args.base], [args.head]
    return show(judge(base, head, chosen), args.format)


def _check_arguments(args: argparse.Namespace) -> None:
    if args.runs > MAX_RUNS:
        raise UserError(f"--runs is {args.runs}, and the limit is {MAX_RUNS}; ask for fewer")
    for side in _SIDES:
        if not getattr(args, side).strip():
            raise UserError(f'--{side} is empty; give a command, such as "python train.py"')
        folder = getattr(args, f"{side}_dir")
        if not os.path.isdir(folder):
            raise UserError(f"--{side}-dir: {folder} is no folder; name the {side}'s checkout")


def _record(args: argparse.Namespace, side: str, number: int, path: str) -> None:
    command = getattr(args, side)
    print(f"mxprof: {side}, run {number} of {args.runs}: {printable(command)}", file=sys.stderr)
    sys.stderr.flush()
    # An older trace must not pass for that of a command which wrote none.
    with contextlib.suppress(FileNotFoundError):
        os.remove(path)
    status = subprocess.call(
        command,
        shell=True,
        cwd=getattr(args, f"{side}_dir"),
        env=_environment(getattr(args, f"{side}_dir"), os.path.abspath(path)),
        stdin=subprocess.DEVNULL,
        stdout=_STDERR,
    )
    if status:
        end = f"exited with status {status}" if status > 0 else f"was ended by signal {-status}"
        raise UserError(f"the {side} command {end}; see its output above, and make it succeed")
    if not os.path.exists(path):
        raise UserError(
            f"the {side} command wrote no trace; it has to import MXNet in a Python that has "
            "mxprof (see `mxprof doctor`), and leave MXPROF_OUTPUT and the file name as they are"
        )


def _environment(folder: str, output: str) -> dict[str, str]:
    """A run's source paths are relative to the folder in which its environment is made."""
    here = os.getcwd()
    os.chdir(folder)
    try:
        return profiled_environment({"MXPROF_OUTPUT": output, "MXPROF_QUIET": "1"})
    finally:
        os.chdir(here)
