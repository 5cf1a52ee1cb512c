"""Puts what the budgets say into a test's report, on either side of pytest's handling of xfail."""

from __future__ import annotations

from typing import Any, Callable, Generator

import pytest


class Verdicts:
    def __init__(self, overruns: Callable[[pytest.Item], list[str]]) -> None:
        """`overruns` raises a ValueError if the budgets cannot be checked."""
        self._overruns = overruns
        self._unchecked = ""
        self._has_passed = False

    @pytest.hookimpl(hookwrapper=True, trylast=True, specname="pytest_runtest_makereport")
    def pytest_before_xfail(self, item: pytest.Item, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        is_expected = _is_unexpected_success(call)
        self._has_passed, self._unchecked = report.passed or is_expected, ""
        if report.when != "call" or report.skipped:
            return
        try:
            overruns = self._overruns(item)
        except ValueError as error:
            self._unchecked = str(error)
            return
        if overruns and self._has_passed:
            _fail(report, "\n".join(overruns))
            # xfail goes by the exception, whatever the report says.
            kind = pytest.xfail.Exception if is_expected else AssertionError
            call.excinfo = _caught(kind(overruns[0]))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True, specname="pytest_runtest_makereport")
    def pytest_after_xfail(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        if self._unchecked and (self._has_passed or hasattr(report, "wasxfail")):
            vars(report).pop("wasxfail", None)
            _fail(report, self._unchecked)
        if self._has_passed and report.failed:
            call.excinfo = None  # --pdb would open on a frame of the plugin's


def _is_unexpected_success(call: Any) -> bool:
    """How pytest reports a test that passed under unittest's expectedFailure."""
    error = call.excinfo and call.excinfo.value
    return isinstance(error, pytest.fail.Exception) and error.msg == "Unexpected success"


def _fail(report: Any, message: str) -> None:
    report.outcome, report.longrepr = "failed", f"mxprof: {message}"


def _caught(error: BaseException) -> pytest.ExceptionInfo[BaseException]:
    try:
        raise error
    except type(error):
        return pytest.ExceptionInfo.from_current()
