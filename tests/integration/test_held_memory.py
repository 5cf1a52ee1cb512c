"""The memory that a program holds in its own order, however far the engine lags."""

import pytest

from harness import Trace, attached, forked

MB = 1_000_000
START = """
import ctypes, threading, mxnet as mx
from mxnet import nd

def megabytes(count):
    return nd.ones(250_000 * count)

go = threading.Event()
@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def wait(*_):
    go.wait()

def stop_engine():
    cpu = (ctypes.c_int * 2)(1, 0)
    mx.base._LIB.MXEnginePushSync(wait, None, None, cpu, None, 0, None, 0, None, 0, b"wait")
"""
TRAINER = """
weight = mx.gluon.Parameter("weight", shape=(1,))
weight.initialize(mx.init.Zero())
trainer = mx.gluon.Trainer([weight], "sgd")
nd.waitall()
"""
WEIGHT = 8  # with its gradient


def held_peak(trace):
    owners = trace.recordings()[-1]["memory"]["cpu/0"]["held_at_peak"]
    return sum(owner["bytes"] for owner in owners)


def test_a_new_file_starts_with_what_is_held(tmp_path):
    script = """
kept = megabytes(1)
megabytes(4)
go.set()
stop_engine()  # a worker frees an operator's arrays only after `waitall` may have returned
def train():
    for _ in range(3):
        trainer.step(1, ignore_stale_grad=True)
    nd.waitall()
train()
mx.profiler.set_config(filename="next.json", profile_all=True)
mx.profiler.set_state("run")
train()
"""
    attached(tmp_path, START + TRAINER + script)
    trace = Trace(tmp_path / "next.json")
    assert held_peak(trace) == MB + WEIGHT
    (step,) = [event["args"] for event in trace.metadata("mxprof_held")]
    assert step["peak_bytes"] == sum(line["bytes"] for line in step["lines"]) == MB + WEIGHT


def test_it_does_not_matter_which_thread_destroys_a_bulk(tmp_path):
    """On one core, a worker often runs the bulk before its push has returned."""
    script = """
import os
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
for _ in range(1000):
    with mx.engine.bulk(8):
        nd.ones(250) + 1 + 1 + 1
    nd.waitall()
"""
    assert held_peak(forked(tmp_path, START + script).trace) == 2000


def test_a_deep_queue_does_not_raise_the_peak(tmp_path):
    """The queue grows while a bulk is half done, so no pending operator has its first array."""
    script = """
waiting = threading.Event()
@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def wait(*_):
    waiting.set()
    go.wait()

with mx.engine.bulk(8):
    megabytes(1)
    stop_engine()
waiting.wait()
for _ in range(10_000):
    nd.ones(1)
kept = megabytes(2)
go.set()
nd.waitall()
"""
    assert held_peak(forked(tmp_path, START + script).trace) == 2 * MB


def test_no_peak_counts_while_the_work_of_a_pause_is_running(tmp_path):
    script = """
mx.profiler.pause()
stop_engine()
with mx.engine.bulk(8):
    for _ in range(5):
        megabytes(1)
mx.profiler.resume()
go.set()
for _ in range(4):
    megabytes(2)
    nd.waitall()
    trainer.step(1, ignore_stale_grad=True)
"""
    assert held_peak(attached(tmp_path, START + TRAINER + script).trace) == 2 * MB + WEIGHT


@pytest.mark.parametrize("kind", ["custom", "hybridized"])
def test_the_peak_is_the_same_behind_a_stopped_engine(tmp_path_factory, kind):
    script = """
import sys
class Twice(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)
@mx.operator.register("twice")
class TwiceProp(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Twice()

net = mx.gluon.nn.HybridSequential()
net.add(mx.gluon.nn.Dense(2500, in_units=2500, use_bias=False))
net.initialize()
net.hybridize()
nd.waitall()
if "lags" in sys.argv:
    stop_engine()
for _ in range(5):
    x = megabytes(1).reshape(100, -1)
    if "custom" in sys.argv:
        y = nd.Custom(x + 1, op_type="twice") + 1
    else:
        with mx.autograd.record():
            y = (net(x) + 1).sum()
        y.backward()
    if "lags" not in sys.argv:
        nd.waitall()
go.set()
nd.waitall()
"""
    runs = (attached(tmp_path_factory.mktemp("run"), START + script, kind, p) for p in ("", "lags"))
    assert len({held_peak(run.trace) for run in runs}) == 1
