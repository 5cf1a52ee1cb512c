"""Layers, steps and batches, and the choice of steps to record."""

import pytest

from harness import attached, forked


def layers_of(trace, name):
    return [span["args"].get("layer") for span in trace.spans("operator", name)]


def steps_of(trace):
    return [(step["args"]["kind"], step["args"]["index"]) for step in trace.spans("step")]


LOOP = """
import sys
import mxnet as mx
from mxnet import autograd, gluon, nd

class Roots(gluon.data.Dataset):
    def __len__(self):
        return 6
    def __getitem__(self, index):
        return nd.sqrt(nd.ones(4))

net = gluon.nn.Dense(2)
net.initialize()
net.hybridize()
squash = gluon.nn.Activation("tanh")
trainer = gluon.Trainer(net.collect_params(), "sgd")
task = sys.argv[1]
if task == "train":
    net(nd.ones((1, 4)))
batches = gluon.data.DataLoader(Roots(), batch_size=1)
if task == "iterator":
    batches = mx.io.NDArrayIter(nd.ones((6, 4)), batch_size=1)
for number, batch in enumerate(batches):  # fetch
    nd.exp(nd.ones(number + 1))
    if task == "train":
        with autograd.record():
            out = net(batch)
        out.backward()
        trainer.step(1)
    elif task == "predict":
        squash(net(batch))
nd.waitall()
"""


def recorded_rounds(trace):
    return [span["args"]["shapes"][0][0] - 1 for span in trace.spans("operator", "exp")]


@pytest.mark.parametrize("task", ["predict", "fetch", "iterator"])
def test_without_training_a_call_or_a_batch_is_a_step(tmp_path, task):
    run = forked(tmp_path, LOOP, task)
    assert steps_of(run.trace) == [("inference", index) for index in range(6)]
    waits = run.trace.spans("data")
    assert [wait["name"] for wait in waits] == [
        "NDArrayIter" if task == "iterator" else "DataLoader"
    ] * 6
    assert {wait["args"]["src"] for wait in waits} == {run.src("# fetch")}


@pytest.mark.parametrize(
    "task, window, rounds",
    [("train", "2:4", [2, 3]), ("train", ":1", [0]), ("predict", " '1:' ", [1, 2, 3, 4, 5])],
)
def test_only_the_chosen_steps_are_recorded(tmp_path, task, window, rounds):
    trace = attached(tmp_path, LOOP, task, MXPROF_STEPS=window).trace
    kind = "train" if task == "train" else "inference"
    assert [index for of, index in steps_of(trace) if of == kind] == rounds
    if window != ":1":  # there, the call before training has had the number 0 already
        assert recorded_rounds(trace) == rounds
    assert set(layers_of(trace, "FullyConnected")) == {"dense0"}


def test_a_window_that_the_run_never_reaches_is_pointed_out(tmp_path):
    run = attached(tmp_path, LOOP, "train", MXPROF_STEPS="50:")
    assert not run.trace.spans()
    assert "starts at step 50, but the run had 6 steps" in run.stderr


def test_loader_workers_record_while_their_parent_does(tmp_path):
    trace = attached(
        tmp_path,
        """
        from mxnet import gluon, nd, profiler
        data = gluon.data.SimpleDataset(range(4)).transform(lambda _: nd.sqrt(nd.ones(1)))
        loader = gluon.data.DataLoader(data, batch_size=1, num_workers=1)
        list(loader)
        profiler.resume()
        list(loader)
        """,
        MXPROF_START="paused",
    ).trace
    assert trace.counts()["sqrt"] == 4
