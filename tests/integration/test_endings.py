"""However a process ends, its status and stdout are its own, and the trace is valid."""

import json
import signal

import pytest

from harness import Trace, profile, running, unprofiled, wait_until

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
    "abort": ("os.abort()", "signal", 6),
    "own handler": (HANDLED, "exit", 7),
    "default restored": (RESTORED, "signal", 15),
}
UNWARNED = {"SIGKILL": "os.kill(os.getpid(), signal.SIGKILL)", "segfault": "ctypes.string_at(0)"}
CORE = ("return", "os._exit", "SIGTERM")


def run_both_ways(folder, script):
    plain = unprofiled(folder, script, status=None)
    run = profile(folder, script, status=plain.status)
    assert run.stdout == plain.stdout and not run.warnings
    return run


@pytest.mark.parametrize(
    "how", [pytest.param(how, marks=[pytest.mark.core] * (how in CORE)) for how in WARNED]
)
def test_nothing_is_lost(tmp_path, how):
    code, ended, status = WARNED[how]
    trace = run_both_ways(tmp_path, WORK + code).trace
    assert trace.counts()["exp"] == trace.counts("blocking")["wait_to_read"] == 20
    (stay,) = trace.stays()
    assert (stay["ended"], stay["status"], stay["dropped_events"]) == (ended, status, 0)


@pytest.mark.parametrize("how", UNWARNED)
def test_a_sudden_death_keeps_what_came_before(tmp_path, how):
    run = run_both_ways(tmp_path, WORK + "time.sleep(1.5)\n" + UNWARNED[how])
    assert run.status != 0 and run.trace.counts()["exp"] == 20


def test_exec_into_another_mxnet_program_continues_the_file(tmp_path):
    again = (
        "if not sys.argv[1:]:\n    os.execv(sys.executable, [sys.executable, __file__, 'again'])"
    )
    trace = profile(tmp_path, WORK + again).trace
    assert trace.counts()["exp"] == 40
    assert [stay["ended"] for stay in trace.stays()] == ["exec", "exit"]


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
x = nd.ones((4000, 4000))
for _ in range(1000):
    nd.dot(x, x, out=x)
x.asnumpy()
"""


def unfinished(path):
    try:
        return {span["name"] for span in Trace(path).spans() if span["args"].get("unfinished")}
    except (OSError, json.JSONDecodeError):  # not there yet, or read in mid-write
        return set()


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
        wait_until(lambda: unfinished(path) >= names, "the open spans, in a running job's file")
        process.send_signal(number)
        assert process.wait(60) == -number
    assert unfinished(path) >= names
