"""The agent in one process: what it records, and into which file."""

from __future__ import annotations

import atexit
import sys
from mmap import mmap
from types import ModuleType

from .. import variables
from ..originals import os
from . import (
    config,
    cores,
    exit_summary,
    identity,
    process_use,
    python_layouts,
    run_totals,
    source_lines,
)
from .messages import guarded, warn
from .native import lib
from .output import Output
from .sampler import Sampler
from .steps import StepCounter
from .tap import Tap

current: Session | None = None


def begin(base: ModuleType, late: bool, python_start: int, stands_by: bool) -> Session:
    """`python_start` is by the monotonic clock, and 0 where it is unknown.

    A session that `stands_by` begins paused, and leaves no file and no summary unless asked.
    """
    global current
    session = Session(base, late, stands_by)
    session.start(python_start)
    current = session
    # Before MXNet's shutdown, after which its profiler shows skipped operators as run.
    atexit.register(lib.mxp_builtin_stop)
    return session


def end_at_exit() -> None:
    if current is not None:
        with guarded("finish the trace"):
            current.end(*_how_python_ends())


def _how_python_ends() -> tuple[int, int]:
    traceback = getattr(sys, "last_traceback", None)
    # Test runners and prompts set last_traceback too, for exceptions that they catch.
    if traceback is None or traceback.tb_frame.f_back is not None or hasattr(sys, "ps1"):
        return lib.END_EXIT, -1
    if sys.last_type is KeyboardInterrupt and sys.version_info >= (3, 8):
        return lib.END_SIGNAL, 2  # Python ends by sending itself SIGINT
    return lib.END_EXCEPTION, 1


def _hide_from_libraries() -> None:
    shown = os.environ.get(variables.AUTOSTART, "")
    values = (shown if variables.parse_switch(shown) else "1", variables.ON_FOR_AGENT_ONLY)
    lib.mxp_hide_from_libraries(*map(os.fsencode, (variables.AUTOSTART, *values)))


class Session:
    def __init__(self, base: ModuleType, late: bool, stands_by: bool) -> None:
        self.base, self.is_late, self.stands_by = base, late, stands_by
        self.config, warnings = config.read(os.environ)
        self.identity = identity.Identity()
        if not self.identity.has_profiled_ancestor:
            for warning in warnings:
                warn(warning)
        self.run = identity.Run.from_environment()
        self.output = Output(self.config, self.run, self.identity)
        self.steps = StepCounter(
            None if self.identity.is_server else self.config.steps, self._apply
        )
        self.tap = Tap(base, self.config, late)
        self.sampler = Sampler(self.config.sample_rate, python_layouts.install())
        self._quota = cores.tightest_quota()
        self.hooked_areas: set[str] = set()
        self._kinds = self.config.mode
        self.is_running = not (self.config.paused or stands_by)
        self._stayed_paused = self.config.paused
        self.mode = 0
        self._shared_mode = mmap(-1, 1 + lib.MAX_PATH_SIZE)
        self._parents_mode: mmap | None = None
        self._led_to = ""

    @property
    def _shows_summary(self) -> bool:
        return not (self.config.quiet or self.identity.has_profiled_ancestor)

    @property
    def missing(self) -> list[str]:
        return self.tap.missing + self.sampler.missing

    def start(self, python_start: int) -> None:
        source_lines.install(self.run.folder, self.base, self.config.stacks)
        os.environ[variables.PARENT] = str(os.getpid())
        if self._shows_summary:
            run_totals.create(self.run)
        else:
            run_totals.join(self.run)
        self.output.start_writer()
        _hide_from_libraries()
        lib.mxp_attach_vendors()
        self.tap.attach(on_refusal=self._choose_source)
        self._start_recording(python_start)
        process_use.sample()

    def restart_in_child(self, role: str) -> None:
        self.identity.become_child(role)
        self.steps.reset()
        self.mode = 0
        self._parents_mode, self._shared_mode = self._shared_mode, mmap(-1, 1 + lib.MAX_PATH_SIZE)
        self.output.start_writer()
        lib.mxp_watch_signals()
        self._start_recording(0)

    def _start_recording(self, process_start: int) -> None:
        self.sampler.start()
        cores.follow(self._quota)
        self._choose_source()
        self.set_running(self.is_running)
        if not self.mode:
            lib.mxp_begin_paused(process_start)
        self.output.listen()

    def _choose_source(self) -> None:
        self.output.describe(
            engine=self.tap.engine,
            missing=self.missing,
            mxnet=self.base.__version__,
            sample_rate=self.sampler.rate,
            cpu_quota=self._quota and self._quota.cores,
            processor=cores.processor(),
        )
        if self.tap.engine == "builtin":
            if not lib.mxp_builtin_start():
                warn("MXNet's own profiler cannot be started, so no operator is timed")
            lib.mxp_builtin_follow_mode()

    def catch_up(self) -> None:
        """Takes in what the fallback source has, so that the totals and the file are up to now."""
        lib.mxp_builtin_collect()

    def _apply(self) -> None:
        lib.mxp_set_kinds(self._kinds)
        is_recording = self.is_running and self.steps.in_window
        self._set_mode(self._kinds | lib.MODE_RUNNING if is_recording else 0)

    def _set_mode(self, mode: int) -> None:
        if mode == self.mode:
            return
        self.mode = self._shared_mode[0] = mode
        lib.mxp_set_mode(mode)
        lib.mxp_builtin_follow_mode()

    def follow_parent(self) -> None:
        """A forked DataLoader worker has no steps, so it records when its parent does."""
        if self._parents_mode is not None:
            path = os.fsdecode(self._parents_mode[1 : self._parents_mode.find(b"\0", 1)])
            has_moved = self._parents_mode[0] and path != self._led_to
            if has_moved:
                self._led_to = path
                self.output.choose(path)
            if self._parents_mode[0] and (has_moved or not self.mode):
                self.output.open()
            self._set_mode(self._parents_mode[0])

    def lead_workers_to(self, path: str) -> None:
        """They move to that file at their next batch. "" means MXPROF_OUTPUT."""
        self._led_to, name = path, os.fsencode(path) + b"\0"
        self._shared_mode[1 : 1 + len(name)] = name

    def set_running(self, is_running: bool) -> None:
        self.is_running = is_running
        if is_running:
            self._stayed_paused = False
            self.output.open()
        self._apply()

    def configure(self, kinds: int, filename: str | None) -> None:
        self.catch_up()
        self._kinds = kinds
        self.output.choose(filename)
        self.set_running(self.is_running)

    def flush(self) -> None:
        self.catch_up()
        self.output.open()
        lib.mxp_flush()

    def end(self, ending: int, status: int) -> None:
        self.catch_up()
        # An older run's file must not pass for this one's.
        if not (self.output.paths() or self.stands_by):
            self.output.open()
        lib.mxp_end(ending, status)
        if ending != lib.END_EXEC and self._shows_summary and not self.stands_by:
            exit_summary.show(
                self.output, self.tap.engine, self.missing, self.steps, self._stayed_paused
            )
