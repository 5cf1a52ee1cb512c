"""The pytest plugin, in real pytest runs."""

import re
import sys
from xml.etree import ElementTree

import pytest

from harness import Trace, encloses, program_env, run_command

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


FIXTURES = """
import unittest
import pytest

pytestmark = pytest.mark.mxprof(max_ops=2, max_syncs=2, max_memory=1000)

def prepare(*_):
    from mxnet import nd
    nd.ones(10_000).wait_to_read()

def own():
    from mxnet import nd
    nd.zeros(1).asnumpy()

@pytest.fixture
def inner():
    prepare()
    yield
    prepare()

@pytest.fixture
def outer(request):
    request.getfixturevalue("inner")
    prepare()

@pytest.fixture
def broken():
    prepare()
    raise KeyError

def test_a_fixture_imports_mxnet(request):
    request.getfixturevalue("outer")
    own()
    own()

def test_a_fixture_fails(request):
    own()
    with pytest.raises(KeyError):
        request.getfixturevalue("broken")
    own()

class TestXunit:
    setup_class = teardown_class = setup_method = teardown_method = prepare

    def test_it(self):
        own()
        own()

class TestUnit(unittest.TestCase):
    setUpClass = tearDownClass = classmethod(prepare)
    setUp = tearDown = prepare

    def test_it(self):
        self.addCleanup(prepare)
        own()
        self.doCleanups()
        self.addCleanup(prepare)
        own()

class TestAsync(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.addAsyncCleanup(self.asyncTearDown)
        prepare()

    async def asyncTearDown(self):
        prepare()

    async def test_it(self):
        own()
        own()
"""


def test_fixtures_are_in_neither_the_budget_nor_the_spans(tmp_path):
    done = run_pytest(tmp_path, "--mxprof", suite=FIXTURES)
    assert "5 passed" in done.stdout, done.stdout
    trace = Trace(tmp_path / "profile.json")
    assert not any("test" in span["args"] for span in trace.spans("operator", "_ones"))
    waits = trace.spans("blocking")
    assert len(waits) > 10
    inside = {name: [] for name in trace.counts("test")}
    for span in trace.spans("test"):
        inside[span["name"]] += [wait["name"] for wait in waits if encloses(span, wait)]
    assert list(inside.values()) == [["asnumpy"] * 2] * 5


XFAIL = """
import unittest
import pytest
from mxnet import nd

xfail, mxprof = pytest.mark.xfail, pytest.mark.mxprof
pytestmark = mxprof(max_syncs=0)

def sync():
    nd.ones(1).asnumpy()

@xfail(strict=True)
def test_xfailed_strict(): sync()

@xfail
def test_xfailed_lenient(): sync()

@xfail(raises=AssertionError)
def test_xfailed_raises(): sync()

def test_xfailed_from_inside(request):
    request.applymarker(xfail)
    sync()

@xfail(raises=KeyError)
def test_xfailed_by_its_own_error():
    sync()
    raise KeyError

@xfail(raises=KeyError)
def test_over_raises(): sync()

@xfail(False, reason="elsewhere")
def test_over_condition(): sync()

@xfail
def test_passed_lenient(): pass

@xfail(strict=True)
def test_strict(): pass

@xfail
@mxprof(max_sync=0)
def test_malformed_lenient(): pass

@xfail(strict=True)
@mxprof(max_sync=0)
def test_malformed_strict(): pass

@xfail
@mxprof(max_sync=0)
def test_malformed_and_failing(): assert False

class TestUnit(unittest.TestCase):
    @xfail(strict=True)
    def test_xfailed_method(self): sync()

    @unittest.expectedFailure
    def test_xfailed_expected(self): sync()

    @unittest.expectedFailure
    def test_unexpected(self): pass

    @unittest.expectedFailure
    @mxprof(max_sync=0)
    def test_malformed_expected(self): pass

    def test_own_error(self):
        sync()
        raise KeyError

    def test_over_once(self):
        for number in range(2):
            with self.subTest(number):
                sync()

@xfail
def test_unmeasured():
    import mxnet
    mxnet.profiler.pause()
"""
OUTCOMES = {
    "xfailed": "pytest.xfail",
    "passed": "",
    "over": "over budget: max_syncs is 0",
    "strict": "XPASS(strict)",
    "malformed": "no budget max_sync.",
    "unexpected": "Unexpected success",
    "own": "KeyError",
    "unmeasured": "cannot be checked",
}


def outcomes(folder, *arguments):
    run_pytest(folder, "--mxprof", "--junitxml=out.xml", *arguments, suite=XFAIL)
    return {
        case.get("name"): [part.get("type") or part.get("message") for part in case]
        for case in ElementTree.parse(folder / "out.xml").iter("testcase")
    }


@pytest.mark.parametrize("arguments", [[], ["-n", "1"]], ids=["alone", "xdist"])
def test_xfail_excuses_an_overrun_but_no_unchecked_budget(tmp_path, arguments):
    found = outcomes(tmp_path, *arguments)
    assert len(found) == XFAIL.count("def test_")
    for name, messages in found.items():
        expected = OUTCOMES[name.split("_")[1]]
        assert [expected in message for message in messages] == [True] * bool(expected), name


def test_runxfail_shows_the_overruns(tmp_path):
    found = outcomes(tmp_path, "--runxfail", "-k", "xfailed and not own_error")
    assert [OUTCOMES["over"] in message for (message,) in found.values()] == [True] * 6
