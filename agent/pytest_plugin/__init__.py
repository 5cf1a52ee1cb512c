"""pytest loads this wherever mxprof is installed, so it does nothing until it is asked for."""

from __future__ import annotations

import os

import pytest

from .. import attach, variables


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("mxprof").addoption(
        "--mxprof",
        action="store_true",
        help="profile MXNet in each test, and check the budgets of mxprof marks",
    )


def _is_wanted(config: pytest.Config) -> bool:
    is_on = variables.parse_switch(os.environ.get(variables.AUTOSTART, ""))
    is_disabled = variables.is_disabled(os.environ)
    return bool(getattr(config.known_args_namespace, "mxprof", False) or is_on) and not is_disabled


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest.py, which may import MXNet."""
    if _is_wanted(early_config):
        os.environ.setdefault("MXPROF_QUIET", "1")  # the plugin has its own summary
        attach()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "mxprof(max_blocking_calls, max_syncs, max_ops, max_memory, max_operator_ms): with "
        "--mxprof, fail the test if its MXNet work goes over a budget",
    )
    if not _is_wanted(config):
        return
    attach()
    try:
        from .profiling import Profiling
    except ImportError as error:
        raise pytest.UsageError(
            f"mxprof cannot profile here ({error}). `mxprof doctor` says why"
        ) from None
    config.pluginmanager.register(Profiling(config), "mxprof-profiling")
