"""Run a base command and a head command in turn, under the profiler, and compare them.

Taking turns lets the machine's drift hit both sides alike. The commands run in a shell, and their
output goes to stderr, so that stdout has only the result.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import tempfile
from typing import Iterator

from msgspec.structs import replace

from ..errors import UserError
from ..gate import settings
from ..gate.judge import judge
from ..gate.profile import Profile
from ..gate.results import MIN_RUNS
from ..gate.sides import combine, load_all
from ..gate.significance import MAX_RUNS
from ..gate.soundness import check_alike
from ..launch import profiled_environment
from ..reports.flame_difference import RunWeights, weigh_run
from . import positive_integer
from .accept import offer_acceptance
from .output import say
from .verdict import add_output_options, fresh_files, show
from .window import add_window_options, window_of

DEFAULT_MAX_RUNS = 10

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
        help=f"runs of each before the first verdict, at most {MAX_RUNS} (default: {MIN_RUNS})",
    )
    parser.add_argument(
        "--max-runs",
        metavar="N",
        type=positive_integer,
        help="go on up to this many runs of each while time is inconclusive (default: "
        f"{DEFAULT_MAX_RUNS}; no more than -n if that is below {MIN_RUNS})",
    )
    parser.add_argument(
        "--keep", metavar="FOLDER", help="keep the traces here, as base-1.json, head-1.json, ..."
    )
    add_output_options(parser)
    add_window_options(parser)
    settings.add_flags(parser)


def run(args: argparse.Namespace) -> int:
    with fresh_files(args, list(_files_in_use(args))), contextlib.ExitStack() as stack:
        folder = args.keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="mxprof-"))
        return _compare(args, folder)


def _files_in_use(args: argparse.Namespace) -> Iterator[str]:
    for side in _SIDES:
        folder = getattr(args, f"{side}_dir")
        yield from (os.path.join(folder, word) for word in getattr(args, side).split())
        if args.keep:
            yield from (_trace(args.keep, side, number + 1) for number in range(MAX_RUNS))


def _trace(folder: str, side: str, number: int) -> str:
    return os.path.join(folder, f"{side}-{number}.json")


def _compare(args: argparse.Namespace, folder: str) -> int:
    chosen, window = settings.from_arguments(args), window_of(args)
    _check_arguments(args)
    os.makedirs(folder, exist_ok=True)
    runs: dict[str, list[Profile]] = {side: [] for side in _SIDES}
    weights: dict[str, list[RunWeights]] = {side: [] for side in _SIDES}
    looks = _looks(args.runs, args.max_runs)
    for done, planned in zip([0, *looks], looks):
        for number in range(done + 1, planned + 1):
            paths = [_trace(folder, side, number) for side in _SIDES]
            for side, path in zip(_SIDES, paths):
                _record(args, side, f"run {number} of {planned}", path)
            # Each pair is read at once, so that an unusable run does not cost all the others.
            for side, path, profile in zip(
                _SIDES, paths, load_all(paths, chosen.whole_run, window)
            ):
                if args.format == "html":
                    weights[side].append(weigh_run(path, window))
                if not args.keep:
                    profile.sources = [f"{side} run {number}"]
                    os.remove(path)
                runs[side].append(profile)
                check_alike(runs["base"][0], profile, chosen.whole_run)
        base, head = (combine(runs[side], chosen.whole_run) for side in _SIDES)
        if not args.keep:
            base, head = replace(base, sources=[args.base]), replace(head, sources=[args.head])
        comparison = judge(base, head, chosen)
        if comparison.verdict != "inconclusive" or planned == looks[-1]:
            break
        say(
            f"time is inconclusive, so more runs follow, up to --max-runs {looks[-1]}. "
            f"{comparison.time.reason}"
        )
    offer_acceptance(comparison, args, [], [])
    head_folder = os.path.realpath(args.head_dir)
    return show(comparison, args, chosen, head_folder, [base, head], list(weights.values()))


def _looks(runs: int | None, max_runs: int | None) -> list[int]:
    """After how many runs to judge. Each look may be a false alarm, so they double."""
    looks = [runs or min(MIN_RUNS, max_runs or MIN_RUNS)]
    limit = max_runs or (DEFAULT_MAX_RUNS if looks[0] >= MIN_RUNS else 0)
    while looks[-1] < limit and limit >= MIN_RUNS:
        looks.append(min(max(2 * looks[-1], MIN_RUNS), limit))
    return looks


def _check_arguments(args: argparse.Namespace) -> None:
    for flag, count in (("--runs", args.runs), ("--max-runs", args.max_runs)):
        if count and count > MAX_RUNS:
            raise UserError(f"{flag} is {count}, and the limit is {MAX_RUNS}; ask for fewer")
    if args.runs and args.max_runs and args.runs > args.max_runs:
        raise UserError(f"--runs is above --max-runs, which is {args.max_runs}; raise that")
    for side in _SIDES:
        if not getattr(args, side).strip():
            raise UserError(f'--{side} is empty; give a command, such as "python train.py"')
        folder = getattr(args, f"{side}_dir")
        if not os.path.isdir(folder):
            raise UserError(f"--{side}-dir: {folder} is no folder; name the {side}'s checkout")


def _record(args: argparse.Namespace, side: str, progress: str, path: str) -> None:
    command = getattr(args, side)
    say(f"{side}, {progress}: {command}")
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
