"""Operators' times, the timeline and waits, against the simulated device's own log."""

import collections
import itertools
import json

import pytest
from synthetic import row

from harness import OFF, compile_c, end_of, mxnet_release

TRAINING = "gpu_training.py"
SLOW_GPU = {"SIM_GFLOPS": 200}
NO_TUNING = {"MXNET_CUDNN_AUTOTUNE_DEFAULT": 0}
MODES = ["eager", "hybrid", "static"]
ASYNC_ENGINE = "ThreadedEnginePerDeviceAsync"
ENGINES = ["NaiveEngine", "ThreadedEngine", *[ASYNC_ENGINE] * (mxnet_release() >= (2, 0))]
# The main operators, and their kernels in the log.
KERNELS = {
    ("Convolution",): ("conv_forward",),
    ("_backward_Convolution",): ("conv_backward_data", "conv_backward_filter"),
    ("FullyConnected", "_backward_FullyConnected"): ("gemm",),
}


def total_ms(run, *names):
    return sum(own["total_ms"] for own in run.summary["operators"] if own["name"] in names)


def check_main_operators(run):
    assert run.warnings == []
    for names, kernels in KERNELS.items():
        true_ms = sum(map(run.log.total_ms, kernels))
        assert total_ms(run, *names) == pytest.approx(true_ms, rel=0.05), names
    assert not any(own["launch_only"] for own in run.summary["operators"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.core
def test_main_operators_have_the_time_of_their_kernels(on_gpu, mode):
    check_main_operators(
        on_gpu(TRAINING, "convolutions", "--mode", mode, "--steps", "3", **SLOW_GPU)
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_so_they_have_on_the_other_engines(on_gpu, engine):
    run = on_gpu(TRAINING, "convolutions", "--steps", "3", MXNET_ENGINE_TYPE=engine, **SLOW_GPU)
    check_main_operators(run)
    assert run.summary["verdict"] == "compute-bound"


def test_a_published_model_has_its_time_in_its_layers(on_gpu):
    run = on_gpu(TRAINING, "resnet", "--steps", "3", SIM_GFLOPS=100)
    true_ms = sum(map(run.log.total_ms, itertools.chain(*KERNELS.values())))
    heavy = [own for own in run.summary["layers"] if own["type"] in ("Conv2D", "Dense")]
    assert sum(own["total_ms"] for own in heavy) == pytest.approx(true_ms, rel=0.05)
    assert row(run.summary["operators"], "Convolution")["gflop_per_s"] == pytest.approx(
        100, rel=0.05
    )


@pytest.mark.parametrize("mode", MODES)
def test_no_kernel_is_lost_or_counted_twice(on_gpu, mode):
    run = on_gpu(
        TRAINING, "resnet", "--mode", mode, "--steps", "2", SIM_KERNEL_US=2000, **NO_TUNING
    )
    kernels = [kernel for kernel in run.log.kernels if kernel.kind == "kernel"]
    on_gpus = [s for s in run.trace.spans("operator") if s["args"].get("device") == "gpu/0"]
    spans = [span for span in on_gpus if "copy_to" not in span["args"]]
    assert sum(s["dur"] for s in spans) / 1000 == pytest.approx(
        sum(k.ms for k in kernels), rel=0.03
    )


@pytest.mark.parametrize("mode", [*MODES[:2], pytest.param("static", marks=pytest.mark.core)])
def test_no_synchronisation_is_added(on_gpu, mode):
    # With more workers, MXNet's own count depends on which of them gets an operator.
    variables = {"MXNET_GPU_WORKER_NTHREADS": 1, "MXNET_GPU_COPY_NTHREADS": 1}
    arguments = (TRAINING, "convolutions", "--mode", mode, "--steps", "3")
    on, off = (on_gpu(*arguments, **variables, **switch).log for switch in ({}, OFF))
    assert on.calls["cuEventRecord"] > 100 and not off.calls["cuEventRecord"]
    assert set(on.syncs) == set(off.syncs)  # and so none of the driver's, which mxprof would call
    if mxnet_release() < (2, 0):
        assert on.syncs == off.syncs
    else:  # it also waits after each deletion that a worker runs, and which do is a race
        waits = "cudaStreamSynchronize"
        assert on.syncs[waits] == pytest.approx(off.syncs[waits], rel=0.25)
    assert collections.Counter(k.name for k in on.kernels) == collections.Counter(
        k.name for k in off.kernels
    )


@pytest.fixture(scope="module")
def two_gpus(on_gpu):
    arguments = ("convolutions", "--batch", "8", "8", "--steps", "4")
    return on_gpu(
        TRAINING, *arguments, MXNET_CUDNN_AUTOTUNE_DEFAULT=0, SIM_DRIFT_PPM=100, **SLOW_GPU
    )


def test_each_stream_of_each_gpu_has_a_track(two_gpus):
    trace, tracks = two_gpus.trace, collections.defaultdict(list)
    names = {event["tid"]: event["args"]["name"] for event in trace.metadata("thread_name")}
    for span in trace.spans("operator"):
        if span["args"].get("device", "").startswith("gpu"):
            assert names[span["tid"]].startswith(f"{span['args']['device']} stream ")
            tracks[span["tid"]].append(span)
    assert len(tracks) == len({(kernel.device, kernel.stream) for kernel in two_gpus.log.kernels})
    for spans in tracks.values():
        assert all(end_of(one) <= next_["ts"] + 1e-3 for one, next_ in zip(spans, spans[1:]))


def test_spans_lie_where_their_kernels_ran_with_arrows_from_their_calls(two_gpus):
    trace, errors = two_gpus.trace, []
    origin, spans = trace.other["origin_monotonic_ns"], trace.spans("operator", "Convolution")
    for gpu in (0, 1):
        own = [span for span in spans if span["args"]["device"] == f"gpu/{gpu}"]
        kernels = [k for k in two_gpus.log.named("conv_forward") if k.device == gpu]
        assert len(own) == len(kernels) == 12
        errors += (abs(s["ts"] - (k.start - origin) / 1000) for s, k in zip(own, kernels))
    assert sorted(errors)[len(errors) // 2] < 200
    starts = {e["id"]: e for e in trace.events if e["ph"] == "s"}
    arrows = {(e["tid"], e["ts"]): starts[e["id"]] for e in trace.events if e["ph"] == "f"}
    calls = {(call["tid"], call["ts"]) for call in trace.spans("dispatch", "CachedOp")}
    for span in spans:
        arrow = arrows[span["tid"], span["ts"]]
        assert (arrow["tid"], arrow["ts"]) in calls and arrow["ts"] <= span["ts"]


WAITS = """
    import mxnet as mx
    x = mx.nd.ones((2048, 2048), ctx=mx.gpu())
    symbol = mx.sym.relu(mx.sym.dot(mx.sym.var("x"), mx.sym.var("y")))
    graph = mx.nd.CachedOp(symbol, [("static_alloc", True), ("static_shape", True)])
    for attempt in range(2):
        graph(x, x).sum().asnumpy()
    mx.nd.waitall()
    with mx.engine.bulk(10):
        y = mx.nd.dot(x, x)  # first
        y = mx.nd.dot(y, x).sum()  # second
    y.asnumpy()  # read
    y = graph(x, x)  # static
    mx.nd.waitall()  # all
    print(mx.profiler.dumps(format="json"))
"""


@pytest.mark.parametrize("engine", ["ThreadedEnginePerDevice", *ENGINES[2:]])
@pytest.mark.core
def test_a_wait_is_charged_to_the_kernels_that_held_it(on_gpu, engine):
    run = on_gpu(WAITS, MXNET_ENGINE_TYPE=engine, SIM_GFLOPS=50)
    each_ms = run.log.named("gemm")[0].ms
    for wait, lines in (("# read", ("# first", "# second")), ("# all", ("# static",))):
        found = row(run.summary["waits"], run.src(wait), "src")
        dots = {c["src"]: c["total_ms"] for c in found["waited_for"] if c["name"] == "dot"}
        assert set(dots) == set(map(run.src, lines))
        assert sum(dots.values()) == pytest.approx(found["total_ms"], rel=0.2)
        assert max(dots.values()) <= 1.05 * each_ms
    dumped = json.loads(run.stdout)["Time"]["operator"]["dot"]
    assert dumped["Count"] == 5
    assert dumped["Total"] == pytest.approx(run.log.total_ms("gemm"), rel=0.05)


def test_a_wait_for_the_first_result_of_a_bulk_is_behind_the_rest(on_gpu):
    script = """
        import time
        import mxnet as mx
        x = mx.nd.ones((2048, 2048), ctx=mx.gpu())
        mx.nd.waitall()
        with mx.engine.bulk(10):
            results = [mx.nd.dot(x, x) for _ in range(4)]
        time.sleep(0.05)  # all four are launched by then
        results[0].wait_to_read()
    """
    wait = on_gpu(script, SIM_GFLOPS=50).summary["waits"][0]
    dots = {
        cause["why"]: cause["total_ms"] for cause in wait["waited_for"] if cause["name"] == "dot"
    }
    assert dots["queued-behind"] > 2 * dots["depends-on"]
    assert sum(dots.values()) == pytest.approx(wait["total_ms"], rel=0.1)


@pytest.mark.parametrize("version, is_called", [("libcudart.so.12", False), (None, True)])
def test_calls_go_to_the_library_that_they_would_go_to(on_gpu, tmp_path, version, is_called):
    """Another framework's CUDA has its own version. A shim has none, and gets MXNet's calls."""
    (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
    flags = ["-shared", "-fPIC", *[f"-Wl,--version-script={tmp_path}/versions"] * bool(version)]
    source = """
        #include <stdio.h>
        int cudaLaunchKernel(void) { return puts("launch") < 0; }
        int cudaStreamSynchronize(void) { return puts("wait") < 0; }
    """
    script = f"""
        import ctypes
        ctypes.CDLL("{compile_c(tmp_path, source, *flags)}", ctypes.RTLD_GLOBAL)
        import mxnet as mx
        mx.nd.ones(10, ctx=mx.gpu()).wait_to_read()
    """
    on, off = (set(on_gpu(script, **switch).stdout.split()) for switch in ({}, OFF))
    assert on == off == ({"launch", "wait"} if is_called else set())


@pytest.mark.skipif(mxnet_release() >= (2, 0), reason="2.0.0b1 has no CUDA graphs")
@pytest.mark.core
def test_a_replayed_cuda_graph_is_one_span_and_other_nodes_keep_their_names(on_gpu):
    arguments = ("wide", "--mode", "static", "--dropout", "--steps", "12")
    variables = {"MXNET_ENABLE_CUDA_GRAPHS": 1, "MXNET_GPU_WORKER_NTHREADS": 1}
    run = on_gpu(TRAINING, *arguments, **variables, **SLOW_GPU)
    counts = run.trace.counts()
    assert counts["Dropout"] == 36
    assert counts["CUDA graph"] > 12 and counts["FullyConnected"] < 36
    products = total_ms(run, "CUDA graph", "FullyConnected", "_backward_FullyConnected")
    assert products == pytest.approx(run.log.total_ms("gemm"), rel=0.05)
    assert total_ms(run, "Dropout", "_backward_Dropout") < 0.05 * products


HARD_TIMES = """
    import os
    import mxnet as mx
    from mxnet import gluon

    class Square(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            x = in_data[0].as_nd_ndarray()
            mx.nd.dot(x, x, out=out_data[0].as_nd_ndarray())

    @mx.operator.register("Square")
    class SquareProp(mx.operator.CustomOpProp):
        def create_operator(self, ctx, shapes, dtypes):
            return Square()

    x = mx.nd.ones((2048, 2048), ctx=mx.gpu())
    mx.nd.dot(x, x)  # the first fork may come before any operator has run
    for _ in range(3):
        child = os.fork()
        if child == 0:
            mx.nd.cos(mx.nd.ones(2)).wait_to_read()
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        mx.nd.dot(x, x)
    mx.nd.Custom(x, op_type="Square").wait_to_read()
    mx.nd.waitall()
"""


@pytest.mark.core
def test_forks_and_custom_operators_lose_no_time(on_gpu):
    run = on_gpu(HARD_TIMES, **SLOW_GPU)
    dots = [*run.trace.spans("operator", "dot"), run.trace.only("Custom Operator", "Square::dot")]
    assert len(dots) == 5 and run.warnings == []
    assert sum(span["dur"] for span in dots) / 1000 == pytest.approx(
        run.log.total_ms("gemm"), rel=0.05
    )
    assert run.trace.counts()["cos"] == 3
    assert len({span["tid"] for span in dots}) <= 2  # new workers take over the old ones' tracks
    assert run.trace.only("operator", "Custom")["args"]["async"]


def test_a_killed_job_shows_the_kernel_that_was_running(on_gpu):
    script = """
        import os, signal, time
        import mxnet as mx
        x = mx.nd.ones((8192, 8192), ctx=mx.gpu())
        mx.nd.waitall()
        y = mx.nd.dot(x, x)
        while '"unfinished"' not in "".join(s for s in open("profile.json") if '"dot"' in s):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    run = on_gpu(script, status=-15, SIM_GFLOPS=1)
    assert "dot" in [span["name"] for span in run.summary["unfinished"]]
    assert row(run.summary["operators"], "_ones")["count"] == 1


@pytest.mark.parametrize(
    "variables",
    [
        {"SIM_FAIL": "cuEventRecord:1"},
        {"SIM_FAIL": "cuEventElapsedTime:20"},
        {"MXPROF_GPU_TIMES": 0},
    ],
)
def test_without_the_driver_times_are_launch_only(on_gpu, variables):
    run = on_gpu(TRAINING, "convolutions", "--steps", "4", **variables, **SLOW_GPU)
    assert len(run.warnings) == ("SIM_FAIL" in variables)
    assert all("launch only" in warning for warning in run.warnings)
    assert "GPU operators: launch only" in run.stderr
    assert all(s["args"]["launch_only"] for s in run.trace.spans("operator", "Convolution"))
    summary = run.summary
    convolution = row(summary["operators"], "Convolution")
    assert (convolution["count"], convolution["launch_only"]) == (12, True)
    assert not any(convolution[key] for key in ("total_ms", "median_ms", "gflop_per_s"))
    assert not any(layer["total_ms"] for layer in summary["layers"] if layer["type"] == "Conv2D")
    assert summary["devices"]["gpu/0"]["busy_share"] is None
    assert (summary["verdict"], summary["advice"]) == ("mixed", None)
    assert any("launch only" in note for note in summary["notes"])
    assert {finding["kind"] for finding in summary["findings"]} <= {"cpu-starved", "pool-memory"}
