"""The hooks that run when the plugin is asked for."""

from __future__ import annotations

import collections
import sys
from typing import Any, Generator

import pytest

from .. import units
from ..capture import config as settings
from ..capture import native, session
from ..capture.native import lib
from ..originals import os
from ..reports.escape import printable
from . import costs
from .meter import Meter
from .verdicts import Verdicts

_TESTS_SHOWN = 10
_MAX_NAME = 16_000  # characters, so that the table of names never cuts off the run's number
_NO_ROOM = "the table of names has no room for more tests. Run fewer in one process, as with -n"
_NO_END = "the test's operators have not ended in minutes"
_FIELDS = ("operator_ms", "operators", "blocking_calls", "blocked_ms", "bytes_at_peak", "launches")


class Profiling:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._runs: collections.Counter[str] = collections.Counter()
        self._tests: list[int] = []  # the latest, and those whose operators are still queued
        self._meter = Meter()
        self._blind_spot: str | None = None
        self._rows: list[list[Any]] = []
        self._files: list[str] = []
        config.pluginmanager.register(Verdicts(self._overruns), "mxprof-verdicts")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        while self._tests and not lib.mxp_test_pending(self._tests[0]):
            self._settle(self._tests.pop(0))
        name = item.nodeid[:_MAX_NAME]
        self._runs[name] += 1
        again = f" (run {self._runs[name]})" if self._runs[name] > 1 else ""
        test = native.intern(lib.TEXT_TEST, name + again)
        self._blind_spot = _blind_spot(item)
        if test == lib.LOST_TEXT:  # other tests would get the same id, and share its costs
            test, self._blind_spot = 0, _NO_ROOM
        self._tests.append(test)
        with self._meter.charging(test, getattr(item, "instance", None)):
            yield
        self._blind_spot = self._blind_spot or _blind_spot(item)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_fixture_setup(self) -> Generator[None, Any, None]:
        """A test can ask for a fixture while it runs."""
        with self._meter.paused():
            yield

    def _overruns(self, item: pytest.Item) -> list[str]:
        """Raises a ValueError that says why the budgets cannot be checked."""
        if self._meter.test:  # the report is a subtest's, and a budget is for the whole test
            return []
        budgets: dict[str, float] = {}
        for mark in reversed(list(item.iter_markers("mxprof"))):  # the closest wins
            budgets.update(costs.read_budgets(mark.args, mark.kwargs))
        if not budgets:
            return []
        if self._blind_spot or not costs.wait_for_operators(self._tests[-1:]):
            raise ValueError(f"the budgets cannot be checked: {self._blind_spot or _NO_END}")
        return list(costs.overruns(costs.by_line(self._tests[-1]), budgets))

    def _settle(self, test: int) -> None:
        lines = costs.by_line(test)
        if lines:
            row = [*(costs.total(lines, field) for field in _FIELDS), native.text_of(test)]
            self._rows = sorted([*self._rows, row])[-_TESTS_SHOWN:]
        lib.mxp_forget_test(test)

    def pytest_sessionfinish(self) -> None:
        costs.wait_for_operators(self._tests)
        for test in self._tests:
            self._settle(test)
        if session.current:
            session.current.flush()
            self._files += session.current.output.paths()
        if hasattr(self._config, "workeroutput"):
            self._config.workeroutput["mxprof"] = [self._rows, self._files]

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        """A pytest-xdist worker has finished."""
        rows, files = getattr(node, "workeroutput", {}).get("mxprof", ([], []))
        self._rows += rows
        self._files += files

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("mxprof: costliest tests")
        write = terminalreporter.write_line
        if self._rows:
            write(f"{'operators':>10} {'count':>9} {'blocking':>9} {'blocked':>10} {'memory':>10}")
        else:
            write("No test used MXNet.")
        costliest = sorted(self._rows)[::-1][:_TESTS_SHOWN]
        for ms, count, calls, blocked, peak, launches, name in costliest:
            time = "unknown" if launches else units.duration(ms)
            write(
                f"{time:>10} {count:>9,.0f} {calls:>9,.0f} "
                f"{units.duration(blocked):>10} {units.size(peak):>10}  {printable(name)}"
            )
        for path in dict.fromkeys(self._files):
            write(f"trace: {printable(os.path.relpath(path))}")


def _blind_spot(item: pytest.Item) -> str | None:
    """Why a test's costs would be too low."""
    current = session.current
    if item.get_closest_marker("mxprof") is None or "mxnet.base" not in sys.modules:
        return None
    if current is None:
        return "the agent did not start. `mxprof doctor` says why"
    if current.tap.engine != "tap":
        return "MXNet's own profiler does not say which test queued an operator. See mxprof doctor"
    everything = settings.Config().mode
    if current.mode & everything != everything:
        return (
            "recording is paused or partial. Unset MXPROF_START, MXPROF_STEPS and "
            "MXNET_PROFILER_MODE, and leave mx.profiler running"
        )
    return None
