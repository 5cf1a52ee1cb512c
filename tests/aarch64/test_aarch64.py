"""MXNet's aarch64 wheel gives the trace that its x86-64 wheel gives. Run `make test-aarch64`."""

import collections
import json
import sys

import pytest

from harness import mxprof, profile

PARTS = ("eager", "hybrid", "static", "module", "custom", "fail", "allocate", "fork", "rest")
CATEGORIES = ("operator", "Custom Operator", "dispatch", "blocking", "layer", "step")


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    run = profile(tmp_path_factory.mktemp("arm"), "every_hook.py")
    assert run.stdout.startswith("aarch64\n"), "run `make test-aarch64`"
    return run


@pytest.fixture(scope="module")
def x86(tmp_path_factory):
    run = profile(tmp_path_factory.mktemp("x86"), "every_hook.py", python=sys.executable)
    assert run.stdout.startswith("x86_64\n")
    return run


def spans_of_part(trace, part):
    ends = [0, *sorted(span["ts"] for span in trace.spans("dispatch", "arctanh"))]
    start, end = ends[PARTS.index(part) :][:2]
    return [span for span in trace.spans() if start < span["ts"] <= end]


def described(trace, part):
    """How often each span comes, with all that does not depend on time."""
    signatures = {
        (event["pid"], event["args"]["id"]): {**event["args"], "id": None}
        for event in trace.metadata("mxprof_signature")
    }

    def describe(span):
        args = span["args"]
        facts = {key: args.get(key) for key in ("src", "layer", "shapes", "backward", "step")}
        facts["signature"] = signatures.get((span["pid"], args.get("signature")))
        facts.update(failed="error" in args, stack=trace.lines_of(span, "every_hook.py"))
        return json.dumps([span["cat"], span["name"], facts], sort_keys=True)

    spans = spans_of_part(trace, part)
    return collections.Counter(describe(span) for span in spans if span["cat"] in CATEGORIES)


def test_the_program_is_unharmed_and_every_hook_attaches(arm, x86):
    assert arm.stdout.splitlines()[1:] == x86.stdout.splitlines()[1:]
    assert "[2. 4. 6.] [2. 2. 2.]\nfailed in the worker\nfailed in the caller\n" in arm.stdout
    assert not arm.warnings and "0 events dropped" in arm.stderr
    for info in arm.trace.metadata("mxprof_info"):
        assert info["args"]["engine"] == "tap" and not info["args"].get("missing")


@pytest.mark.parametrize("part", PARTS)
def test_counts_lines_layers_and_shapes_are_those_of_x86(arm, x86, part):
    assert described(arm.trace, part) == described(x86.trace, part) != {}


@pytest.mark.parametrize("part", PARTS[:4])
def test_each_convolution_has_its_layer_and_shapes(arm, part):
    operators = [span for span in spans_of_part(arm.trace, part) if span["cat"] == "operator"]
    forward, backward = (
        [span["args"] for span in operators if span["name"] == name]
        for name in ("Convolution", "_backward_Convolution")
    )
    assert [args["shapes"] for args in forward] == [[[2, 1, 12, 12], [4, 1, 3, 3], [4]]] * 3
    assert len(backward) == 3 and all("conv0" in args["layer"] for args in forward + backward)
    assert forward[0]["src"] == arm.src("forward_backward" if part == "module" else "# forward")


def test_an_error_lands_on_its_operator(arm):
    assert "scale" in arm.trace.only("operator", "_random_normal")["args"]["error"]


def test_a_fork_records_its_own_work(arm):
    cosh = arm.trace.only("operator", "cosh")
    assert arm.trace.roles()[cosh["pid"]] == "fork"
    assert (cosh["args"]["src"], cosh["args"]["shapes"]) == (arm.src("in the child"), [[5, 7]])


def test_memory_is_counted_and_given_back(arm, x86):
    def allocated(run):
        return sum(span["args"].get("alloc", 0) for span in spans_of_part(run.trace, "allocate"))

    assert 6_000_000 <= allocated(arm) == allocated(x86) < 6_001_000
    pid = arm.trace.spans("operator", "arctanh")[0]["pid"]
    counters = [e for e in arm.trace.events if (e["name"], e["pid"]) == ("Memory: cpu/0", pid)]
    live = [event["args"]["bytes"] for event in sorted(counters, key=lambda e: e["ts"])]
    assert 5_000_000 < max(live) - live[-1] < 7_000_000


def test_python_is_sampled(arm):
    trace = arm.trace
    lines = [trace.lines_of(s, "every_hook.py")[-1:] for s in trace.metadata("mxprof_sample")]
    assert [("rest", arm.src("# rests"))] in lines


def test_the_trace_is_read_on_another_machine(arm):
    done = mxprof(arm.folder, "summary", "profile.json", "--format", "json")
    assert done.returncode == 0 and "Convolution" in done.stdout


def test_waiting_for_the_engine_finds_its_queue(tmp_path):
    script = """
        import mxnet as mx
        from mxprof.capture import engine_queue, native
        x = mx.nd.ones((200, 200))
        for _ in range(5):
            x = mx.nd.dot(x, x)
        engine_queue.wait(mx.base._LIB)
        totals = native.totals(native.lib.TOTALS_PROCESS)
        print([row.calls for row in totals if row[:2] == ("operator", "dot")])
    """
    assert profile(tmp_path, script).stdout == "[5]\n"
