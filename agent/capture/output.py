"""The file that this process writes to, and what it says there about itself."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any

from mxprof import __version__, config
from mxprof.capture.claim import claim, is_compressed
from mxprof.capture.identity import Identity, Run
from mxprof.capture.messages import guarded, warn
from mxprof.capture.native import add_metadata, ffi, lib
from mxprof.capture.threads import finishes_within

_PATIENCE_SECONDS = 3


class Output:
    def __init__(self, settings: config.Config, run: Run, identity: Identity) -> None:
        self._config, self._run, self._identity = settings, run, identity
        self._chosen: str | None = None
        self._description: dict[str, Any] = {}
        self.forget_file()

    def forget_file(self) -> None:
        """A forked child has none of its parent's threads, locks or descriptors."""
        self.paths: list[str] = []  # the latest is last
        self.replaced: set[str] = set()
        self.is_writing = False
        self._tried: str | None = None
        self._inode = 0
        self._is_chosen_anew = True
        self._is_stalled = False
        self._lock = threading.Lock()

    def choose(self, filename: str | None) -> None:
        """Names the file for the next `open`. None means MXPROF_OUTPUT."""
        self._chosen = os.path.abspath(filename) if filename else None
        self._is_chosen_anew = True

    def open(self) -> None:
        """Moves to the chosen file, unless it is there already. A stalled disk holds it up once."""
        if not self._is_chosen_anew:
            return
        self._is_chosen_anew = False
        patience = 0 if self._is_stalled else _PATIENCE_SECONDS
        if not finishes_within(patience, self._open) and not self._is_stalled:
            self._is_stalled = True
            warn(
                f"{self._tried} could not be opened within seconds, so the program goes on "
                "without a timeline until it can. Set MXPROF_OUTPUT to a local disk"
            )
            self._description["missing"] = [
                *self._description["missing"],
                "The file could not be opened in time, so the first events are not in it.",
            ]

    def describe(self, **description: Any) -> None:
        """Says again who this process is, with any changes."""
        self._description.update(description)
        if not self.is_writing:
            return
        identity = self._identity
        python = ".".join(map(str, sys.version_info[:3]))
        versions = {"mxnet": self._description["mxnet"], "python": python, "mxprof": __version__}
        add_metadata("process_name", {"name": identity.title})
        add_metadata(
            "mxprof_info",
            {
                "role": identity.role,
                "rank": identity.rank,
                "engine": self._description["engine"],
                "missing": self._description["missing"],
                "versions": versions,
                "command": identity.command,
                "host": identity.host,
                "parent_pid": os.getppid(),
                "cores": len(os.sched_getaffinity(0)),
                "settings": config.recorded_settings(os.environ),
            },
        )

    def _default_path(self) -> str:
        values = {"pid": os.getpid(), "rank": self._identity.rank or 0, "host": self._identity.host}
        name = config.PLACEHOLDER.sub(lambda match: str(values[match[1]]), self._config.output)
        path = os.path.join(self._run.folder, name)
        if name.endswith(os.sep) or os.path.isdir(path):
            path = os.path.join(path, config.DEFAULT_OUTPUT)
        return os.path.abspath(path)

    def _was_removed(self) -> bool:
        try:
            return self.is_writing and os.stat(self.paths[-1]).st_ino != self._inode
        except OSError:
            return True

    def _open(self) -> None:
        with guarded("open the trace"), self._lock:
            path = self._chosen or self._default_path()
            if path == self._tried and not self._was_removed():
                return
            self._tried = path
            try:
                self._move_to(path)
            except OSError as error:
                self._leave()
                warn(
                    f"cannot write {path}: {error.strerror or error}. The program goes on without "
                    "a trace. Set MXPROF_OUTPUT to a file in a writable folder"
                )
            self._is_stalled = False

    def _leave(self) -> None:
        self.is_writing = False
        lib.mxp_use_file(ffi.NULL)

    def _move_to(self, path: str) -> None:
        if path == os.devnull:
            return self._leave()
        if is_compressed(path) and not lib.mxp_can_compress():
            path = path[: -len(".gz")]
            warn(f"libz.so.1 is missing, so the trace goes to {path}, uncompressed. Install zlib")
        claimed = claim(path, self._run, self._identity)
        if claimed.path != path and claimed.stay == 0:
            warn(
                f"another run is using {path}, so this one writes {claimed.path}. "
                "Set MXPROF_OUTPUT to choose the name"
            )
        self._inode = os.fstat(claimed.descriptor).st_ino
        name = ffi.new("char[]", os.fsencode(claimed.path))
        file = {
            "path": name,
            "descriptor": claimed.descriptor,
            "compressed": is_compressed(path),
            "cursor_offset": claimed.cursor_offset,
            "stay": claimed.stay,
            "origin": claimed.origin,
            "size": claimed.size,
            "max_size": self._config.max_size,
        }
        lib.mxp_use_file(ffi.new("struct mxp_file *", file))
        self.paths = [*(other for other in self.paths if other != claimed.path), claimed.path]
        if claimed.replaced:
            self.replaced.add(claimed.path)
        self.is_writing = True
        self.describe()
