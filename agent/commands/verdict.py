"""How `diff` and `compare` give their result: on stdout, in files, and to GitHub."""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from typing import Iterator, Sequence

from ..errors import UserError
from ..gate.profile import Profile
from ..gate.results import Comparison
from ..gate.settings import Settings
from ..reports.benchmark_json import benchmark_json
from ..reports.comparison import render
from ..reports.flame_difference import RunWeights
from ..reports.github import workflow_commands
from ..reports.junit import junit, junit_of_error
from . import add_format_option, fail
from .inputs import is_recording
from .output import is_same_file, replacing

EXIT_REGRESSION = 1

_JUNIT, _BENCHMARK = "--junit", "--benchmark-json"


def add_output_options(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser, "html", "github")
    parser.add_argument(_JUNIT, metavar="FILE", help="also write the result as JUnit XML")
    parser.add_argument(
        _BENCHMARK,
        metavar="FILE",
        help="also write the head's measures, for github-action-benchmark",
    )


def _files(args: argparse.Namespace) -> dict[str, str]:
    named = {_JUNIT: args.junit, _BENCHMARK: args.benchmark_json}
    return {flag: path for flag, path in named.items() if path is not None}


@contextlib.contextmanager
def fresh_files(args: argparse.Namespace, inputs: Sequence[str]) -> Iterator[None]:
    """However the block ends, no file of an earlier comparison passes for one of this."""
    taken = [*inputs, *filter(None, [args.config]), "/dev/stdout"]
    files = {
        flag: path
        for flag, path in _files(args).items()
        if os.path.isfile(path) or not os.path.exists(path)  # a device holds nothing to lose
    }
    for flag, path in files.items():
        _check_output(flag, path, taken)
        taken.append(path)
    for path in files.values():
        with contextlib.suppress(OSError):  # It is reported once there is a verdict.
            os.truncate(path, 0)
    try:
        yield
    except (UserError, OSError) as error:
        if args.junit and not isinstance(error, BrokenPipeError):
            _write(_JUNIT, args.junit, junit_of_error(str(error)))
        raise


def _check_output(flag: str, path: str, taken: list[str]) -> None:
    if not path:
        raise UserError(f"{flag} is empty; name a file")
    real = os.path.realpath(path)
    is_taken = any(is_same_file(path, own) or real == os.path.realpath(own) for own in taken)
    # `--junit base.json head.json` lacks a name, and must not cost the base.
    if is_taken or is_recording(path) or os.path.basename(real) == "pyproject.toml":
        raise UserError(f"{flag} would replace {path}, an input or an output; name another file")


def _write(flag: str, path: str, data: bytes) -> int:
    try:
        with replacing(path, flag) as file:
            file.write(data)
    except UserError as error:
        return fail(str(error))
    return 0


def show(
    comparison: Comparison,
    args: argparse.Namespace,
    chosen: Settings,
    folder: str,
    profiles: Sequence[Profile],
    weights: Sequence[Sequence[RunWeights]],
) -> int:
    """Returns the exit status. `folder` is where the head ran. The last two are by side."""
    status = 0
    for flag, path in _files(args).items():
        is_junit = flag == _JUNIT
        data = (
            junit(comparison, chosen, folder) if is_junit else benchmark_json(comparison.measures)
        )
        status = _write(flag, path, data) or status
    is_github = args.format == "github"
    if args.format == "html":
        from ..reports.comparison_html import render_page

        sys.stdout.write(render_page(comparison, profiles, weights))
    else:
        sys.stdout.write(render(comparison, "text" if is_github else args.format))
    if is_github or os.environ.get("GITHUB_ACTIONS") == "true":
        # The runner reads both streams, and stdout may be going to a summary or a parser.
        sys.stdout.flush()
        stream = sys.stdout if is_github else sys.stderr
        if commands := "".join(workflow_commands(comparison, folder)):
            # They count only at the start of a line, and a program may have left one open.
            stream.write(f"\n{commands}")
    return EXIT_REGRESSION if comparison.regressions else status
