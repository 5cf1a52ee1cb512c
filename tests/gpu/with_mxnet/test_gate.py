"""The gate and the pytest plugin go by the device's times, and never by launches."""

import json
import sys

from harness import mxprof, program_env, run_command

MODEL = """
    import sys
    import mxnet as mx
    from mxnet import gluon
    xp = mx.np if mx.__version__.startswith("2") else mx.nd
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(2048, in_units=2048), gluon.nn.Activation("relu"))
    net.initialize(mx.init.Zero(), ctx=mx.gpu())
    net.hybridize()
    x = xp.ones((256, 2048), ctx=mx.gpu())
    for _ in range(8):
        net(x).wait_to_read()
    mx.nd.waitall()
"""


def test_slower_kernels_fail_the_gate_though_their_launches_are_not(on_gpu, tmp_path):
    base, head = ([on_gpu(MODEL, SIM_GFLOPS=speed).path for _ in range(3)] for speed in (200, 50))
    done = mxprof(tmp_path, "diff", "--base", *base, "--head", *head, "--format", "json")
    assert done.returncode == 1, done.stdout + done.stderr
    (slower,) = [r for r in json.loads(done.stdout)["regressions"] if r["kind"] == "time"]
    assert 3.8 < slower["head"] / slower["base"] < 4.2


def test_what_is_not_known_is_no_regression(on_gpu, tmp_path):
    arguments = ("gpu_training.py", "wide", "--mode", "static", "--dropout")
    plain = on_gpu(*arguments).path
    for variable in ({"MXPROF_GPU_TIMES": 0}, {"MXNET_ENABLE_CUDA_GRAPHS": 1}):
        other = on_gpu(*arguments, **variable).path
        for sides in ((plain, other), (other, plain)):
            done = mxprof(tmp_path, "diff", *sides, "--skip", "memory")
            assert done.returncode == 0, done.stdout + done.stderr


def test_a_tests_budget_is_of_device_time(simulator, tmp_path):
    (tmp_path / "test_suite.py").write_text(
        "import mxnet as mx, pytest\n"
        "@pytest.mark.mxprof(max_operator_ms=200)\n"
        "def test_product():\n"
        "    x = mx.nd.ones((2048, 2048), ctx=mx.gpu())\n"
        "    with mx.engine.bulk(10):\n"
        "        mx.nd.dot(x, x)\n"
    )
    command = [sys.executable, "-m", "pytest", "--mxprof", "-p", "no:cacheprovider"]
    for switch, message in (("1", "over budget: max_operator_ms"), ("0", "are launch only")):
        env = program_env(LD_LIBRARY_PATH=simulator, SIM_GFLOPS=50, MXPROF_GPU_TIMES=switch)
        done = run_command(tmp_path, command, env)
        assert done.returncode == 1 and message in done.stdout, done.stdout
