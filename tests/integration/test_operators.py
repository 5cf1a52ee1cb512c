"""Operators have their true times, names and counts, and are tied to the calls that queued them."""

import collections
import json
import re

import pytest

from harness import OFF, attached, encloses, end_of, forked, mxnet_release, profile, unprofiled

BULKING_OFF = dict.fromkeys(
    (f"MXNET_EXEC_BULK_EXEC_{name}" for name in ("TRAIN", "INFERENCE", "MAX_NODE_TRAIN")), 0
)
# 2.0 queues SetFlushDenorms as the library loads, before anything can attach.
BOOKKEEPING = {"DeleteVariable", "DeleteOperator", "WaitForVar", "SetupExec", "SetFlushDenorms"}
MODES = ["eager", "hybrid", "static", *["module"] * (mxnet_release() < (2, 0))]


@pytest.mark.core
def test_dot_and_not_asnumpy_holds_the_time(tmp_path, cpu_clock):
    run = profile(
        tmp_path,
        """
        from mxnet import nd
        x = nd.random_uniform(shape=(2000, 2000))
        nd.waitall()
        y = nd.dot(x, x)
        y.asnumpy()
        """,
        **cpu_clock,
    )
    trace = run.trace
    call, dot = trace.only("dispatch", "dot"), trace.only("operator", "dot")
    wait = trace.only("blocking", "asnumpy")
    assert dot["dur"] >= 0.75 * (end_of(wait) - call["ts"])
    assert call["dur"] < dot["dur"] / 4
    assert dot["tid"] != call["tid"] == wait["tid"] == wait["pid"]
    assert dot["args"]["src"] == call["args"]["src"] == run.src("nd.dot")
    assert dot["args"]["shapes"] == [[2000, 2000], [2000, 2000]]
    assert wait["args"]["src"] == run.src("asnumpy")
    ends = {(e["ph"], e["tid"], e["ts"]): e["id"] for e in trace.events if e["ph"] in "sf"}
    assert ends["s", call["tid"], call["ts"]] == ends["f", dot["tid"], dot["ts"]]

    summary = [line for line in run.stderr.splitlines() if line.startswith("mxprof:")]
    assert len(summary) <= 10 and any(line.split()[1] == "dot" for line in summary)
    for wanted in ("blocked for", "wrote profile.json; 0 events dropped", "mxprof summary"):
        assert wanted in run.stderr
    assert not run.warnings and run.stdout == ""


def counts_by_mode(starts_and_names):
    counts = [collections.Counter()]
    for _, name in sorted(starts_and_names):
        if name == "arctanh":
            counts.append(collections.Counter())
        elif name not in BOOKKEEPING:
            counts[-1][name] += 1
    assert len(counts) == len(MODES) + 1
    return dict(zip(MODES, counts))


@pytest.mark.parametrize("model", [pytest.param("lenet", marks=pytest.mark.core), "resnet"])
def test_counts_equal_the_built_in_profilers_with_bulking_off(tmp_path, model):
    arguments = (tmp_path, "models.py", model, *MODES)
    ours = profile(*arguments)
    trace = ours.trace
    built_in = profile(*arguments, MXPROF_DISABLE=1, MXNET_PROFILER_MODE=3, **BULKING_OFF)
    begun = r'"name": "\[?([^"{\]]*).*",\s+"cat": "operator",\s+"ph": "B",\s+"ts": (\d+)'
    theirs = re.findall(begun, built_in.path.read_text())
    expected = counts_by_mode((int(start), name) for name, start in theirs)
    counts = counts_by_mode((span["ts"], span["name"]) for span in trace.spans("operator"))
    if mxnet_release() == (1, 6):  # its profiler leaves out static segments
        static = counts.pop("static")
        assert not expected.pop("static") - static
        assert static["Convolution"] == static["_backward_Convolution"] == 4
    assert counts == expected and not BOOKKEEPING & trace.counts().keys()
    bulks = trace.spans("bulk") + trace.spans("operator", "arctanh")
    bulks_by_mode = counts_by_mode((span["ts"], span["name"]) for span in bulks)
    assert all(bulks_by_mode.values()), "bulking was left on"
    assert ours.stdout == built_in.stdout != "" and not ours.warnings
    for span in trace.spans("operator"):
        if "Convolution" in span["name"]:
            assert span["args"].keys() >= {"src", "layer", "shapes"}
            assert span["args"].get("backward", False) == span["name"].startswith("_backward")


def test_a_seeded_run_computes_the_same_numbers(tmp_path):
    arguments = (tmp_path, "models.py", "lenet", "hybrid")
    on, off = (start(*arguments, OMP_NUM_THREADS=None) for start in (profile, unprofiled))
    assert on.stdout == off.stdout != ""


@pytest.mark.core
@pytest.mark.parametrize("engine", ["NaiveEngine", "ThreadedEngine"])
@pytest.mark.slow
def test_the_other_engines(tmp_path, engine):
    run = profile(tmp_path, "models.py", "lenet", "static", MXNET_ENGINE_TYPE=engine)
    counts = run.trace.counts()
    assert counts["Convolution"] == counts["_backward_Convolution"] == 4
    assert not run.warnings


def test_one_variable_records_a_gluon_program(tmp_path):
    trace = forked(
        tmp_path,
        """
        from mxnet import autograd, gluon, nd
        dense = gluon.nn.Dense(3, in_units=6)
        dense.initialize()
        trainer = gluon.Trainer(dense.collect_params(), "sgd")
        for _ in range(5):
            with autograd.record():
                out = dense(nd.ones((2, 6)))
            out.backward()
            trainer.step(2)
        nd.waitall()
        """,
    ).trace
    counts = trace.counts()
    assert counts["FullyConnected"] == counts["_backward_FullyConnected"] == 5
    assert counts["multi_sgd_update"] == 5
    bulks = trace.spans("bulk")
    for backward in trace.spans("operator", "_backward_FullyConnected"):
        assert any(encloses(bulk, backward) for bulk in bulks)


@pytest.mark.core
def test_every_route_is_one_dispatch_and_every_wait_one_span(tmp_path):
    run = forked(
        tmp_path,
        """
        import pickle
        import mxnet as mx
        from mxnet import autograd, nd, np, npx
        a = nd.ones(3)
        a + a  # legacy
        np.zeros(3) + 1  # numpy
        npx.relu(np.ones(3))  # extension
        graph = nd.CachedOp(mx.sym.exp(mx.sym.var("x")))
        graph(a)  # cached
        symbol = mx.sym.sqrt(mx.sym.var("x"))
        bound = getattr(symbol, "_bind", None) or symbol.bind
        executor = bound(mx.cpu(), {"x": a}, {"x": nd.ones(3)})
        executor.forward(is_train=True)
        executor.backward(a)
        b = nd.ones(3)
        b.attach_grad()
        for derive in (nd.NDArray.backward, autograd.backward, lambda y: autograd.grad(y, b)):
            with autograd.record():
                y = nd.sin(b)
            derive(y)  # gradient
        bool(a.sum() > 0)  # truth
        repr(a)  # text
        pickle.dumps(a)  # pickled
        nd.save("a.nd", a)  # saved
        nd.contrib.boolean_mask(a, a)  # dynamic
        npx.waitall()  # all
        """,
    )
    trace = run.trace

    def at(marker, cat):
        return [s["name"] for s in trace.spans(cat) if s["args"].get("src") == run.src(marker)]

    assert at("# legacy", "dispatch") == ["broadcast_add"]
    assert at("# numpy", "dispatch")[0] == "_npi_zeros" and len(at("# numpy", "dispatch")) == 2
    assert "_npi_add_scalar" in at("# numpy", "operator")
    assert at("# extension", "dispatch")[1] == "_npx_relu"
    assert (at("# cached", "dispatch"), at("# cached", "operator")) == (["CachedOp"], ["exp"])
    assert at("executor.forward", "dispatch") == ["Executor.forward"]
    assert at("executor.backward", "dispatch") == ["Executor.backward"]
    assert "_backward_sqrt" in at("executor.backward", "operator")
    assert at("# gradient", "dispatch") == ["backward", "backward"]
    assert trace.counts("dispatch")["grad"] == 1 and trace.counts()["_backward_sin"] == 3
    assert at("# truth", "blocking") == at("# text", "blocking") == ["asnumpy"]
    assert at("# pickled", "blocking") == ["__getstate__"]
    assert at("# saved", "blocking") == ["save"]
    assert set(at("# dynamic", "blocking")) == {"implicit_wait"}
    assert at("# all", "blocking") == ["waitall"]
    vias = [wait["args"].get("via") for wait in trace.spans("blocking", "asnumpy")]
    assert vias == ["NDArray.__bool__", "NDArray.__repr__"]


@pytest.mark.core
def test_a_wait_tells_what_it_needed_from_what_held_the_worker(tmp_path, cpu_clock):
    run = forked(
        tmp_path,
        """
        import mxnet as mx
        from mxnet import nd
        big, elsewhere = nd.ones((1000, 1000)), nd.ones((1000, 1000), ctx=mx.cpu(1))
        nd.dot(nd.ones(1), nd.ones(1))  # seeds the random generators, on the first worker
        nd.waitall()
        nd.dot(elsewhere, elsewhere)  # on another worker
        nd.dot(big, big)  # in the way
        nd.ones(1).asnumpy()
        nd.waitall()
        product = nd.dot(big, big)  # needed
        (product + 1).sum().asnumpy()
        """,
        **cpu_clock,
    )
    behind, needing = (
        wait["args"]["waited_for"] for wait in run.trace.spans("blocking", "asnumpy")
    )
    assert (behind[0]["src"], behind[0]["why"]) == (run.src("# in the way"), "queued-behind")
    assert run.src("# on another") not in {cause["src"] for cause in behind}
    assert (needing[0]["src"], needing[0]["why"]) == (run.src("# needed"), "depends-on")


def test_sharing_scratch_space_is_no_dependency(tmp_path, cpu_clock):
    trace = forked(
        tmp_path,
        """
        from mxnet import nd
        big, small = nd.random.uniform(shape=300_000), nd.ones((2, 2))
        for _ in range(2):
            nd.waitall()
            for _ in range(4):  # one for each copy of the scratch space
                nd.sort(big)
            nd.sort(small).asnumpy()
        """,
        **cpu_clock,
    ).trace
    cause = trace.spans("blocking", "asnumpy")[-1]["args"]["waited_for"][0]
    assert (cause["name"], cause["why"]) == ("sort", "queued-behind")


@pytest.mark.core
def test_a_failure_is_on_its_span_and_what_follows_never_ran(tmp_path):
    script = """
        from mxnet import nd
        bad = nd.random.normal(0, -1, shape=4)
        try:
            nd.exp(nd.sqrt(bad)).asnumpy()
        except Exception as error:
            print(type(error).__name__, "scale" in str(error))
        """
    run = profile(tmp_path, script)
    trace = run.trace
    assert "scale" in trace.only("operator", "_random_normal")["args"]["error"]
    assert "scale" in trace.only("blocking", "asnumpy")["args"]["error"]
    assert not {"exp", "sqrt"} & set(trace.counts())
    assert trace.recordings()[0]["skipped_operators"] == 2 and "2 operators skipped" in run.stderr
    assert run.stdout == forked(tmp_path, script, **OFF).stdout == "MXNetError True\n"


@pytest.mark.parametrize(
    "ending, status",
    [
        pytest.param("", 0, marks=pytest.mark.core),
        ("os._exit(0)", 0),
        ("os.kill(os.getpid(), 15)", -15),
    ],
    ids=["exit", "os._exit", "SIGTERM"],
)
def test_operators_still_queued_at_the_end_are_counted_and_not_shown(tmp_path, ending, status):
    script = f"""
        import atexit, os
        # After MXNet's shutdown. 1.6 does not wait there, and may abort under a running operator.
        atexit.register(lambda: mxnet.__version__.startswith("1.6") and nd.waitall())
        import mxnet
        from mxnet import nd
        x = nd.ones((1000, 1000))
        for _ in range(300):
            nd.dot(x, x, out=nd.empty(x.shape))
        {ending}
    """
    trace = (forked if ending else profile)(tmp_path, script, status=status).trace
    skipped = trace.recordings()[0]["skipped_operators"]
    queued_here = 301 + trace.counts()["ResourceParallelRandomSetSeed"]
    assert skipped > 100 and queued_here <= sum(trace.counts().values()) + skipped <= 302


@pytest.mark.core
def test_wrapped_functions_pickle_copy_and_raise_as_before(tmp_path):
    script = """
        import copy, inspect, os, pickle
        import mxnet as mx
        from mxnet import autograd, gluon, nd
        a = nd.ones(2)
        copiers = (lambda x: pickle.loads(pickle.dumps(x)), copy.copy, copy.deepcopy)
        for function in (nd.waitall, nd.save, autograd.grad, mx.random.seed, os._exit,
                         mx.operator.register):
            print([copied(function) is function for copied in copiers], function.__name__)
        for copied in copiers:
            print(copied(a.asnumpy)(), copied(nd.NDArray.asnumpy)(a), copied(a).asnumpy())
        print(inspect.signature(a.backward), inspect.signature(gluon.Trainer.step))
        print(a.asnumpy == a.asnumpy, inspect.ismethod(a.asnumpy), nd.waitall.__doc__)
        for wrong in (lambda: a + nd.ones(3), lambda: a.asnumpy(1), lambda: nd.NDArray.asnumpy(),
                      lambda: os._exit("x"), lambda: gluon.nn.Dense(1)(None)):
            try:
                wrong()
            except Exception as error:
                print(type(error).__name__)
        print(mx.base.__loader__.__class__.__name__, mx.base.__spec__.loader is mx.base.__loader__)
        """
    run = forked(tmp_path, script)
    assert run.stdout == forked(tmp_path, script, **OFF).stdout and not run.warnings


def test_the_line_is_the_users_own_or_else_a_librarys(tmp_path):
    library = tmp_path / "site-packages"
    library.mkdir()
    (library / "shelf.py").write_text(
        "from mxnet import nd\ndef work():\n    nd.exp(nd.ones(1)).wait_to_read()\n"
    )
    run = attached(
        tmp_path,
        """
        import sys, threading
        sys.path.append("site-packages")
        import shelf
        shelf.work()  # direct
        thread = threading.Thread(target=shelf.work)
        thread.start()
        thread.join()
        """,
    )
    lines = [span["args"]["src"] for span in run.trace.spans("operator", "exp")]
    assert lines == [run.src("# direct"), "site-packages/shelf.py:3"]


def test_process_counters_go_on_while_operators_flood_the_writer(tmp_path):
    """The program holds its memory, and keeps the writer busy, until a sample has shown it."""
    script = """
        import re
        from mxnet import gluon, nd
        net, x = gluon.nn.HybridSequential(), nd.ones((1, 4))
        net.add(*(gluon.nn.Dense(4, activation="relu") for _ in range(50)))
        net.initialize()
        net.hybridize(static_alloc=True, static_shape=True)
        trace, lines = open("profile.json"), []
        def flood_until(pattern):
            while not any(re.search(pattern, line) for line in lines):
                for _ in range(200):
                    net(x).wait_to_read()
                start = max(0, trace.tell() - 100_000)  # the tail is rewritten
                trace.seek(start)
                lines[:] = re.findall('"cat":"process".*', trace.read())
        flood_until('"CPU".*"percent":[0-9]')
        held = b"x" * 400_000_000
        flood_until('"RSS".*"bytes":[4-9][0-9]{8}')
    """
    samples = re.findall(r'"RSS".*"bytes":(\d+)', attached(tmp_path, script).path.read_text())
    assert int(samples[0]) < 400_000_000 < max(map(int, samples))


@pytest.mark.core
def test_every_c_entry_point_that_can_wait_has_a_span_with_its_line(tmp_path):
    run = forked(tmp_path, "entry_points.py")
    trace = run.trace
    assert all(json.loads(run.stdout).values()) and len(trace.spans("entry point")) >= 17
    for task in trace.spans("entry point"):
        calls = [c for c in trace.spans("MXNET_C_API") if encloses(task, c)]
        # Some announce themselves by the name of a shared body, such as MXImperativeInvokeEx.
        calls = [call for call in calls if call["name"].startswith(task["name"])]
        waits = [
            wait
            for wait in trace.spans("blocking")
            if any(encloses(wait, call) or encloses(call, wait) for call in calls)
        ]
        assert waits, task["name"]
        assert all(wait["args"]["src"].startswith("entry_points.py:") for wait in waits)
    copies = trace.spans("operator", "SyncCopyFromNDArrayCPU2CPU")
    assert copies and all("src" in copy["args"] for copy in copies)
