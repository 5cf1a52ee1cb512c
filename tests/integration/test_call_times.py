"""What a span says of the time around it: in the queue, on the CPU, asleep, and paused."""

import pytest

from harness import Trace, attached, end_of, forked, profile

ROUNDING = 0.01


@pytest.mark.core
def test_an_operator_was_queued_inside_the_call_that_queued_it(tmp_path):
    script = """
        import mxnet as mx
        from mxnet import gluon, nd
        class Double(mx.operator.CustomOp):
            def forward(self, is_train, req, in_data, out_data, aux):
                x, y = in_data[0].as_nd_ndarray(), out_data[0].as_nd_ndarray()  # 2.0 gives mx.np
                self.assign(y, req[0], x * 2)
        @mx.operator.register("Double")
        class Prop(mx.operator.CustomOpProp):
            def create_operator(self, *_):
                return Double()
        nd.Custom(nd.ones(2), op_type="Double").wait_to_read()
        net = gluon.nn.HybridSequential()
        net.add(*(gluon.nn.Dense(2, activation="relu") for _ in range(4)))
        net.initialize()
        net.hybridize(static_alloc=True, static_shape=True)
        ones = mx.np.ones if mx.__version__.startswith("2") else nd.ones
        for _ in range(2):
            net(ones((1, 2))).wait_to_read()
    """
    trace = forked(tmp_path, script).trace
    body = trace.only("Custom Operator", "Double::pure_python")
    operators = trace.spans("operator") + [s for s in trace.spans(body["cat"]) if s is not body]
    assert "queued" not in body["args"] and trace.spans("bulk", "segment")
    assert "Double::_mul_scalar" in {operator["name"] for operator in operators}
    calls = trace.spans("dispatch") + trace.spans("blocking")
    for operator in operators:
        pushed = operator["ts"] - operator["args"]["queued"]
        assert any(
            call["ts"] - ROUNDING <= pushed <= end_of(call) + ROUNDING
            for call in calls
            if call["args"]["src"] == operator["args"]["src"]
        ), operator


def test_the_built_in_profiler_does_not_know_when_an_operator_was_queued(tmp_path):
    script = "from mxnet import nd; nd.exp(nd.ones(1)).wait_to_read()"
    trace = attached(tmp_path, script, MXPROF_ENGINE="builtin").trace
    assert "queued" not in trace.only("operator", "exp")["args"]


def test_a_blocking_call_has_its_own_cpu_time(tmp_path):
    script = """
        import time
        import mxnet as mx
        class Nap(mx.operator.CustomOp):
            def forward(self, *_, **__):
                time.sleep(0.3)
        @mx.operator.register("Nap")
        class Prop(mx.operator.CustomOpProp):
            def create_operator(self, *_):
                return Nap()
        large = mx.nd.ones(20_000_000)
        mx.nd.waitall()
        for call in (large.asnumpy, mx.nd.Custom(mx.nd.ones(1), op_type="Nap").wait_to_read):
            before = time.thread_time()
            call()
            print((time.thread_time() - before) * 1e6)
    """
    run = forked(tmp_path, script)
    copy, wait = (run.trace.only("blocking", name) for name in ("asnumpy", "wait_to_read"))
    around_copy, around_wait = map(float, run.stdout.split())
    assert around_copy / 2 < copy["args"]["cpu"] <= min(around_copy, copy["dur"])
    assert 0 <= wait["args"]["cpu"] <= around_wait


GAPS = """
    import os, threading, time
    import mxnet as mx
    from mxnet import gluon, nd
    from mxprof._native import lib
    def compute(seconds):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    class Net(gluon.Block):
        def forward(self, x):
            nd.tanh(x)  # in a layer
            time.sleep(0.05)
    def work():
        time.sleep(0.05)
        nd.exp(x)  # first
        time.sleep(0.05)
        nd.sin(x)  # slept
        print(lib.mxp_long_sleeps())
        nd.waitall()
        compute(0.05)
        nd.cos(x)  # computed
        for _ in range(20):
            time.sleep(0.001)
        nd.tan(x)  # many short sleeps
        print(lib.mxp_long_sleeps())
        time.sleep(0.05)
        nd.array([1.0])  # allocates first
        time.sleep(0.05)
        nd.abs(nd.load("x")[0])  # loads first
        time.sleep(0.05)
        Net()(x)  # a layer
        nd.relu(x)  # after a layer
        mx.profiler.pause()
        time.sleep(0.05)
        mx.profiler.resume()
        nd.sqrt(x)  # resumed
    x = nd.ones(1)
    nd.save("x", [x])
    thread = threading.Thread(target=work)
    thread.start(), thread.join()
    print(lib.mxp_long_sleeps(), flush=True)
"""


@pytest.fixture(scope="module")
def gaps(tmp_path_factory):
    return forked(tmp_path_factory.mktemp("gaps"), GAPS)


def asleep_before(run, marker):
    calls = (s for cat in ("layer", "dispatch", "blocking") for s in run.trace.spans(cat))
    (call,) = (span for span in calls if span["args"]["src"] == run.src(marker))
    return call["args"].get("asleep", 0)


@pytest.mark.parametrize("marker", ["# slept", "# allocates first", "# loads first", "# a layer"])
def test_a_sleep_shows_on_the_next_call(gaps, marker):
    assert asleep_before(gaps, marker) > 45_000


@pytest.mark.parametrize("marker", ["# first", "# computed", "# resumed"])
def test_other_time_is_not_sleep(gaps, marker):
    assert asleep_before(gaps, marker) == 0


def test_no_call_slept_for_longer_than_its_gap(gaps):
    tid = gaps.trace.only("dispatch", "sin")["tid"]
    calls = [s for s in gaps.trace.spans() if s["tid"] == tid and s["cat"] != "setup"]
    edges = [edge for call in calls for edge in (call["ts"], end_of(call))]
    for call in sorted(calls, key=lambda call: call["ts"])[1:]:
        gap = call["ts"] - max(edge for edge in edges if edge < call["ts"])
        assert call["args"].get("asleep", 0) <= gap + ROUNDING


def test_long_sleeps_are_counted_for_each_thread(gaps):
    after_one, after_short_ones, on_main_thread = map(int, gaps.stdout.split())
    were_long = asleep_before(gaps, "# many short sleeps") > 20 * 10_000  # on a starved machine
    assert after_one == 1 and (after_short_ones == 1 or were_long) and on_main_thread <= 1


STEPS = """
    import threading
    from mxnet import nd
    from mxprof._native import lib
    from mxprof.capture.native import intern
    def work(name):
        import colorsys
        src, loop, model = (intern(lib.TEXT_SOURCE, f"{name}-{part}") for part in "slm")
        for index in range(COUNT):
            nd.ones(1).wait_to_read()
            both.wait()
            flags = lib.FLAG_INFERENCE | lib.FLAG_REPLACES * (index == 1)
            lib.mxp_step(index, flags, src, loop, model * (index > 0))
    both = threading.Barrier(2)
    threads = [threading.Thread(target=work, args=name) for name in "ab"]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
"""


def test_each_thread_has_steps_of_its_own(tmp_path):
    trace = forked(tmp_path, STEPS.replace("COUNT", "3")).trace
    assert sorted(step["args"].get("step", 0) for step in trace.spans("step")) == list(range(6))
    for name in "ab":
        steps = [step for step in trace.spans("step") if step["args"]["src"] == f"{name}-s"]
        shown = [[s["args"].get(key) for key in ("loop", "model", "replaces")] for s in steps]
        loop, model = f"{name}-l", f"{name}-m"
        assert shown == [[loop, None, None], [loop, model, True], [loop, model, None]]
        (tid,) = {step["args"]["thread"] for step in steps}
        first_call = next(call for call in trace.spans("dispatch") if call["tid"] == tid)
        starts = [first_call["ts"], *map(end_of, steps[:-1])]
        assert [step["ts"] for step in steps] == pytest.approx(starts, abs=ROUNDING, rel=0)


def test_steps_past_the_size_limit_keep_their_line_and_kind(tmp_path):
    trace = attached(tmp_path, STEPS.replace("COUNT", "100"), MXPROF_MAX_SIZE="80kB").trace
    sums = [e["args"] for e in trace.metadata("mxprof_totals") if e["args"]["cat"] == "step"]
    assert {(row["src"], row["kind"]) for row in sums} == {(f"{n}-s", "inference") for n in "ab"}
    assert sum(row["count"] for row in sums) + len(trace.spans("step")) == 200


def test_the_smallest_limit_has_room_for_one_process(tmp_path):
    trace = attached(tmp_path, STEPS.replace("COUNT", "100"), MXPROF_MAX_SIZE="10kB").trace
    assert list(trace.roles().values()) == ["main"]
    assert trace.all_counts("step") == {"step": 200}


def pauses(trace):
    return [(e["args"]["from"], e["args"]["until"]) for e in trace.metadata("mxprof_paused")]


def test_each_pause_is_in_the_file_that_it_fell_in(tmp_path):
    script = """
        import time
        time.sleep(0.1)
        from mxnet import nd, profiler
        profiler.set_state("run")
        x = nd.ones(1)
        nd.sin(x).wait_to_read()
        profiler.pause()
        profiler.resume()
        nd.cos(x).wait_to_read()
        profiler.pause()
        profiler.set_config(filename="second.json")
        profiler.dump(finished=False)
        profiler.resume()
        nd.tan(x).wait_to_read()
    """
    first = profile(tmp_path, script, MXPROF_START="paused").trace
    second = Trace(tmp_path / "second.json")
    sin, cos = (first.only("dispatch", name)["ts"] for name in ("sin", "cos"))
    (start, run), (pause, resume), (last, never) = pauses(first)
    assert start + 100_000 < run < sin < pause <= resume < cos < last and never is None
    ((moved, resume),) = pauses(second)
    assert last < moved < resume < second.only("dispatch", "tan")["ts"]
    assert not first.spans("setup")


def test_a_run_that_never_paused_says_nothing_of_it(tmp_path):
    assert pauses(attached(tmp_path, "from mxnet import nd; nd.ones(1)").trace) == []
