import pytest

import harness


def pytest_sessionstart(session):
    if not hasattr(session.config, "workerinput"):
        harness.cache_generated_code()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        is_unit_or_core = item.path.parent.name == "unit" or item.get_closest_marker("core")
        if is_unit_or_core and not item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.fast)
        # Tests that share a module's fixture go to one worker, so that it is made once.
        fixtures = item._fixtureinfo.name2fixturedefs.values()
        if any(definitions[-1].scope == "module" for definitions in fixtures):
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_sessionfinish():
    harness.stop_fork_servers()


@pytest.fixture(scope="session")
def cpu_clock(tmp_path_factory):
    """Variables for a run whose assertions compare durations. See native/cpu_clock.c."""
    return {"LD_PRELOAD": harness.compile_c(tmp_path_factory.mktemp("clock"), "cpu_clock.c")}
