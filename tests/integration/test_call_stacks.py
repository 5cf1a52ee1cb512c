"""Each dispatch, operator, wait and allocation knows its whole Python stack."""

import json

import pytest

from harness import attached, forked

pytestmark = pytest.mark.core

TWO_CALLERS = """
import contextlib
from mxnet import nd
def work(x):
    y = nd.exp(x)  # queues
    y.wait_to_read()  # waits
    return y
def left():
    return work(nd.ones((100, 100)))  # in left
@contextlib.contextmanager
def right():
    yield work(nd.ones((300, 100)))  # in right
for _ in range(2):  # the second time, the stack is known
    kept = left()  # calls left
    with right() as also_kept:  # calls right
        pass
"""


@pytest.fixture(scope="module")
def two_callers(tmp_path_factory):
    return forked(tmp_path_factory.mktemp("two_callers"), TWO_CALLERS)


@pytest.mark.parametrize(
    ("category", "name", "marker"),
    [
        ("dispatch", "exp", "# queues"),
        ("operator", "exp", "# queues"),
        ("blocking", None, "# waits"),
    ],
)
def test_one_line_has_a_stack_for_each_caller(two_callers, category, name, marker):
    run, trace = two_callers, two_callers.trace
    spans = [span for span in trace.spans(category, name) if span["args"].get("src")]
    assert {span["args"]["src"] for span in spans} == {run.src(marker)}
    assert [trace.lines_of(span) for span in spans] == [
        [
            ("<module>", run.src(f"# calls {side}")),
            (side, run.src(f"# in {side}")),
            ("work", run.src(marker)),
        ]
        for side in ("left", "right") * 2
    ]


def test_a_stack_has_the_frames_of_libraries_and_none_of_the_agents(two_callers):
    trace = two_callers.trace
    frames = trace.frames_of(trace.spans("operator", "exp")[-1])
    start = [frame["path"] for frame in frames].index("script.py")
    described = [(f["function"], f["owner"], f.get("generator")) for f in frames[start:]]
    assert described[:5] == [
        ("<module>", "user", None),
        ("__enter__", "library", None),
        ("right", "user", True),
        ("work", "user", None),
        ("exp", "mxnet", None),
    ]
    assert frames[start + 3]["first_line"] == 3
    agents = ("source_lines.py", "dispatch.py", "wrappers.py")
    assert not [f for f in trace.metadata("mxprof_frame") if f["args"]["path"].endswith(agents)]


def test_memory_at_the_peak_is_divided_by_stack(two_callers):
    trace = two_callers.trace
    (process,) = trace.metadata("mxprof_process")
    memory = process["args"]["memory"]["cpu/0"]
    owners = memory["stacks_at_peak"]
    assert sum(owner["bytes"] for owner in owners) == memory["peak_bytes"]
    by_side = {
        trace.lines_of({**process, "args": owner})[1][0]: owner["bytes"]
        for owner in owners
        if owner.get("operator") == "exp"
    }
    assert by_side == {"left": 40_000, "right": 240_000}


def test_stacks_can_be_switched_off_and_lines_stay(tmp_path):
    run = attached(tmp_path, TWO_CALLERS, MXPROF_STACKS="off", MXPROF_SAMPLE_RATE=0)
    assert '"stack":' not in run.path.read_text() and not run.trace.metadata("mxprof_frame")
    assert {s["args"]["src"] for s in run.trace.spans("operator", "exp")} == {run.src("# queues")}
    info = run.trace.metadata("mxprof_info")[-1]["args"]
    assert (info["stacks"], info["sample_rate"]) == (False, 0) and "not sampled" not in run.stderr


def test_a_stack_holds_names_but_no_source_text_or_value(tmp_path):
    script = """
        from mxnet import nd
        source = '''def größe_日本(password="hunter2"):
            "A secret docstring"
            nd.ones(3)  # a secret comment
        '''
        exec(compile(source, '/we"ird\\n;\\udcff.py', "exec"))
        größe_日本()
    """
    run = forked(tmp_path, script)
    frames = run.trace.frames_of(run.trace.only("dispatch"))
    (frame,) = [frame for frame in frames if frame["function"] == "größe_日本"]
    assert frame["path"] == '/we"ird\n;\\xff.py'
    assert not any(word in json.dumps(run.trace.events) for word in ("hunter2", "secret"))


def test_code_that_a_library_compiles_from_a_string_is_not_the_users(tmp_path):
    script = """
        import numpy
        from mxnet import nd
        class Lazy:
            __array__ = nd.ones(3).asnumpy
        numpy.concatenate([Lazy()])  # converts
    """
    run = forked(tmp_path, script)
    assert {span["args"]["src"] for span in run.trace.spans("blocking")} == {run.src("# converts")}


def test_a_very_deep_stack_keeps_its_innermost_frames(tmp_path):
    script = """
        import sys
        from mxnet import nd
        sys.setrecursionlimit(10_000)
        def descend(depth):
            return descend(depth - 1) if depth else nd.ones(3)
        descend(5000)
    """
    run = forked(tmp_path, script)
    frames = run.trace.frames_of(run.trace.only("dispatch"))
    assert len(frames) == 1025 and frames[0]["function"] == "(outer frames)"
    assert frames[-1]["owner"] == "mxnet" and not run.warnings


@pytest.mark.slow
def test_a_full_tree_says_so_and_keeps_each_operators_line(tmp_path):
    script = """
        import random
        from mxnet import nd
        def turn(depth):
            if not depth:
                return nd.ones(3)  # queues
            if random.random() < 0.5:
                return turn(depth - 1)
            return turn(depth - 1)
        for _ in range(200):
            turn(500).wait_to_read()
    """
    run = forked(tmp_path, script)
    trace, (warning,) = run.trace, run.warnings
    assert "(too many stacks)" in warning and trace.recordings()[0]["lost_stacks"]
    assert len(trace.metadata("mxprof_frame")) < 65_536 + 16_384
    operators = trace.spans("operator")
    assert [span["args"]["src"] for span in operators] == [run.src("# queues")] * 200
    assert trace.frames_of(operators[-1])[0]["function"] == "(too many stacks)"
    assert trace.lines_of(operators[-1])[1:] == [("turn", run.src("# queues"))]


def test_new_code_at_the_address_of_old_code_has_its_own_name(tmp_path):
    script = """
        from mxnet import nd
        for number in range(300):
            scope = {"nd": nd}
            exec(f"def made_{number}(): nd.ones(3)", scope)
            scope.pop(f"made_{number}")()
    """
    trace = forked(tmp_path, script).trace
    stacks = [trace.frames_of(span) for span in trace.spans("dispatch")]
    names = [f["function"] for frames in stacks for f in frames if "made_" in f["function"]]
    assert names == [f"made_{number}" for number in range(300)]


def test_operators_past_the_size_limit_keep_their_stacks(tmp_path):
    script = TWO_CALLERS.replace("range(2)", "range(500)")
    run = attached(tmp_path, script, MXPROF_MAX_SIZE="400kB", MXPROF_SAMPLE_RATE=0)
    trace, counts = run.trace, {"left": 0, "right": 0}
    sums = [e for e in trace.metadata("mxprof_totals") if e["args"]["cat"] == "operator"]
    sums = [event for event in sums if event["args"]["name"] == "exp"]
    for event in trace.spans("operator", "exp") + sums:
        counts[trace.lines_of(event)[1][0]] += event["args"].get("count", 1)
    assert sums and counts == {"left": 500, "right": 500}
    assert run.path.stat().st_size <= 400_000
