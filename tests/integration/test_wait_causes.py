"""Nothing is cut from what a wait waited for."""

import collections

import pytest

from harness import forked

NAP = """
    import sys, threading, time
    import mxnet as mx
    from mxnet import nd
    go = threading.Event()
    class Nap(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            go.wait()
            time.sleep(0.2)
    @mx.operator.register("Nap")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Nap()
    def release_once_waiting():
        main = threading.main_thread().ident
        while sys._current_frames()[main].f_code.co_name != "wait_to_read":
            time.sleep(0.01)
        time.sleep(0.1)
        go.set()
"""
RELEASE = "    threading.Thread(target=release_once_waiting).start()\n"


def causes_of(wait):
    times = collections.Counter()
    for cause in wait["args"]["waited_for"]:
        times[cause["name"]] += cause["us"]
    assert sum(times.values()) <= wait["dur"] + 0.1
    return times


def time_of(trace, name):
    return sum(span["dur"] for span in trace.spans("operator", name))


def test_a_wait_behind_70_000_queued_operators(tmp_path):
    script = """
    a = nd.Custom(nd.ones(1), op_type="Nap")
    for _ in range(70_000):
        a += 1
    a.wait_to_read()
    """
    trace = forked(tmp_path, NAP + RELEASE + script).trace
    causes = causes_of(trace.only("blocking"))
    assert causes["Nap::pure_python"] > 100_000 and "(others)" not in causes
    assert causes["_plus_scalar"] == pytest.approx(time_of(trace, "_plus_scalar"), abs=1)


def test_a_wait_keeps_its_early_causes_while_another_thread_runs_100_000_operators(tmp_path):
    script = """
    def flood():
        release_once_waiting()
        time.sleep(0.3)
        b = nd.ones(1)
        for turn in range(100_000):
            b += 1
            if turn % 500 == 0:
                b.asnumpy()
        flooded.set()
    class Gate(mx.operator.CustomOp):
        def forward(self, *_, **__):
            flooded.wait()
    @mx.operator.register("Gate")
    class GateProp(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Gate()
    flooded = threading.Event()
    a = nd.Custom(nd.exp(nd.Custom(nd.ones(1), op_type="Nap")), op_type="Gate")
    threading.Thread(target=flood).start()
    a.wait_to_read()
    """
    trace = forked(tmp_path, NAP + script).trace
    causes = causes_of(trace.only("blocking", "wait_to_read"))
    gate = trace.only("Custom Operator", "Gate::pure_python")
    assert causes["Nap::pure_python"] > 100_000 and "(others)" not in causes
    assert causes["exp"] == pytest.approx(time_of(trace, "exp"), abs=0.01)
    assert causes["Gate::pure_python"] == pytest.approx(gate["dur"], abs=0.01)


def test_small_causes_are_summed_with_communication_apart(tmp_path):
    script = """
    store = mx.kv.create("local")
    store.init(0, nd.ones(1))
    nd.waitall()
    a = nd.Custom(nd.ones(1), op_type="Nap")
    for line in range(30):
        exec("\\n" * line + "a += 1; store.push(0, [a, a]); store.pull(0, a)")
    a.wait_to_read()
    """
    trace = forked(tmp_path, NAP + RELEASE + script).trace
    wait = trace.only("blocking", "wait_to_read")
    rows, causes = wait["args"]["waited_for"], causes_of(wait)
    assert ["src" in row for row in rows[:18]] == [True] * 16 + [False] * 2
    traffic = causes["KVStoreReduce"] + causes["kvstore (others)"]
    assert traffic == pytest.approx(time_of(trace, "KVStoreReduce"), abs=0.1)
    after_nap = [span for span in trace.spans("operator") if span["ts"] > wait["ts"] + 200_000]
    work = sum(span["dur"] for span in after_nap) - traffic
    named = causes["_plus_scalar"] + causes["CopyCPU2CPU"]
    assert named + causes["(others)"] >= work - 0.1


@pytest.mark.core
@pytest.mark.parametrize("workers", [1, 2])
def test_a_bulk_waits_for_the_inputs_of_all_its_operators(tmp_path, workers):
    script = """
    x, large = nd.ones(1), nd.ones(2_000_000)
    nd.waitall()
    late = nd.Custom(x, op_type="Nap")
    with mx.engine.bulk(10):
        early = nd.sin(x)
        kept = nd.cos(late), nd.exp(large)
    nd.tan(early).wait_to_read()
    """
    trace = forked(tmp_path, NAP + RELEASE + script, MXNET_CPU_WORKER_NTHREADS=workers).trace
    wait = trace.only("blocking", "wait_to_read")
    causes, why = causes_of(wait), {row["name"]: row["why"] for row in wait["args"]["waited_for"]}
    assert causes["Nap::pure_python"] > 100_000
    assert causes["exp"] == pytest.approx(time_of(trace, "exp"), abs=0.01)
    assert (why["Nap::pure_python"], why["sin"]) == ("queued-behind", "depends-on")
