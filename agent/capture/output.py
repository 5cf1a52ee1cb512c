"""The file that this process writes to, and what it says there about itself."""

from __future__ import annotations

import sys
from typing import Any

from .. import __version__
from ..originals import os
from ..variables import current_folder
from . import config, native, notices
from .identity import Identity, Run
from .json_text import to_json
from .messages import warn
from .native import encode, ffi, lib

_OPENED_LATE = "The file could not be opened in time, so the first events are not in it."


class Output:
    def __init__(self, settings: config.Config, run: Run, identity: Identity) -> None:
        self._config, self._run, self._identity = settings, run, identity
        self._recorded_settings = config.recorded_settings(os.environ)
        self.chosen: str | None = None
        self._description: dict[str, Any] = {}
        notices.send(run.id, notices.RECORDING)

    def start_writer(self) -> None:
        """In a forked child too, which has none of its parent's threads or files."""
        self._paths: dict[str, bool] = {}
        self._is_chosen_anew = True
        self._has_stalled = False
        run, identity = self._run, self._identity
        others = {"folder": run.folder, "command": identity.command, "mxprof_version": __version__}
        texts = {
            "id_json": to_json(run.id),
            "job_json": to_json(identity.job),
            "host_json": to_json(identity.host),
            "other_members_json": to_json(others)[1:-1],
        }
        fields = {name: ffi.new("char[]", encode(text)) for name, text in texts.items()}
        fields.update(
            launcher=run.pid, start_unix_ns=run.start_unix_ns, max_size=self._config.max_size
        )
        if not lib.mxp_start(ffi.new("struct mxp_run *", fields)):
            raise RuntimeError("no thread could be started for the writer")

    def choose(self, filename: str | None) -> None:
        """Names the file for the next `open`. None means MXPROF_OUTPUT."""
        self.chosen = os.path.join(current_folder(), filename) if filename else None
        self._is_chosen_anew = True

    def open(self) -> None:
        """Moves to the chosen file, unless it is there already. A stalled disk holds it up once."""
        if not self._is_chosen_anew:
            return
        self._is_chosen_anew = False
        path = _usable(self.chosen or self._default_path())
        if lib.mxp_use_file(os.fsencode(path)):
            self.paths()
            notices.send(self._run.id, notices.RECORDING)
        elif not self._has_stalled:
            self._has_stalled = True
            warn(
                f"{path} could not be opened within seconds, so the program goes on "
                "without a timeline until it can. Set MXPROF_OUTPUT to a local disk"
            )
            self.describe()

    def listen(self) -> None:
        """For `mxprof record`, which must not take a file that this process has yet to open."""
        lib.mxp_listen(os.fsencode(self.chosen or self._default_path()))

    def paths(self) -> dict[str, bool]:
        """The files written so far, the latest last, and whether each replaced an earlier one."""
        health = native.health()
        path = os.fsdecode(ffi.string(health.path))
        if path:
            self._paths[path] = self._paths.pop(path, False) or health.replaced_another
        return self._paths

    def is_writing(self, path: str) -> bool:
        latest = os.fsdecode(ffi.string(native.health().path))
        return bool(latest) and os.path.realpath(latest) == os.path.realpath(path)

    def describe(self, **description: Any) -> None:
        """Says again who this process is, with any changes."""
        self._description.update(description)
        identity, pid = self._identity, os.getpid()
        python = ".".join(map(str, sys.version_info[:3]))
        info = {
            "role": identity.role,
            "rank": identity.rank,
            "engine": self._description["engine"],
            "missing": self._description["missing"] + [_OPENED_LATE] * self._has_stalled,
            "stacks": self._config.stacks,
            "sample_rate": self._description["sample_rate"],
            "gpu_times": self._config.gpu_times,
            "versions": {
                "mxnet": self._description["mxnet"],
                "python": python,
                "mxprof": __version__,
            },
            "command": identity.command,
            "host": identity.host,
            "parent_pid": os.getppid(),
            "cores": len(os.sched_getaffinity(0)),
            "cpu_quota": self._description["cpu_quota"],
            "processor": self._description["processor"],
            "settings": self._recorded_settings,
        }
        events = (
            {"ph": "M", "name": name, "pid": pid, "tid": pid, "args": args}
            for name, args in (("process_name", {"name": identity.title}), ("mxprof_info", info))
        )
        lib.mxp_describe_process(encode("".join(f"{to_json(event)},\n" for event in events)))

    def _default_path(self) -> str:
        identity = self._identity
        values = {"pid": os.getpid(), "rank": identity.launcher_rank or 0, "host": identity.host}
        name = config.PLACEHOLDER.sub(lambda match: str(values[match[1]]), self._config.output)
        return os.path.join(self._run.folder, name)


def _usable(path: str) -> str:
    """The path as the writer takes it, or "" for no file."""
    if not os.path.isabs(path):
        warn(
            f"cannot write {path}: the folder that it is relative to has been removed. The program "
            "goes on without a trace. Start it in another folder, or give an absolute path"
        )
        return ""
    path = os.path.normpath(path) + os.sep * path.endswith(os.sep)
    if path.lower().endswith(".gz") and not lib.mxp_can_compress():
        path = path[: -len(".gz")]
        warn(f"libz.so.1 is missing, so the trace goes to {path}, uncompressed. Install zlib")
    return "" if path == os.devnull else path
