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
from ..import_watch import watch
from ..originals import os
from ..reports.escape import printable
from . import costs

_TESTS_SHOWN = 10
_MAX_NAME = 16_000  # characters, so that the table of names never cuts off the run's number
_NO_ROOM = "the table of names has no room for more tests. Run fewer in one process, as with -n"
_FIELDS = ("operator_ms", "operators", "blocking_calls", "blocked_ms", "bytes_at_peak")


class Profiling:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._runs: collections.Counter[str] = collections.Counter()
        self._tests: list[int] = []
        self._running = self._span = 0
        self._blind_spot: str | None = None
        self._rows: list[list[Any]] = []
        self._files: list[str] = []
        watch("mxnet.base", lambda _: self._open_span())  # a test may be the first to import it

    def _open_span(self) -> None:
        if self._running:
            self._span = lib.mxp_task_begin(lib.CAT_TEST, 0, self._running)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        """Fixtures are left out: a shared one would be charged to whichever test came first."""
        name = item.nodeid[:_MAX_NAME]
        self._runs[name] += 1
        again = f" (run {self._runs[name]})" if self._runs[name] > 1 else ""
        self._running = native.intern(lib.TEXT_TEST, name + again)
        self._blind_spot = _blind_spot(item)
        if self._running == lib.LOST_TEXT:  # other tests would get the same id, and share its costs
            self._running, self._blind_spot = 0, _NO_ROOM
        self._tests.append(self._running)
        lib.mxp_set_test(self._running)
        self._open_span()
        yield
        lib.mxp_task_end(self._span)
        lib.mxp_set_test(0)
        self._running = self._span = 0
        self._blind_spot = self._blind_spot or _blind_spot(item)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if report.when == "call" and report.passed and (problems := self._problems(item)):
            report.outcome = "failed"
            report.longrepr = "mxprof: " + "\n".join(problems)

    def _problems(self, item: pytest.Item) -> list[str]:
        budgets: dict[str, float] = {}
        try:
            for mark in reversed(list(item.iter_markers("mxprof"))):  # the closest wins
                budgets.update(costs.read_budgets(mark.args, mark.kwargs))
        except ValueError as error:
            return [str(error)]
        if not budgets:
            return []
        if self._blind_spot:
            return [f"the budgets cannot be checked: {self._blind_spot}"]
        if not costs.wait_for_operators(self._tests[-1:]):
            return ["the budgets cannot be checked: the test's operators have not ended in minutes"]
        return list(costs.overruns(costs.by_line(self._tests[-1]), budgets))

    def pytest_sessionfinish(self) -> None:
        costs.wait_for_operators(self._tests)
        for test in self._tests:
            if lines := costs.by_line(test):
                self._rows.append([*(costs.total(lines, f) for f in _FIELDS), native.text_of(test)])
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
        for ms, count, calls, blocked, peak, name in sorted(self._rows)[::-1][:_TESTS_SHOWN]:
            write(
                f"{units.duration(ms):>10} {count:>9,.0f} {calls:>9,.0f} "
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
