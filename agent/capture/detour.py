"""Records a part of the program in a file of its own, as if it were a whole run."""

from __future__ import annotations

from ..originals import os
from . import engine_queue
from .native import lib
from .session import Session


class Detour:
    """Afterwards the session goes on as before. Its own file has a gap for that time."""

    def __init__(self, session: Session, path: str) -> None:
        self._session, self._path = session, path
        self._was_running, self._earlier_choice = session.is_running, session.output.chosen
        self._earlier_steps = dict(vars(session.steps))

    def begin(self, start_unix_ns: int) -> None:
        session, steps = self._session, self._session.steps
        session.set_running(False)
        session.catch_up()
        steps.window, steps.has_optimizer = None, False
        steps.reset()
        session.lead_workers_to(self._path)
        # A file that is entered in a pause has no start-up.
        session.output.choose(os.devnull)
        session.set_running(True)
        session.output.choose(self._path)
        lib.mxp_set_run_start(start_unix_ns)  # the new file's times count from it
        session.output.open()
        lib.mxp_set_run_start(session.run.start_unix_ns)

    def wait_for_engine(self) -> None:
        engine_queue.wait(self._session.base._LIB)

    def end(self) -> bool:
        """False where the program has chosen another file meanwhile, which then stays in use."""
        session, output = self._session, self._session.output
        session.lead_workers_to(self._earlier_choice or "")
        has_stayed = output.chosen == self._path
        if has_stayed:
            session.set_running(False)
            session.catch_up()
            output.choose(os.devnull)
            output.open()
            output.choose(self._earlier_choice)
        lib.mxp_flush()
        output.paths().pop(self._path, None)
        session.steps.reset()
        vars(session.steps).update(self._earlier_steps)
        session.set_running(self._was_running)
        return has_stayed
