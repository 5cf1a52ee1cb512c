"""`mxprof.attach()` once models have been built and run."""

import pytest

from harness import OFF, compile_c, forked, mxnet_release, profile

pytestmark = pytest.mark.core


def test_a_static_graph_that_has_run_is_timed_node_by_node(tmp_path):
    script = """
        import mxnet as mx, mxprof
        from mxnet import gluon
        net = gluon.nn.HybridSequential()
        net.add(gluon.nn.Dense(4), gluon.nn.Dense(2))
        net.initialize()
        net.hybridize(static_alloc=True, static_shape=True)
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        x = (mx.np if mx.__version__ >= "2" else mx.nd).ones((2, 3))
        for step in range(5):
            if step == 2:
                mx.nd.waitall()
                mxprof.attach()
            with mx.autograd.record():
                loss = net(x)
            loss.backward()
            trainer.step(2)
        mx.nd.waitall()
    """
    trace = forked(tmp_path, script, **OFF).trace
    assert trace.counts()["FullyConnected"] == trace.counts()["_backward_FullyConnected"] == 6
    layers = {span["args"]["layer"] for span in trace.spans("operator", "FullyConnected")}
    named = {"hybridsequential0/dense0", "hybridsequential0/dense1"}
    assert layers == (named if mxnet_release() < (2, 0) else {"hybridsequential0"})
    steps = [(s["args"]["index"], "replaces" in s["args"]) for s in trace.spans("step")]
    assert steps == [(0, False), (0, True), (1, False), (2, False)]


def test_a_symbol_that_is_bound_already_is_timed(tmp_path):
    script = """
        import mxnet as mx, mxprof
        symbol = mx.sym.sin(mx.sym.exp(mx.sym.var("x"), name="first"), name="second")
        bind = getattr(symbol, "bind", None) or symbol._bind
        executor = bind(mx.cpu(), {"x": mx.nd.ones(3)})
        executor.forward()[0].asnumpy()
        mxprof.attach()
        for _ in range(3):
            assert abs(executor.forward()[0].asnumpy()[0] - 0.41078) < 1e-4
    """
    trace = forked(tmp_path, script, **OFF).trace
    assert trace.counts() == {"exp": 3, "sin": 3}
    assert {span["args"]["layer"] for span in trace.spans("operator")} == {"first", "second"}


def test_the_workers_that_mxnet_starts_after_a_fork_block_no_signal(tmp_path):
    script = """
        import os, pathlib, time
        import mxnet as mx, mxprof
        mxprof.attach()
        tasks = pathlib.Path("/proc/self/task")
        before = set(tasks.iterdir())
        if not os.fork():
            os._exit(0)
        os.wait()
        for task in set(tasks.iterdir()) - before:
            while "sleeping" not in (task / "status").read_text():  # a new thread blocks all
                time.sleep(0.01)
            status = dict(line.split(":", 1) for line in (task / "status").read_text().splitlines())
            if "mxprof" not in status["Name"]:
                print(int(status["SigBlk"], 16))
    """
    assert set(forked(tmp_path, script, **OFF).stdout.split()) == {"0"}


def test_attaching_while_another_thread_uses_the_engine(tmp_path):
    """That thread patches the engine's table, which shares a page with those of the executors."""
    dawdling = """
        #include <sys/mman.h>
        #include <sys/syscall.h>
        #include <unistd.h>
        int mprotect(void *page, size_t size, int access) {
            int result = syscall(SYS_mprotect, page, size, access);
            if (size == getpagesize() && access & PROT_WRITE && syscall(SYS_gettid) != getpid())
                usleep(200000);
            return result;
        }
    """
    script = """
        import threading
        import mxnet as mx, mxprof
        x, is_attached = mx.nd.ones(3), threading.Event()
        def work():
            while not is_attached.is_set():
                (x + 1).wait_to_read()
        thread = threading.Thread(target=work)
        thread.start()
        mxprof.attach()
        is_attached.set()
        thread.join()
        mx.nd.exp(x).wait_to_read()
    """
    run = profile(tmp_path, script, LD_PRELOAD=compile_c(tmp_path, dawdling), **OFF)
    assert run.trace.counts()["exp"] == 1
