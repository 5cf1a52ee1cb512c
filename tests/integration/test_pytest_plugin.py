"""The pytest plugin, in real pytest runs."""

import re
import sys

import pytest

from harness import Trace, program_env, run_command

SUITE = """\
import pytest

@pytest.fixture
def nd():
    from mxnet import nd
    return nd

@pytest.mark.mxprof(max_ops=100, max_syncs=0, max_memory="1GB", max_operator_ms=600_000)
def test_within():
    from mxnet import nd
    nd.exp(nd.ones(4))

def test_leaves_work_queued(nd):
    x = nd.ones((1200, 1200))
    for _ in range(4):
        nd.dot(x, x)

@pytest.mark.mxprof(max_ops=1)
def test_waits_for_the_others_work(nd):
    nd.ones(1).asnumpy()

@pytest.mark.mxprof(max_syncs=2)
def test_syncs(nd):
    for _ in range(3):
        bool(nd.ones(1))  # sync

@pytest.mark.mxprof(max_blocking_calls=1, max_syncs=1)
def test_copies_in(nd):
    nd.array([1]).asnumpy()  # copy

@pytest.mark.mxprof(max_ops=2, max_operator_ms=0)
def test_ops(nd):
    nd.ones(1) + 1 + 1  # operators

@pytest.mark.mxprof(max_memory="3.9 MB")
def test_memory(nd):
    nd.ones(1_000_000)  # memory

@pytest.mark.mxprof(max_sync=1)
def test_misspelt():
    pass
"""


def run_pytest(folder, *arguments, suite=SUITE, **variables):
    (folder / "test_suite.py").write_text(suite)
    others = ["-p", "no:hypothesispytest", "-p", "no:cacheprovider"]  # slow to start
    command = [sys.executable, "-m", "pytest", "--strict-markers", "-rf", *others, *arguments]
    return run_command(folder, command, program_env(**variables))


def line_of(marker):
    return f"test_suite.py:{SUITE[: SUITE.index(marker)].count(chr(10)) + 1}"


@pytest.mark.parametrize(
    "arguments, variables, conftest",
    [
        (["--mxprof"], {}, ""),
        (["--mxprof", "-n", "2"], {}, "import mxnet\nmxnet.nd.ones(1) + 1\n"),
        ([], {"MXNET_PROFILER_AUTOSTART": 1}, "import mxnet\n"),
    ],
    ids=["flag", "xdist", "variable"],
)
def test_budgets_spans_and_the_costliest_tests(tmp_path, cpu_clock, arguments, variables, conftest):
    (tmp_path / "conftest.py").write_text(conftest)
    done = run_pytest(tmp_path, *arguments, **variables, **cpu_clock)
    failed = set(re.findall(r"FAILED test_suite.py::(\w+)", done.stdout))
    over = {"test_syncs", "test_copies_in", "test_ops", "test_memory"}
    assert failed == {*over, "test_misspelt"}, done.stdout
    for message, share, marker in (
        ("max_syncs is 2, but the test used 3", "3", "# sync"),
        ("max_blocking_calls is 1, but the test used 2", "2", "# copy"),
        ("max_syncs is 1, but the test used 2", "2", "# copy"),
        ("max_ops is 2, but the test used 3", "3", "# operators"),
        ("max_memory is 3.9 MB, but the test used 4.0 MB", "4.0 MB", "# memory"),
    ):
        assert re.search(rf"{message}\n +{share}  {line_of(marker)}\n", done.stdout)
    assert "max_operator_ms is 0 ms" in done.stdout and "no budget max_sync." in done.stdout
    costliest = done.stdout.split("mxprof: costliest tests")[1].splitlines()[2]
    assert costliest.endswith("test_suite.py::test_leaves_work_queued")

    trace = Trace(tmp_path / "profile.json")
    assert trace.counts("test")["test_suite.py::test_within"] == 1
    tests = [span["args"]["test"] for span in trace.spans("operator", "dot")]
    assert tests == ["test_suite.py::test_leaves_work_queued"] * 4


def test_inert_unless_asked_for(tmp_path):
    check = (
        "import sys\ndef pytest_sessionfinish():\n"
        "    assert 'wrapt' not in sys.modules and 'mxprof.capture.hooks' not in sys.modules\n"
    )
    (tmp_path / "conftest.py").write_text(check)
    done = run_pytest(tmp_path)
    assert done.returncode == 0 and "costliest" not in done.stdout
    assert not (tmp_path / "profile.json").exists()


def test_a_budget_that_cannot_be_measured_does_not_pass(tmp_path):
    done = run_pytest(tmp_path, "--mxprof", "-k", "test_within", MXPROF_START="paused")
    assert done.returncode == 1 and "cannot be checked: recording is paused" in done.stdout


FULL_TABLE = """
import pytest
from mxnet import nd
from mxprof.capture.native import intern, lib

def fill(kind):
    for number in range(20_000):
        intern(kind, f"{kind} {number:01000}")

def test_markers_fill_the_table():
    fill(lib.TEXT_MARK)

@pytest.mark.mxprof(max_syncs=1)
@pytest.mark.parametrize("name", ["a", "b", "c" * 70_000 + "1", "c" * 70_000 + "2"])
def test_waits_once(name):
    nd.ones(1).asnumpy()

def test_tests_fill_their_own_room():
    fill(lib.TEXT_TEST)

@pytest.mark.mxprof(max_syncs=1)
def test_without_a_name():
    pass
"""


def test_tests_never_share_a_budget(tmp_path):
    done = run_pytest(tmp_path, "--mxprof", suite=FULL_TABLE)
    assert re.findall(r"FAILED test_suite.py::(\w+)", done.stdout) == ["test_without_a_name"]
    assert "6 passed" in done.stdout and "no room for more tests" in done.stdout
