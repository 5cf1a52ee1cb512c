"""The files that `mxprof run` expects its command to write, and those that are there already."""

from __future__ import annotations

import contextlib
import glob
import os
import re
import stat
from typing import Mapping

from .. import variables
from ..capture import config
from ..capture.identity import Identity, Run
from ..trace.source import GZIP_MAGIC

_HEADER_BYTES = 4096  # not compressed, even in a gzip file


class Files:
    def __init__(self, environment: Mapping[str, str]) -> None:
        name = config.read(environment)[0].output
        if name.endswith(os.sep) or os.path.isdir(name):
            name = os.path.join(name, config.DEFAULT_OUTPUT)
        self._name = os.path.normpath(name)
        self._before = self._find(self._name)
        # Other pids, hosts and ranks have files of their own, which this run would never replace.
        identity = Identity()
        own = self._name.replace("{pid}", str(os.getpid())).replace("{host}", identity.host)
        if identity.launcher_rank is not None:
            own = own.replace("{rank}", str(identity.launcher_rank))
        self.is_for_any_rank = "{rank}" in own
        self.old = {path: time for path, time in self._find(own).items() if _is_idle_trace(path)}

    def has_new(self) -> bool:
        return bool(self._find(self._name).items() - self._before.items())

    def is_stale(self, path: str) -> bool:
        return _written(path) == self.old[path]

    @staticmethod
    def _find(name: str) -> dict[str, int]:
        """When each file was written, by its real path."""
        if not (os.path.isabs(name) or variables.current_folder()):
            return {}
        exact = re.sub(r"\\{(pid|rank)\\}", "[0-9]+", re.escape(name)).replace(r"\{host\}", ".+")
        found = glob.glob(config.PLACEHOLDER.sub("*", glob.escape(name)))
        paths = (os.path.realpath(path) for path in found if re.fullmatch(exact, path))
        return {path: time for path in paths if (time := _written(path)) is not None}


def move_aside(path: str) -> str:
    """To a name that is free, and that `*.json` does not match."""
    aside, number = f"{path}.old", 1
    while os.path.lexists(aside):
        number += 1
        aside = f"{path}.old{number}"
    os.rename(path, aside)
    return aside


def _written(path: str) -> int | None:
    """None for what cannot be a trace."""
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            return status.st_mtime_ns
    return None


def is_being_written(path: str) -> bool:
    """Each process that records into a file holds a lock on it."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (BlockingIOError, PermissionError):
            return True
    return False


def _is_idle_trace(path: str) -> bool:
    """Whether no other rank or run uses it is decided as in native/output/file/claim.c."""
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(_HEADER_BYTES)
    except OSError:
        return False
    if is_being_written(path):
        return False
    named = re.search(rb'"run":"([0-9-]+)"', header)
    if run := named and Run.parse(named[1].decode()):
        return run.pid == os.getpid() or not is_going(run)
    return header.startswith(GZIP_MAGIC) or b'"traceEvents"' in header


def is_going(run: Run) -> bool:
    """Whether its first process lives. A later one has only reused the id."""
    if not os.path.exists(f"/proc/{run.pid}"):
        return False
    import psutil  # Most runs do not get here, and every import delays the command.

    try:
        process = psutil.Process(run.pid)
        is_same = process.create_time() < run.start_unix_ns / 1e9 + 1
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
