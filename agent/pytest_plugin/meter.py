"""Which test is being charged. Its spans in the trace cover the same periods.

Fixtures are left out: a shared one would be charged to whichever test came first.
"""

from __future__ import annotations

import contextlib
from typing import Iterator

from ..capture.native import lib
from ..import_watch import watch

# unittest runs its fixtures through these, the asynchronous ones too, inside pytest's call.
_UNITTEST_FIXTURES = ("_callSetUp", "_callTearDown", "_callCleanup")


class Meter:
    def __init__(self) -> None:
        self.test = 0
        self._span = self._pauses = 0
        watch("mxnet.base", lambda _: self._update())  # a test may be the first to import it

    def _update(self) -> None:
        charged = 0 if self._pauses else self.test
        lib.mxp_task_end(self._span)
        lib.mxp_set_test(charged)
        self._span = lib.mxp_task_begin(lib.CAT_TEST, 0, charged) if charged else 0

    @contextlib.contextmanager
    def charging(self, test: int, instance: object) -> Iterator[None]:
        """`instance` is the object whose method the test is, if any."""
        names = [name for name in _UNITTEST_FIXTURES if hasattr(type(instance), name)]
        for name in names:
            vars(instance)[name] = self.paused()(getattr(instance, name))
        self.test = test
        self._update()
        try:
            yield
        finally:
            self.test = 0
            self._update()
            for name in names:
                vars(instance).pop(name, None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        self._update()
        try:
            yield
        finally:
            self._pauses -= 1
            self._update()
