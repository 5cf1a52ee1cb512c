"""Records one cell at a time, and leaves the process and its environment as they were between."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import time
from typing import TYPE_CHECKING, Iterator, Mapping

from .. import bootstrap, variables

if TYPE_CHECKING:
    from ..capture.detour import Detour

_CHILDREN_WRITE_SECONDS = 0.15  # a little over a writer's period


@contextlib.contextmanager
def _environment(values: Mapping[str, str]) -> Iterator[None]:
    """What the cell itself sets meanwhile stays."""
    earlier = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if os.environ.get(name) == values[name]:
                os.environ.pop(name) if value is None else os.environ.update({name: value})
        bootstrap.export_variables()


class Recorder:
    def __init__(self) -> None:
        self._path = ""
        self._start_unix_ns = 0
        self._detour: Detour | None = None
        self._for_children = contextlib.ExitStack()
        bootstrap.stand_by(self._around_start)

    def wait_for_earlier_cells(self) -> None:
        """Or this cell's waits, and its memory, would be those of their operators."""
        if session := bootstrap.current_session():
            from ..capture import engine_queue

            engine_queue.wait(session.base._LIB)

    def begin(self, path: str) -> None:
        self._path, self._start_unix_ns = path, time.time_ns()
        self._record()

    @contextlib.contextmanager
    def _around_start(self) -> Iterator[None]:
        """MXNet is being imported, perhaps by the cell. The agent must read the user's settings."""
        self._for_children.close()
        yield
        if self._path:
            self._record()

    def _record(self) -> None:
        for_children = {
            **bootstrap.withheld_variables,
            variables.AUTOSTART: variables.ON_FOR_AGENT_ONLY,
            variables.PARENT: str(os.getpid()),
            "MXPROF_OUTPUT": self._path,
        }
        self._for_children.enter_context(_environment(for_children))
        if session := bootstrap.current_session():
            from ..capture.detour import Detour

            self._detour = Detour(session, self._path)
            self._detour.begin(self._start_unix_ns)

    def end(self, waits: bool) -> list[str]:
        """Returns what the summary should say about the recording."""
        detour, self._detour, self._path = self._detour, None, ""
        self._for_children.close()
        if not detour:
            return []
        notes = []
        try:
            if waits:
                detour.wait_for_engine()
        except KeyboardInterrupt:
            waits = False
        except RuntimeError as error:
            notes.append(f"As the cell ended, {error}")
        finally:
            if not detour.end():
                notes.append("The cell gave mx.profiler a file, so the rest of its work is there.")
        if not waits:
            notes.append(
                "The cell was interrupted, so operators that were still queued are missing."
            )
        if multiprocessing.active_children():
            time.sleep(_CHILDREN_WRITE_SECONDS)
        return notes
