"""Runs a command with the agent on. Every MXNet process that it starts writes to one trace."""

from __future__ import annotations

import argparse
import os
import signal
from typing import Callable

from .. import variables
from ..capture import config
from ..errors import UserError
from ..launch import profiled_environment
from .run_watcher import Watcher

_FLAGS = (
    (("-o", "--output"), "MXPROF_OUTPUT", "FILE", "the trace (default: profile.json)"),
    (("--steps",), "MXPROF_STEPS", "A:B", "record only these steps; 1: skips the warm-up"),
    (("--start",), "MXPROF_START", "paused", "record nothing until the script says so"),
    (("--max-size",), "MXPROF_MAX_SIZE", "SIZE", "the most that the trace takes (default: 1GB)"),
    (("--engine",), "MXPROF_ENGINE", "tap|builtin", "the source of operator times"),
    (("--stacks",), "MXPROF_STACKS", "0|1", "whether each call gets its whole stack (default: 1)"),
    (("--sample-rate",), "MXPROF_SAMPLE_RATE", "N", "samples a second, or 0 (default: 100)"),
    (("--gpu-times",), "MXPROF_GPU_TIMES", "0|1", "whether a GPU times its kernels (default: 1)"),
    (("--mode",), variables.MODE, "0..15", "which kinds of event to record"),
)
_QUIET = "MXPROF_QUIET"


def _checked(variable: str) -> Callable[[str], str]:
    def check(value: str) -> str:
        try:
            config.parse(variable, value)
        except ValueError as wanted:
            raise argparse.ArgumentTypeError(f"{value!r} must be {wanted}") from None
        return value

    return check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] -- COMMAND [ARGUMENT ...]"
    for names, variable, metavar, purpose in _FLAGS:
        parser.add_argument(
            *names, dest=variable, metavar=metavar, type=_checked(variable), help=purpose
        )
    parser.add_argument(
        "-q", "--quiet", dest=_QUIET, action="store_const", const="1", help="no summary at exit"
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the command and its arguments")


def run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command or not command[0]:
        raise UserError("no command was given; try `mxprof run -- python train.py`")
    given = {name: getattr(args, name) for name in (_QUIET, *(flag[1] for flag in _FLAGS))}
    environment = profiled_environment({name: value for name, value in given.items() if value})
    watcher = Watcher(environment)
    watcher.start()
    # The command takes this process's place, so its status and signals need no forwarding.
    ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
    handlers = [signal.signal(number, signal.SIG_DFL) for number in ignored_by_python]
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        for number, handler in zip(ignored_by_python, handlers):
            signal.signal(number, handler)
        watcher.cancel()
        advice = f"mxprof run -- python {command[0]}" if command[0].endswith(".py") else ""
        way_out = f"try `{advice}`" if advice else "check its name, PATH and permissions"
        raise UserError(f"cannot run {command[0]}: {error.strerror}; {way_out}") from None
