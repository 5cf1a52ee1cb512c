"""The simulated device must catch each misuse, or the tests that run on it would prove little."""

import os
import signal
import subprocess
import sys
import textwrap

import pytest
from gpu import simulated

# Device 0's context is current, with one stream and two events.
PRELUDE = """
import ctypes, os, signal, threading, time
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p

cuda, runtime = ctypes.CDLL("libcuda.so.1"), ctypes.CDLL("libcudart.so.11.0")
libc = ctypes.CDLL(None)
GLOBAL, THREAD_LOCAL, RELAXED = range(3)
NOT_READY, HOUR = 600, 3600 * 10**9

def ok(status):
    assert status == 0, status

def made(call, *arguments):
    handle = c_void_p()
    ok(call(byref(handle), *arguments))
    return handle

def spin(on, nanoseconds):
    function = made(cuda.cuModuleGetFunction, made(cuda.cuModuleLoadData, b""), b"spin")
    duration = c_uint64(nanoseconds)
    parameters = (c_void_p * 1)(ctypes.addressof(duration))
    ok(cuda.cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, on, parameters, None))

def recorded(on, flags=0):
    event = made(cuda.cuEventCreate, flags)
    ok(cuda.cuEventRecord(event, on))
    return event

def elapsed(first, second):
    milliseconds = c_float()
    ok(cuda.cuEventElapsedTime_v2(byref(milliseconds), first, second))
    return milliseconds.value

def in_thread(*calls):
    results = []
    thread = threading.Thread(target=lambda: results.extend(call() for call in calls))
    thread.start()
    thread.join()
    return results

def enter():
    return cuda.cuCtxSetCurrent(context)

def query():
    return cuda.cuEventQuery(start)

def relax():
    return cuda.cuThreadExchangeStreamCaptureMode(byref(c_int(RELAXED)))

def at_exit(call):
    libc.__cxa_atexit(call, None, None)
"""
SETUP = """
ok(cuda.cuInit(0))
context, other_context = (made(cuda.cuDevicePrimaryCtxRetain, device) for device in (0, 1))
ok(enter())
stream = made(cuda.cuStreamCreate, 0)
start, end = made(cuda.cuEventCreate, 0), made(cuda.cuEventCreate, 0)
"""

NO_EVENT = "the event was never created, or is destroyed"
NO_STREAM = "the stream was never created, or is destroyed"
IN_CAPTURE = "cuEventQuery: a capture is running, and the thread's mode is not relaxed"
MISUSES = {
    "unknown event": ("cuda.cuEventQuery(stream)", f"cuEventQuery: {NO_EVENT}"),
    "destroyed event": ("cuda.cuEventDestroy_v2(start); query()", f"cuEventQuery: {NO_EVENT}"),
    "unknown stream": ("cuda.cuEventRecord(start, end)", f"cuEventRecord: {NO_STREAM}"),
    "destroyed stream": (
        "runtime.cudaStreamDestroy(stream); cuda.cuStreamIsCapturing(stream, byref(c_int()))",
        f"cuStreamIsCapturing: {NO_STREAM}",
    ),
    "unknown context": (
        "cuda.cuCtxPushCurrent_v2(stream)",
        "cuCtxPushCurrent_v2: the context was never created",
    ),
    "fresh thread": ("in_thread(query)", "cuEventQuery: no context is current"),
    "popped context": (
        "made(cuda.cuCtxPopCurrent_v2); made(cuda.cuEventCreate, 0)",
        "cuEventCreate: no context is current",
    ),
    "foreign stream": (
        "cuda.cuCtxSetCurrent(other_context); recorded(stream)",
        "cuEventRecord: the stream is of another context",
    ),
    "foreign events": (
        "first = recorded(stream); runtime.cudaSetDevice(1); elapsed(first, recorded(None))",
        "cuEventElapsedTime_v2: the events are of different contexts",
    ),
    "never recorded": (
        "elapsed(recorded(stream), end)",
        "cuEventElapsedTime_v2: an event was never recorded",
    ),
    "no timing": (
        "elapsed(recorded(stream), recorded(stream, flags=2))",
        "cuEventElapsedTime_v2: an event has timing disabled",
    ),
    "record in capture": (
        "cuda.cuStreamBeginCapture_v2(stream, RELAXED); recorded(stream)",
        "cuEventRecord: the stream is capturing",
    ),
    "query beside a global capture": (
        "cuda.cuStreamBeginCapture_v2(stream, GLOBAL); in_thread(enter, query)",
        IN_CAPTURE,
    ),
    "query inside a local capture": (
        "runtime.cudaStreamBeginCapture(stream, THREAD_LOCAL); query()",
        IN_CAPTURE,
    ),
    "pending record": (
        "spin(stream, HOUR); cuda.cuEventRecord(recorded(stream), stream)",
        "cuEventRecord: the event's last record has not completed",
    ),
    "signal handler": (
        "libc.signal(signal.SIGUSR1, cuda.cuCtxSynchronize); signal.raise_signal(signal.SIGUSR1)",
        "cuCtxSynchronize: called in a signal handler",
    ),
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    return simulated.build(tmp_path_factory.mktemp("simulator"))


@pytest.fixture
def run(libraries, tmp_path):
    """Checks how the script ends. Returns its log, or None if it left none."""

    def run_script(script, before_init="", status=0, misuse=None, **settings):
        path = tmp_path / "device.log"
        env = {key: value for key, value in os.environ.items() if not key.startswith("SIM_")}
        env.update(settings, LD_LIBRARY_PATH=str(libraries), SIM_LOG=str(path))
        code = "\n".join([PRELUDE, before_init, SETUP, textwrap.dedent(script)])
        command = [sys.executable, "-S", "-c", code]
        done = subprocess.run(
            command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=240
        )
        assert done.stderr == (f"simulator: {misuse}\n" if misuse else "")
        assert done.returncode == status
        return simulated.Log(path) if path.exists() else None

    return run_script


@pytest.mark.parametrize("case", MISUSES)
def test_a_misuse_aborts(run, case):
    script, message = MISUSES[case]
    assert run(script, status=-signal.SIGABRT, misuse=message) is None


def test_only_exit_handlers_that_are_newer_than_cuda_may_call_the_driver(run):
    handler = "at_exit(cuda.cuCtxSynchronize)"
    assert run(handler).syncs == {"cuCtxSynchronize": 1}
    message = "cuCtxSynchronize: called after teardown"
    run("", before_init=handler, status=-signal.SIGABRT, misuse=message)
    run("", before_init="at_exit(runtime.cudaDeviceSynchronize)")


def test_a_forked_child_has_no_device(run):
    script = """
        if not os.fork():
            assert runtime.cudaSetDevice(0) == 3
            query()
        assert os.wait()[1] & 127 == signal.SIGABRT
    """
    run(script, misuse="cuEventQuery: called in a forked child")


def test_a_child_that_was_forked_before_cuda_began_has_a_device(run):
    parent = "if os.fork(): os._exit(bool(os.wait()[1]))"
    assert run("spin(stream, 1000)", before_init=parent).named("spin")


def test_neither_a_child_nor_a_sudden_exit_leaves_a_log(run):
    assert run("if os.fork(): os._exit(bool(os.wait()[1]))") is None


def test_events_time_the_kernel_between_them(run):
    log = run("""
        first = recorded(stream)
        spin(stream, 20 * 10**6)
        last = recorded(stream)
        ok(cuda.cuEventSynchronize(last))
        ok(cuda.cuEventQuery(first))
        assert elapsed(first, last) == -elapsed(last, first) >= 20
    """)
    assert log.total_ms("spin") == 20
    assert (log.syncs, log.calls["cuEventRecord"]) == ({"cuEventSynchronize": 1}, 2)


def test_the_clock_of_events_drifts(run):
    script = """
        began, first = time.monotonic(), recorded(stream)
        spin(stream, 20 * 10**6)
        last = recorded(stream)
        ok(cuda.cuStreamSynchronize(stream))
        assert 10 <= elapsed(first, last) <= (time.monotonic() - began) * 1000 / 2
    """
    run(script, SIM_DRIFT_PPM="-500000")


def test_unfinished_work_is_not_ready(run):
    run("""
        first = recorded(stream)
        spin(stream, HOUR)
        last = recorded(stream)
        assert cuda.cuEventQuery(last) == NOT_READY
        assert cuda.cuEventElapsedTime(byref(c_float()), first, last) == NOT_READY
        ok(cuda.cuEventDestroy_v2(last))
    """)


def test_a_thread_gets_a_context_from_the_runtime_or_from_a_stream(run):
    run("""
        assert in_thread(lambda: made(cuda.cuCtxGetCurrent).value) == [None]
        assert in_thread(lambda: runtime.cudaFree(None), query) == [0, 0]
        found, device = c_void_p(), c_int()
        ok(runtime.cudaSetDevice(1))
        ok(cuda.cuStreamGetCtx(stream, byref(found)))
        ok(cuda.cuCtxPushCurrent_v2(found))
        recorded(stream)
        assert made(cuda.cuCtxPopCurrent_v2).value == context.value
        ok(cuda.cuCtxGetDevice(byref(device)))
        assert device.value == 1
    """)


def test_a_thread_that_blocks_signals_is_not_taken_for_a_handler(run):
    run("signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); ok(query())")


def test_other_threads_may_query_during_a_capture(run):
    run("""
        ok(cuda.cuStreamBeginCapture_v2(stream, THREAD_LOCAL))
        assert in_thread(enter, query) == [0, 0]
        ok(cuda.cuStreamBeginCapture_v2(made(cuda.cuStreamCreate, 0), GLOBAL))
        assert in_thread(enter, relax, query) == [0, 0, 0]
    """)


def test_captured_work_runs_at_each_launch_of_its_graph(run):
    log = run("""
        graph, status = c_void_p(), c_int()
        ok(cuda.cuStreamBeginCapture_v2(stream, GLOBAL))
        spin(stream, 10**6)
        ok(cuda.cuStreamIsCapturing(stream, byref(status)))
        assert status.value == 1
        ok(cuda.cuStreamEndCapture(stream, byref(graph)))
        executable = made(cuda.cuGraphInstantiateWithFlags, graph, c_uint64(0))
        for _ in range(3):
            ok(cuda.cuGraphLaunch(executable, stream))
    """)
    assert [kernel.ms for kernel in log.kernels] == [1, 1, 1]


@pytest.mark.parametrize("serial", [0, 1])
def test_streams_take_turns_or_overlap(run, serial):
    script = "spin(stream, HOUR); spin(made(cuda.cuStreamCreate, 0), HOUR)"
    first, second = run(script, SIM_SERIAL=str(serial), SIM_LAUNCH_US="100").kernels
    assert (second.start == first.end) if serial else (second.start < first.end)
    assert first.start - first.launch >= 100_000


def test_only_pageable_memory_makes_a_copy_block(run):
    script = """
        size = c_size_t(10**7)
        device, pinned = made(runtime.cudaMalloc, size), made(runtime.cudaHostAlloc, size, 0)
        ok(runtime.cudaMemcpyAsync(ctypes.create_string_buffer(10**7), device, size, 2, stream))
        spin(stream, HOUR)
        ok(runtime.cudaMemcpyAsync(device, pinned, size, 1, stream))
        assert runtime.cudaMalloc(byref(c_void_p()), size) == 2
    """
    log = run(script, SIM_GBPS="0.5", SIM_MEM_MB="15")
    pageable, following, pinned = log.kernels
    assert (pageable.name, pinned.name) == ("copy_to_host", "copy_to_device")
    assert following.launch >= pageable.end
    assert (pinned.ms, log.peak_bytes) == (20, {0: 10**7, 1: 0})


def test_a_product_takes_its_flops(run):
    script = """
        product = made(cuda.cublasCreate_v2), 0, 0, 100, 200, 500
        ok(cuda.cublasGemmEx(*product))
        ok(cuda.cublasSgemmStridedBatched(*product, *[0] * 11, 3))
        ok(cuda.cublasGemmStridedBatchedEx(*product, *[0] * 14, 5))
    """
    assert [kernel.ms for kernel in run(script, SIM_GFLOPS="10").named("gemm")] == [2, 6, 10]


def test_a_call_fails_from_the_given_count_on(run):
    run("assert [query() for _ in range(4)] == [0, 0, 999, 999]", SIM_FAIL="cuEventQuery:3")


def test_a_second_build_does_nothing(libraries):
    library = libraries / simulated.LIBRARY
    before = library.stat().st_mtime_ns
    assert simulated.build(libraries) == libraries
    assert library.stat().st_mtime_ns == before
