import os
import shutil
import tempfile

import pytest
from gate_runs import training_run

import harness
from mxprof.commands import main


def pytest_configure(config):
    """What `mxprof machine` has kept in the real cache must not reach a test."""
    real = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    os.environ.setdefault("PLAYWRIGHT_BROWSERS_PATH", os.path.join(real, "ms-playwright"))
    os.environ.setdefault("PIP_CACHE_DIR", os.path.join(real, "pip"))
    empty = os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(prefix="mxprof-test-")
    config.add_cleanup(lambda: shutil.rmtree(empty, ignore_errors=True))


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


@pytest.fixture
def gate_command(tmp_path, monkeypatch, capfd):
    """Runs a command beside a base.json and a head.json with one more sync."""
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_ACTIONS", "GITHUB_WORKSPACE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / ".git").mkdir()
    training_run().write(tmp_path / "base.json")
    training_run(peek=lambda step: 1).write(tmp_path / "head.json")

    def run_main(*arguments, status=0):
        found = main([str(argument) for argument in arguments])
        printed = capfd.readouterr()
        assert found == status, printed
        return printed

    return run_main


@pytest.fixture(scope="session")
def cpu_clock(tmp_path_factory):
    """Variables for a run whose assertions compare durations. See native/cpu_clock.c."""
    return {"LD_PRELOAD": harness.compile_c(tmp_path_factory.mktemp("clock"), "cpu_clock.c")}


@pytest.fixture(scope="module")
def browser():
    # Not every environment that runs tests has Playwright.
    from browser import find_browser
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=harness.TIMEOUT * 1000)
    with sync_playwright() as playwright:
        chromium = find_browser(playwright)
        assert chromium, "these tests need Chromium. `make test` installs it"
        yield playwright.chromium.launch(executable_path=chromium, timeout=harness.TIMEOUT * 1000)


@pytest.fixture
def open_report(browser, tmp_path):
    """Also checks that the page asks for nothing but itself, and logs no error."""
    report, requests, complaints = tmp_path / "report.html", [], []

    def open_page(trace, *arguments, **options):
        assert main(["report", str(trace), "-o", str(report), *arguments]) == 0
        page = browser.new_page(offline=True, **options)
        page.set_default_timeout(harness.TIMEOUT * 1000)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda detail: complaints.append(str(detail)))
        page.goto(report.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert (set(requests), complaints) == ({report.as_uri()}, [])
