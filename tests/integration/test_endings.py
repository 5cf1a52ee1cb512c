"""However a process ends, its status and stdout are its own, and the trace is valid."""

import json
import signal

import pytest
from synthetic import row, summary_of

from harness import AWAIT_TRACE, OFF, Trace, attached, forked, profile, running, stop_when

WORK = """
import ctypes, os, signal, sys, time
from mxnet import nd
for _ in range(20):
    nd.exp(nd.ones(10)).wait_to_read()
print("worked", flush=True)
"""
HANDLED = """
def leave(number, frame):
    print("handled")
    sys.exit(7)
print(signal.signal(signal.SIGTERM, leave))
os.kill(os.getpid(), signal.SIGTERM)
"""
RESTORED = """
signal.signal(signal.SIGTERM, signal.signal(signal.SIGTERM, print))
os.kill(os.getpid(), signal.SIGTERM)
"""
FAILED_EXEC = """
try:
    os.execv("/absent", ["absent"])
except OSError:
    sys.exit(5)
"""
AFTER_LOADING = """
ctypes.CDLL("libm.so.6")
if {probe}:
    try:
        ctypes.CDLL("absent.so")
    except OSError:
        pass
signal.raise_signal(signal.SIGTERM)
"""
FAULTHANDLER = "import faulthandler; faulthandler.enable(); "
WARNED = {
    "return": ("", "exit", 0),
    "exception": ("raise RuntimeError('failed')", "exception", 1),
    "sys.exit": ("sys.exit(4)", "exit", 4),
    "os._exit": ("os._exit(3)", "os._exit", 3),
    "C exit": ("ctypes.CDLL(None).exit(6)", "exit", 6),
    "exec": ("os.execlp('echo', 'echo', 'next')", "exec", None),
    "failed exec": (FAILED_EXEC, "exit", 5),
    "SIGINT": ("os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", "signal", 2),
    "SIGTERM": ("os.kill(os.getpid(), signal.SIGTERM)", "signal", 15),
    "abort under faulthandler": (FAULTHANDLER + "os.abort()", "signal", 6),
    "abort": ("os.abort()", "signal", 6),
    "after loading a library": (AFTER_LOADING.format(probe=False), "signal", 15),
    "after a failed load": (AFTER_LOADING.format(probe=True), "signal", 15),
    "own handler": (HANDLED, "exit", 7),
    "default restored": (RESTORED, "signal", 15),
}
CORE = ("return", "os._exit", "SIGTERM")


@pytest.mark.parametrize(
    "how", [pytest.param(how, marks=[pytest.mark.core] * (how in CORE)) for how in WARNED]
)
def test_nothing_is_lost(tmp_path, how):
    code, ended, status = WARNED[how]
    plain = forked(tmp_path, WORK + code, status=None, **OFF)
    start = profile if how in CORE else attached
    run = start(tmp_path, WORK + code, status=plain.status)
    assert run.stdout == plain.stdout and not run.warnings
    trace = run.trace
    assert trace.counts()["exp"] == trace.counts("blocking")["wait_to_read"] == 20
    (recording,) = trace.recordings()
    assert (recording["ended"], recording["status"], recording["dropped_events"]) == (
        ended,
        status,
        0,
    )


@pytest.mark.parametrize(
    "death",
    ["os.kill(os.getpid(), signal.SIGKILL)", "ctypes.string_at(0)"],
    ids=["kill", "segfault"],
)
def test_a_sudden_death_keeps_what_came_before(tmp_path, death):
    plain = forked(tmp_path, WORK + death, status=None, **OFF)
    caught_up = """await_trace(lambda text: text.count('"name":"wait_to_read"') == 20)\n"""
    run = attached(tmp_path, AWAIT_TRACE + WORK + caught_up + death, status=plain.status)
    assert run.status != 0 and run.stdout == plain.stdout and not run.warnings
    assert row(summary_of(run.path)["operators"], "exp")["count"] == 20  # the file may be torn


def test_an_abort_under_a_faulthandler_that_came_first(tmp_path):
    run = profile(tmp_path, WORK + "os.abort()", status=-6, PYTHONFAULTHANDLER=1)
    assert "Fatal Python error: Aborted" in run.stderr
    assert run.trace.counts()["exp"] == 20 and run.trace.recordings()[0]["ended"] == "signal"


@pytest.mark.parametrize(
    "start", ["", "import mxprof; mxprof.attach()"], ids=["variable", "attach"]
)
def test_an_atexit_handler_that_runs_last_loses_nothing(tmp_path, start):
    script = f"""
        import atexit
        atexit.register(lambda: [marker.mark() for _ in range(120_000)])
        {start}
        import mxnet
        marker = mxnet.profiler.Domain("d").new_marker("late " * 10)
    """
    run = profile(tmp_path, script, **(OFF if start else {}))
    assert run.path.read_text().count('"ph":"i"') == 120_000 and not run.warnings


def test_a_child_that_is_forked_from_a_thread_ends_with_that_thread(tmp_path):
    script = """
        import os, threading
        from mxnet import nd
        def fork():
            child = os.fork()
            if child:
                print(os.waitpid(child, 0)[1])
            else:
                nd.exp(nd.ones(1)).wait_to_read()
        threading.Thread(target=fork).start()
    """
    run = profile(tmp_path, script, MXNET_ENGINE_TYPE="NaiveEngine")
    assert run.stdout == "0\n" and run.trace.counts()["exp"] == 1
    assert [recording["ended"] for recording in run.trace.recordings()] == ["exit", "exit"]


def test_exec_into_another_mxnet_program_continues_the_file(tmp_path):
    again = (
        "if not sys.argv[1:]:\n    os.execv(sys.executable, [sys.executable, __file__, 'again'])"
    )
    trace = attached(tmp_path, WORK + again).trace
    assert trace.counts()["exp"] == 40
    assert [recording["ended"] for recording in trace.recordings()] == ["exec", "exit"]


HUNG = """
import threading
import mxnet as mx
class Stuck(mx.operator.CustomOp):
    def forward(self, *args, **kwargs):
        threading.Event().wait()
@mx.operator.register("Stuck")
class StuckProp(mx.operator.CustomOpProp):
    def create_operator(self, *args):
        return Stuck()
mx.nd.Custom(mx.nd.ones(1), op_type="Stuck").asnumpy()
"""
BUSY = """
from mxnet import nd
x = nd.ones((2000, 2000))
for _ in range(1000):
    nd.dot(x, x, out=x)
x.asnumpy()
"""


def unfinished(path):
    return {span["name"] for span in Trace(path).spans() if span["args"].get("unfinished")}


@pytest.mark.parametrize(
    "script, number, names",
    [
        (HUNG, signal.SIGKILL, {"asnumpy", "Custom", "Stuck::pure_python"}),
        (BUSY, signal.SIGTERM, {"asnumpy", "dot"}),
    ],
    ids=["hung and killed", "terminated in native code"],
)
def test_the_file_shows_where_the_job_stood(tmp_path, script, number, names):
    path = tmp_path / "profile.json"
    with running(tmp_path, script) as process:
        stop_when(process, lambda: unfinished(path) >= names, "a running job's open spans")
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert process.wait(60) == -number
    assert unfinished(path) >= names


IDLE = """
import time
from mxnet import nd
for _ in range(100):
    nd.ones(1).asnumpy()
print(time.monotonic_ns(), flush=True)
while True:
    {idle}
"""


def kill_when_idle_for_3_s(folder, idle, time_shown, **variables):
    """Returns the trace, and the `ts` from which the job was idle."""
    path = folder / "profile.json"
    with running(folder, IDLE.format(idle=idle), **variables) as process:
        idle_ns = int(process.stdout.readline())

        def idle_from(trace):
            return (idle_ns - trace.other["origin_monotonic_ns"]) / 1e3

        def shows_3_s():
            trace = Trace(path)
            return time_shown(trace) > idle_from(trace) + 3e6

        stop_when(process, shows_3_s, "a sign of life")
    return Trace(path), idle_from(Trace(path))


def last_write(trace):
    return max([0, *(recording["last_ts"] for recording in trace.recordings())])


def last_counter(trace):
    return max([0, *(event["ts"] for event in trace.events if event.get("cat") == "process")])


@pytest.mark.parametrize("idle", ["time.sleep(1000)", "pass"], ids=["asleep", "spinning"])
def test_a_job_killed_in_plain_python_shows_how_long_it_lived(tmp_path, idle):
    trace, idle_from = kill_when_idle_for_3_s(tmp_path, idle, last_counter)
    assert last_write(trace) >= last_counter(trace) and trace.recordings()[0]["ended"] is None
    body = trace.path.read_text().partition('{"ph":"M","name":"mxprof_process"')[0]
    events = [json.loads(line.rstrip(",")) for line in body.splitlines()[1:]]
    assert max(event.get("ts", 0) for event in events) > idle_from + 3e6


def test_past_the_size_limit_only_the_tail_shows_that_a_job_lives(tmp_path):
    idle = "time.sleep(1000)"
    trace, idle_from = kill_when_idle_for_3_s(tmp_path, idle, last_write, MXPROF_MAX_SIZE="10kB")
    assert trace.recordings()[0]["truncated"] and last_counter(trace) < idle_from
