"""Verdicts, findings, copies and memory of programs on the simulated device."""

import pytest
from synthetic import row

from harness import mxnet_release, mxprof, warnings_of

TRAINING = "gpu_training.py"
# MXNet 2's wheel was built without NCCL.
KVSTORES = ["device", "local", *["nccl"] * (mxnet_release() < (2, 0))]
# So slow that Python is ahead of them on any machine.
QUICK_KERNELS_SLOW_LAUNCHES = {"SIM_KERNEL_US": 2, "SIM_LAUNCH_US": 400}


def kinds_of(run):
    return [finding["kind"] for finding in warnings_of(run.summary)]


def check_busy_share(run, gpu=0):
    """Against the log, over the very time of the main loop."""
    summary, origin = run.summary, run.trace.other["origin_monotonic_ns"]
    periods = summary["phases"][summary["main_phase"]]["periods_ms"]
    true_ns = sum(
        max(min(kernel.end, origin + 1e6 * end) - max(kernel.start, origin + 1e6 * start), 0)
        for start, end in periods
        for kernel in run.log.kernels
        if kernel.device == gpu and kernel.kind == "kernel"
    )
    use = summary["devices"][f"gpu/{gpu}"]
    assert use["busy_share"] == pytest.approx(true_ns / 1e6 / use["wall_ms"], abs=0.1)
    assert use["busy_ms"] + sum(use["idle"].values()) == pytest.approx(use["wall_ms"], rel=0.01)
    return max(use["idle"], key=use["idle"].get)


def test_python_that_the_gpu_hides_is_no_bottleneck(on_gpu):
    script = """
        import time
        import mxnet as mx
        from mxnet import autograd, gluon
        xp = mx.np if mx.__version__.startswith("2") else mx.nd
        net = gluon.nn.Dense(2048, in_units=2048)
        net.initialize(mx.init.Zero(), ctx=mx.gpu())
        x = xp.ones((2048, 2048), ctx=mx.gpu())

        def work(seconds):
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                pass

        for _ in range(5):
            work(0.08)  # the GPU waits for this
            y = net(x).sum()
            work(0.25)  # and hides this
            y.asnumpy()
    """
    run = on_gpu(script, SIM_GFLOPS=45)
    assert run.summary["verdict"] == "compute-bound"
    time = run.summary["breakdown"]
    assert time["compute_ms"] == pytest.approx(run.summary["devices"]["gpu/0"]["busy_ms"], rel=0.1)
    assert check_busy_share(run) == "python_ms"
    assert "slow-python" not in kinds_of(run)


@pytest.mark.core
def test_a_compute_bound_program(on_gpu):
    run = on_gpu(TRAINING, "convolutions", "--steps", "4", SIM_GFLOPS=200)
    assert (run.summary["verdict"], kinds_of(run)) == ("compute-bound", [])
    check_busy_share(run)
    memory = run.summary["memory"]["gpu/0"]
    assert memory["peak_reserved_bytes"] == pytest.approx(run.log.peak_bytes[0], rel=0.01)
    assert 0 < memory["peak_bytes"] <= memory["peak_reserved_bytes"]


@pytest.mark.parametrize("mode, kind", [("eager", "not-hybridized"), ("static", "launch-bound")])
@pytest.mark.core
def test_a_launch_bound_program(on_gpu, mode, kind):
    run = on_gpu(TRAINING, "tiny", "--mode", mode, "--steps", "6", **QUICK_KERNELS_SLOW_LAUNCHES)
    assert run.summary["verdict"] == "dispatch-bound"
    assert check_busy_share(run) == "launching_ms"
    assert kinds_of(run)[0] == kind


def test_the_naive_engines_calls_hold_its_kernels(on_gpu):
    variables = {"MXNET_ENGINE_TYPE": "NaiveEngine", "SIM_GFLOPS": 200, "SIM_LAUNCH_US": 1500}
    run = on_gpu(TRAINING, "convolutions", "--mode", "eager", "--steps", "4", **variables)
    time, use = run.summary["breakdown"], run.summary["devices"]["gpu/0"]
    assert time["compute_ms"] == pytest.approx(use["busy_ms"], rel=0.05)


@pytest.mark.core
def test_an_input_bound_program(on_gpu):
    run = on_gpu(TRAINING, "convolutions", "--steps", "5", "--loading-ms", "200")
    assert (run.summary["verdict"], kinds_of(run)[0]) == ("input-bound", "starved-loader")
    assert check_busy_share(run) == "loading_ms"


@pytest.mark.parametrize("kvstore", KVSTORES)
@pytest.mark.core
def test_a_communication_bound_program(on_gpu, kvstore):
    arguments = ("wide", "--batch", "32", "32", "--steps", "4", "--kvstore", kvstore)
    run = on_gpu(TRAINING, *arguments, SIM_GBPS=2)
    summary = run.summary
    assert (summary["verdict"], kinds_of(run)) == ("communication-bound", [])
    assert "kvstore" in summary["advice"]
    assert check_busy_share(run, 0) == check_busy_share(run, 1) == "communication_ms"
    peers = [own for own in summary["copies"] if own["to"] == "peer"]
    assert all(own["communication"] for own in peers)
    assert sum(own["count"] for own in peers) == len(run.log.named("copy_to_peer"))


def test_the_gpu_that_holds_up_the_other_is_named(on_gpu):
    run = on_gpu(TRAINING, "convolutions", "--batch", "8", "32", "--steps", "4", SIM_GFLOPS=200)
    finding = warnings_of(run.summary)[0]
    assert finding["kind"] == "gpu-straggler" and finding["message"].startswith("gpu/1 holds up")
    assert "times the FLOPs of gpu/0" in finding["evidence"]
    assert check_busy_share(run, 0) == "other_gpus_ms"


def test_even_gpus_have_no_straggler(on_gpu):
    run = on_gpu(TRAINING, "convolutions", "--batch", "16", "16", "--steps", "4", SIM_GFLOPS=200)
    assert (run.summary["verdict"], kinds_of(run)) == ("compute-bound", [])


def test_copies_have_their_bytes_and_rate(on_gpu):
    script = """
        import mxnet as mx
        import numpy
        host = mx.nd.zeros(25_000_000, ctx=mx.cpu_pinned())
        for _ in range(6):
            x = host.copyto(mx.gpu())  # in
            y = x.copy()
            y[:5_000_000].asnumpy()  # out
    """
    run = on_gpu(script, SIM_GBPS=1)
    into, out = run.summary["copies"]
    keys = ("src", "to", "count", "bytes", "communication")
    assert [into[key] for key in keys] == [run.src("# in"), "device", 6, 600_000_000, False]
    assert [out[key] for key in keys] == [run.src("# out"), "host", 6, 120_000_000, False]
    operator = row(run.summary["operators"], "CopyCPU2GPU")
    assert operator["bytes"] == 600_000_000
    assert into["gb_per_s"] == operator["gb_per_s"] == pytest.approx(1, rel=0.05)
    finding = warnings_of(run.summary)[0]
    assert (run.summary["verdict"], finding["kind"]) == ("copy-bound", "copies")
    assert finding["src"] == run.src("# in") and "GB/s" in finding["evidence"]


SLOW_PREPARATION = {"SIM_TUNE_MS": 30, "SIM_RTC_MS": 30, "SIM_GFLOPS": 200}


def test_tuning_and_compiling_are_no_part_of_an_operator(on_gpu):
    run = on_gpu(TRAINING, "resnet", "--steps", "3", "--batch", "8", **SLOW_PREPARATION)
    spans = {own["name"]: own["total_ms"] for own in run.summary["other_spans"]}
    assert spans["autotuning"] >= run.log.total_ms("autotune") > 500
    assert spans["compiling"] >= 30
    convolution = row(run.summary["operators"], "Convolution")
    assert convolution["total_ms"] == pytest.approx(run.log.total_ms("conv_forward"), rel=0.05)
    assert "autotuning" in [cause["name"] for cause in run.summary["waits"][0]["waited_for"]]
    startup = row(run.summary["phases"], "startup", "kind")
    assert {"autotuning", "compiling"} <= {part["name"] for part in startup["parts"]}
    assert "many-shapes" not in kinds_of(run)


def test_tuning_that_new_shapes_bring_back_is_a_finding(on_gpu):
    run = on_gpu(TRAINING, "convolutions", "--growing", "--batch", "4", **SLOW_PREPARATION)
    finding = warnings_of(run.summary)[0]
    assert finding["kind"] == "many-shapes"
    assert finding["message"].startswith("Autotuning recurs in 7 of 7 steps")
    assert "MXNET_CUDNN_AUTOTUNE_DEFAULT=0" in finding["remedy"]


def test_a_pool_full_of_unused_sizes(on_gpu):
    script = """
        import mxnet as mx
        for step in range(1, 41):
            mx.nd.zeros(step * 1_000_000, ctx=mx.gpu(1)).wait_to_read()
            mx.nd.waitall()
    """
    run = on_gpu(script)
    memory = run.summary["memory"]["gpu/1"]
    assert memory["peak_reserved_bytes"] == pytest.approx(run.log.peak_bytes[1], rel=0.01)
    assert memory["peak_reserved_bytes"] > 10 * memory["peak_bytes"]
    finding = row(run.summary["findings"], "pool-memory", "kind")
    assert "on gpu/1" in finding["message"] and "MXNET_GPU_MEM_POOL_TYPE" in finding["remedy"]


SMALL_GPU = {"SIM_MEM_MB": 1000, "MXNET_GPU_WORKER_NTHREADS": 1}
OUT_OF_MEMORY = """
    import mxnet as mx
    MB = 2**18
    kept = [mx.nd.zeros(100 * MB, ctx=mx.gpu()) for _ in range(5)]  # large
    also = mx.nd.zeros(50 * MB, ctx=mx.gpu())  # small
    for size in (300, 400, 200):
        mx.nd.zeros(size * MB, ctx=mx.gpu()).wait_to_read()
        also[:] = 0  # the one worker has let go of that array before it runs this
        mx.nd.waitall()
    if {fails}:
        mx.nd.ones(600 * MB, ctx=mx.gpu()).wait_to_read()  # fails
"""


@pytest.mark.core
def test_after_running_out_of_memory_the_summary_says_who_held_what(on_gpu):
    run = on_gpu(OUT_OF_MEMORY.format(fails=True), status=1, **SMALL_GPU)
    (failure,) = run.summary["out_of_memory"]
    keys = ("requested", "live", "idle", "reserved", "free", "total")
    assert [failure[f"{key}_bytes"] >> 20 for key in keys] == [600, 550, 200, 750, 450, 1000]
    owners = [(owner["src"], owner["bytes"] >> 20) for owner in failure["owners"][:2]]
    assert owners == [(run.src("# large"), 500), (run.src("# small"), 50)]
    finding = run.summary["findings"][0]
    assert (finding["kind"], finding["src"]) == ("out-of-memory", run.src("# fails"))
    assert "209.7 MB that was idle" in finding["evidence"]
    assert "Idle in the pool" in mxprof(run.folder, "summary", "profile.json").stdout


def test_a_pool_that_makes_room_has_not_run_out(on_gpu):
    run = on_gpu(OUT_OF_MEMORY.format(fails=False), **SMALL_GPU)
    assert run.summary["out_of_memory"] == []
    assert run.summary["memory"]["gpu/0"]["peak_reserved_bytes"] == run.log.peak_bytes[0]
