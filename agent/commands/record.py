"""Takes a detailed window from a running job that has the agent, and from its children."""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import os
import re
import shlex
import shutil
import signal
import sys
import tempfile
from pathlib import Path
from typing import IO, Iterator

import psutil

from .. import quantities, units
from ..analysis.phrases import count_processes
from ..capture import config
from ..errors import UserError
from . import warn
from .output import replacing_trace, say
from .record_window import Recorder
from .run_files import is_being_written

_LEAST_SECONDS, _MOST_SECONDS = 0.01, 24 * 3600
_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _pid(text: str) -> int:
    if not re.fullmatch(r"\s*[0-9]{1,9}\s*", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text[:60]!r} is not one process's id; see `ps`")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        has_unit = text.strip()[-1:].isalpha()
        seconds = quantities.duration(text if has_unit else f"{text}s") / 1000
        if _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
            return seconds
    raise argparse.ArgumentTypeError(
        f"{text[:60]!r} is not a time from {_LEAST_SECONDS} to {_MOST_SECONDS} seconds, "
        "such as 10, 0.5 or 2min"
    )


def _size(text: str) -> int:
    try:
        return min(int(config.parse("MXPROF_MAX_SIZE", text)), 10**18 - 1)
    except ValueError as wanted:
        raise argparse.ArgumentTypeError(f"{text[:60]!r} must be {wanted}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("pid", metavar="PID", type=_pid, help="the job, or what launched it")
    parser.add_argument(
        "--seconds", metavar="N", type=_seconds, default=10.0, help="how long (default: 10)"
    )
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="window.json", help="(default: window.json)"
    )
    parser.add_argument(
        "--max-size",
        metavar="SIZE",
        type=_size,
        default=config.Config().max_size,
        help="the window's own size limit, before compression (default: 1GB)",
    )


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise UserError("the agent runs on Linux only; run this on the job's machine")
    path = args.output
    with contextlib.closing(Recorder(_process(args.pid))) as recorder:
        _refuse_unusable(path, recorder.find())
        with _scratch_file(path) as scratch:
            with _stopping_on_signals(recorder) as signals:
                news = f"recording process {args.pid} for {args.seconds:g} s; Ctrl-C ends it sooner"
                seconds = recorder.record(
                    scratch.fileno(), args.seconds, args.max_size, lambda: say(news)
                )
            if not os.fstat(scratch.fileno()).st_size:
                ended = f"process {args.pid} ended before the window began"
                raise UserError(next(iter(recorder.problems.values()), ended))
            _copy(scratch, path)
    for problem in _problems(recorder, args.max_size):
        warn(problem)
    count = len({agent.pid for agent in recorder.agents if agent.has_started})
    say(f"wrote {path}: {seconds:.3g} s of {count_processes(count)}")
    say(f"next: `mxprof summary {shlex.quote(path)}`, or open it at https://ui.perfetto.dev")
    return 128 + signals[0] if signals else 0


def _process(pid: int) -> psutil.Process:
    try:
        # `top -H` shows the ids of threads.
        group = re.search(rb"^Tgid:\s*(\d+)", Path(f"/proc/{pid}/status").read_bytes(), re.M)
        return psutil.Process(int(group[1]) if group else pid)
    except (OSError, psutil.Error):
        raise UserError(
            f"there is no process {pid} on this machine, or in this container; see `ps`"
        ) from None


def _refuse_unusable(path: str, own_traces: list[str]) -> None:
    if not path or path.endswith(os.sep) or os.path.isdir(path):
        raise UserError(f"{path!r} is a folder; name a file with -o")
    # The name of a job's trace may be a folder too.
    in_folders = (os.path.join(trace, config.DEFAULT_OUTPUT) for trace in own_traces)
    taken = {*map(os.path.realpath, (*own_traces, *in_folders))} - {os.devnull}
    if os.path.realpath(path) in taken or (os.path.isfile(path) and is_being_written(path)):
        raise UserError(f"{path} is the trace of a running job; name another file with -o")


def _scratch_file(path: str) -> IO[bytes]:
    """It has no name, so nothing is left if this command is killed. It is on the output's disk."""
    is_device = os.path.exists(path) and not os.path.isfile(path)
    folder = None if is_device else os.path.dirname(os.path.realpath(path))
    try:
        if folder and not os.path.exists(folder):
            os.makedirs(folder)
        return tempfile.TemporaryFile(dir=folder)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; name another with -o") from None


@contextlib.contextmanager
def _stopping_on_signals(recorder: Recorder) -> Iterator[list[int]]:
    """The first ends the window and keeps it. A second has its usual effect."""
    received: list[int] = []
    before = {number: signal.getsignal(number) for number in _STOPPING_SIGNALS}

    def restore() -> None:
        for number, handler in before.items():
            signal.signal(number, handler)

    def stop(number: int, frame: object) -> None:
        received.append(number)
        recorder.is_interrupted = True
        restore()

    for number, handler in before.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(number, stop)
    try:
        yield received
    finally:
        restore()


def _copy(scratch: IO[bytes], path: str) -> None:
    # A process that was given up on may write again. If it holds the lock, it is stuck in a write.
    with contextlib.suppress(OSError):
        fcntl.lockf(scratch, fcntl.LOCK_EX | fcntl.LOCK_NB, 1)
    with replacing_trace(path) as file:
        shutil.copyfileobj(scratch, file)


def _problems(recorder: Recorder, max_size: int) -> Iterator[str]:
    started = {agent.pid for agent in recorder.agents if agent.has_started}
    finished = [agent for agent in recorder.agents if agent.state == "done"]
    for pid, problem in recorder.problems.items():
        if all(agent.pid != pid for agent in finished):
            yield f"the window lacks {'the end of ' * (pid in started)}a process: {problem}"
    counts = [list(map(int, agent.details.split())) for agent in finished]
    full, dropped, pending = map(sum, zip(*counts, (0, 0, 0)))
    if full:
        yield (
            f"the window reached its limit of {units.size(max_size)}, so only its totals are "
            "whole. Raise --max-size, or lower --seconds"
        )
    if dropped:
        yield (
            f"{units.plural(dropped, 'event')} could not be written. Name a file on a faster "
            "disk with free space"
        )
    if pending:
        yield (
            f"{units.plural(pending, 'operator')} had not finished when the window closed. "
            "The engine is stuck, in a long operator, or far behind Python"
        )
