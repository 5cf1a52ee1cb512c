"""Operators and layers reach an NVTX tool and an ITT collector, as ranges on the right threads."""

import collections
import importlib.metadata
import subprocess
from typing import NamedTuple

import pytest

from harness import ROOT, attached, profile, unprofiled

VARIABLES = {"nvtx": "NVTX_INJECTION64_PATH", "itt": "INTEL_LIBITTNOTIFY64"}
each_protocol = pytest.mark.parametrize("protocol", VARIABLES)

TINY = """
    import mxnet as mx
    print((mx.nd.ones(3) + 1).sum().asscalar())
"""

TRAINING = """
    import threading
    import mxnet as mx
    from mxnet import autograd, gluon

    net = gluon.nn.HybridSequential(prefix="net_")
    net.add(gluon.nn.Dense(8, activation="relu", prefix="hidden_"), gluon.nn.Dense(2))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for step in range(4):
        if step == 2:
            net.hybridize(static_alloc=True, static_shape=True)
        with autograd.record():
            loss = net(mx.nd.ones((4, 6))).sum()
        loss.backward()
        trainer.step(4)

    def work(device):
        x = mx.nd.ones(4, ctx=mx.cpu(device))
        for _ in range(200):
            x = mx.nd.sin(x)
        x.wait_to_read()

    threads = [threading.Thread(target=work, args=(device,)) for device in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    mx.nd.waitall()
"""


class Range(NamedTuple):
    pid: int
    tid: int
    domain: str
    name: str
    inside: tuple


@pytest.fixture(scope="module")
def collectors(tmp_path_factory):
    """The path of each protocol's collector, by its variable."""
    folder = tmp_path_factory.mktemp("collectors")
    (header,) = [f for f in importlib.metadata.files("nvidia-nvtx") if f.name == "nvToolsExt.h"]
    compiler = ["cc", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-pthread"]
    compiler += ["-isystem", header.locate().parent.parent]
    for protocol in VARIABLES:
        source = ROOT / "tests" / "native" / f"{protocol}_collector.c"
        subprocess.run([*compiler, source, "-o", folder / f"{protocol}.so", "-ldl"], check=True)
    return {variable: folder / f"{protocol}.so" for protocol, variable in VARIABLES.items()}


@pytest.fixture(scope="module")
def training(tmp_path_factory, collectors):
    """One run under both tools at once."""
    return profile(tmp_path_factory.mktemp("training"), TRAINING, **collectors)


def calls(run, protocol):
    return [line.split("\t") for line in (run.folder / f"{protocol}.log").read_text().splitlines()]


def ranges(run, protocol):
    """The ranges that a collector received. Each thread's begins and ends must pair up."""
    stacks, closed = collections.defaultdict(list), []
    for pid, tid, call, domain, name in calls(run, protocol):
        stack = stacks[pid, tid, domain]
        if call == "begin":
            stack.append(name)
        elif call == "end":
            assert stack, f"thread {tid} ended a range that it never began"
            closed.append(Range(int(pid), int(tid), domain, stack.pop(), tuple(stack)))
    assert not any(stacks.values()), f"ranges left open: {dict(stacks)}"
    return closed


def by_thread(found, names):
    return collections.Counter((r.pid, r.tid, r.name) for r in found if r.name in names)


def spans_by_thread(spans):
    return collections.Counter((span["pid"], span["tid"], span["name"]) for span in spans)


@each_protocol
def test_each_operator_is_a_range_on_the_thread_that_ran_it(training, protocol):
    trace, found = training.trace, ranges(training, protocol)
    counts = trace.counts()
    assert (counts["sin"], counts["_backward_FullyConnected"]) == (800, 8)
    assert by_thread(found, counts) == spans_by_thread(trace.spans("operator"))
    assert len({r.tid for r in found if r.name == "sin"}) >= 4
    # oneDNN sends ITT tasks of its own.
    assert {r.domain for r in found} - {"dnnl::primitive::execute"} == {"mxprof"}
    assert training.warnings == []


@each_protocol
def test_layers_are_nested_ranges_on_the_calling_thread(training, protocol):
    trace, found = training.trace, ranges(training, protocol)
    layers = [{**span, "name": span["args"]["layer"]} for span in trace.spans("layer")]
    assert by_thread(found, {span["name"] for span in layers}) == spans_by_thread(layers)
    assert [r.inside for r in found if r.name == "net"] == [()] * 4
    assert {r.inside for r in found if r.name == "net/hidden"} == {("net",)}


def test_an_itt_name_is_created_at_most_once_by_each_thread(training):
    created = [(tid, name) for _, tid, call, _, name in calls(training, "itt") if call == "name"]
    assert any(name == "sin" for _, name in created)
    assert len(created) == len(set(created))


def test_ranges_close_when_an_operator_or_a_layer_fails(tmp_path, collectors):
    script = """
        import mxnet as mx

        class Broken(mx.gluon.Block):
            def forward(self, x):
                raise ValueError

        try:
            Broken(prefix="broken_")(mx.nd.ones(1))
        except ValueError:
            print("layer failed")
        try:
            mx.nd.random.normal(0, -1, shape=2).asnumpy()
        except mx.MXNetError:
            print("operator failed")
    """
    run = attached(tmp_path, script, **collectors)
    assert run.stdout.splitlines() == ["layer failed", "operator failed"]
    for protocol in VARIABLES:
        assert {"broken", "_random_normal"} <= {r.name for r in ranges(run, protocol)}


def test_both_sides_of_a_fork_send_ranges(tmp_path, collectors):
    script = """
        import os
        import mxnet as mx

        mx.nd.sin(mx.nd.ones(2)).wait_to_read()
        child = os.fork()
        mx.nd.cos(mx.nd.sin(mx.nd.ones(2))).wait_to_read()
        mx.nd.waitall()
        if child == 0:
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        print(os.getpid(), child)
    """
    run = attached(tmp_path, script, **collectors)
    parent, child = map(int, run.stdout.split())
    for protocol in VARIABLES:
        seen = collections.Counter((r.pid, r.name) for r in ranges(run, protocol))
        assert [seen[pid, name] for pid in (parent, child) for name in ("sin", "cos")] == [
            2,
            1,
            1,
            1,
        ]


def test_intels_own_client_agrees_with_the_test_collector(tmp_path, collectors):
    script = """
        import ittapi
        with ittapi.task("theirs", domain="intel"):
            pass
    """
    run = unprofiled(tmp_path, script, **collectors)
    assert [(r.domain, r.name) for r in ranges(run, "itt")] == [("intel", "theirs")]


def test_a_paused_itt_domain_receives_nothing(tmp_path, collectors):
    run = attached(tmp_path, TINY, COLLECTOR_BEHAVIOUR="paused", **collectors)
    assert "_plus_scalar" in {r.name for r in ranges(run, "nvtx")}
    assert not (tmp_path / "itt.log").exists()
    assert run.warnings == []


def assert_profiled_without_tools(run, cause):
    assert len(run.warnings) == len(VARIABLES), run.stderr
    for warning, variable in zip(run.warnings, VARIABLES.values()):
        assert variable in warning and cause in warning and "unset it" in warning
    assert run.stdout == "6.0\n"
    assert run.trace.counts()["_plus_scalar"] == 1
    assert not list(run.folder.glob("*.log"))


@pytest.mark.parametrize(
    ("library", "cause"), [("./absent.so", "No such file"), ("libm.so.6", "undefined symbol")]
)
def test_a_wrong_library_costs_one_warning(tmp_path, library, cause):
    run = attached(tmp_path, TINY, **dict.fromkeys(VARIABLES.values(), library))
    assert_profiled_without_tools(run, cause)


@pytest.mark.parametrize(
    ("behaviour", "cause"), [("declining", "declined"), ("uninterested", "does not record")]
)
def test_a_tool_that_takes_no_ranges_costs_one_warning(tmp_path, collectors, behaviour, cause):
    run = attached(tmp_path, TINY, COLLECTOR_BEHAVIOUR=behaviour, **collectors)
    assert_profiled_without_tools(run, cause)


def test_variables_that_name_no_tool_are_not_an_error(tmp_path):
    run = attached(tmp_path, TINY, NVTX_INJECTION64_PATH="./.", INTEL_LIBITTNOTIFY64="")
    assert run.warnings == []
    assert run.trace.counts()["_plus_scalar"] == 1
