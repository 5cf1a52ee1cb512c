"""Python 3.7 captures. What reads traces says that it needs a newer one."""

import pytest

from harness import clean_env, run_command

TEST = """
import pytest
@pytest.mark.mxprof(max_syncs=0)
def test_sync():
    import mxnet
    mxnet.nd.ones(1).asnumpy()
"""


@pytest.fixture(scope="module")
def old(new_environment, wheel):
    environment = new_environment("3.7")
    environment.install(wheel, "pytest")
    environment.add_mxnet()
    return environment


def attempt(environment, program, *arguments, **variables):
    command = [environment.prefix / "bin" / program, *arguments]
    return run_command(environment.folder, command, clean_env(PYTHONPATH=None, **variables))


def test_the_wheel_captures_what_a_newer_python_reads(old, installed):
    assert "dot" in installed.run("mxprof", "summary", old.check_main_job()).stdout
    assert "- operator times (ok): come from the tap" in old.run("mxprof", "doctor").stdout


def test_each_way_to_read_says_what_it_needs(old):
    for command in (["mxprof", "summary", "x.json"], ["python", "-m", "mxprof", "diff"]):
        done = attempt(old, *command)
        (line,) = done.stderr.splitlines()
        assert done.returncode == 2 and "needs Python 3.8" in line and "newer Python" in line
    for call in ("summarize('x.json')", "load_ipython_extension(None)"):
        code = f"import mxprof\ntry: mxprof.{call}\nexcept mxprof.UserError as error: print(error)"
        assert "needs Python 3.8" in old.run("python", "-c", code).stdout
    assert "summary" in old.run("mxprof", "--help").stdout


def test_pytest_runs_and_checks_budgets_when_asked(old):
    (old.folder / "test_sync.py").write_text(TEST)
    assert "1 passed" in old.run("pytest", "--strict-markers").stdout
    done = attempt(old, "pytest", "--mxprof")
    assert done.returncode == 1 and "max_syncs" in done.stdout and "costliest" in done.stdout
