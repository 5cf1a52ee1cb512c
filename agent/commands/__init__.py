"""The ``mxprof`` command line.

Each sub-command is a module here with ``add_arguments(parser)`` and ``run(args) -> int``.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import sys
import traceback
from typing import NoReturn, Sequence

from .. import __version__
from ..errors import UserError, require_reading_python
from ..reports.escape import printable

__all__ = ["UserError", "add_format_option", "fail", "main", "positive_integer", "warn"]

# Only the chosen command's module is imported, so its help line has to live here.
COMMANDS = {
    "run": "profile a command, and all that it starts, as one run",
    "record": "take a detailed window from a running job that was started with mxprof",
    "summary": "say where the time and the memory went",
    "report": "write the summary, with charts, as one HTML file",
    "export": "write folded stacks, for speedscope or flamegraph.pl",
    "diff": "compare a head with a base, and fail on a regression",
    "baseline": "reduce traces to a small file to commit, for diff",
    "compare": "run a base and a head command in turn, and compare them",
    "merge": "join several hosts' traces, cut a window out of one, or repair a damaged one",
    "machine": "measure this machine's GFLOP/s and GB/s, to judge operators by",
    "doctor": "check that mxprof and MXNet work in this environment",
}

EXIT_UNUSABLE, EXIT_FAULT = 2, 3


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.print_usage(sys.stderr)
        raise UserError(f"{message} (see `{self.prog} --help`)")


def add_format_option(parser: argparse.ArgumentParser, *others: str) -> None:
    parser.add_argument(
        "--format",
        choices=("text", "json", "markdown", *others),
        default="text",
        help="how to print the result (default: text)",
    )


def positive_integer(text: str) -> int:
    """An argparse `type`."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def warn(message: str) -> None:
    print(f"mxprof: warning: {printable(message)}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the locale cannot encode must not cost the user the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(sys.argv[1:] if argv is None else list(argv))
        sys.stdout.flush()
        return status
    except UserError as error:
        return fail(str(error))
    except KeyboardInterrupt:
        print("mxprof: error: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # `mxprof summary | head`: end quietly, with the status of a tool killed by SIGPIPE.
        _discard_stdout()
        return 141
    except OSError as error:
        _discard_stdout()
        place = f"{error.filename}: " if error.filename else ""
        return fail(f"{place}{error.strerror or error}")
    except Exception:
        # Python's own status would be 1, which CI reads as a regression.
        traceback.print_exc()
        fail("this is a fault in mxprof; please report it with the lines above")
        return EXIT_FAULT


def _run(arguments: list[str]) -> int:
    parser = _Parser(prog="mxprof", description="Profile Apache MXNet programs.")
    parser.add_argument("--version", action="version", version=f"mxprof {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        command = commands.add_parser(name, help=purpose)
        if arguments[:1] == [name]:
            if name != "doctor":
                require_reading_python(f"`mxprof {name}`")
            module = importlib.import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run_command=module.run)
    try:
        args = parser.parse_args(arguments)
    except SystemExit:  # --help or --version
        return 0
    return int(args.run_command(args))


def fail(message: str) -> int:
    print(f"mxprof: error: {printable(message)}", file=sys.stderr)
    return EXIT_UNUSABLE


def _discard_stdout() -> None:
    """Keep the interpreter's last flush from failing again, with a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
