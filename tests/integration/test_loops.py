"""An iteration is one turn of the program's loop, whatever is in it."""

import re
import textwrap

import pytest
from synthetic import summary_of

from harness import attached, forked

SETUP = """
import threading, time
import mxnet as mx
from mxnet import autograd, gluon, nd
ones = mx.np.ones if mx.__version__ >= "2" else nd.ones

def model():
    net = gluon.nn.Dense(4, in_units=4)
    net.initialize()
    return net
def optimizer(net):
    return gluon.Trainer(net.collect_params(), "sgd")
def backward(net):
    with autograd.record():
        loss = net(x).sum()
    loss.backward()
    return loss
def train(net, trainer):
    loss = backward(net)
    trainer.step(1)
    return loss
def loader(count):
    return gluon.data.DataLoader(gluon.data.ArrayDataset(ones((2 * count, 4))), 2)
a, b, x = model(), model(), ones((2, 4))
"""
TRAINERS = "ta, tb = optimizer(a), optimizer(b)\n"

# Each program with its loops: the kind, the iterations and the entries. `# loop N` marks a line.
PROGRAMS = {
    "two optimizers": (
        """
        for _ in range(7):  # loop 0
            train(a, ta)
            b(x)
            train(b, tb).asnumpy()
        """,
        [("train", 7, 1)],
    ),
    "a list of optimizers": (
        """
        for _ in range(7):  # loop 0
            with autograd.record():
                loss = b(a(x))
            loss.backward()
            for trainer in (ta, tb):
                trainer.step(1)
        """,
        [("train", 7, 1)],
    ),
    "a second optimizer now and then": (
        """
        for turn in range(9):  # loop 0
            if turn % 3 == 1:
                train(b, tb)
            train(a, ta)
        """,
        [("train", 9, 1)],
    ),
    "a critic's inner loop": (
        """
        for _ in range(6):  # loop 0
            for _ in range(5):
                train(a, ta)
            train(b, tb)
        """,
        [("train", 6, 1)],
    ),
    "accumulation in an inner loop": (
        """
        for _ in range(6):  # loop 0
            for _ in range(3):
                b(x)
                backward(a)
            ta.step(3)
        """,
        [("train", 6, 1)],
    ),
    "accumulation with a rest": (
        """
        for number in range(1, 15):  # loop 0
            backward(a)
            if number % 4 == 0:
                ta.step(4)
        ta.step(2)
        """,
        [("train", 4, 2)],
    ),
    "a teacher": (
        """
        for batch in loader(8):  # loop 0
            targets = [b(part) for part in (batch, batch)]
            train(a, ta)
        """,
        [("train", 8, 1)],
    ),
    "epochs with validation": (
        """
        def evaluate():
            for batch in loader(4):  # loop 1
                [a(part).asnumpy() for part in (batch, batch)]
        evaluate()
        for epoch in range(3):
            for batch in loader(5):  # loop 0
                train(a, ta)
            evaluate()
        """,
        [("train", 15, 3), ("inference", 16, 4)],
    ),
    "epochs over a list": (
        """
        for epoch in range(3):
            for _ in range(5):  # loop 0
                train(a, ta)
            nd.waitall()
        """,
        [("train", 15, 3)],
    ),
    "validation inside the training loop": (
        """
        for number, batch in enumerate(loader(12)):  # loop 0
            train(a, ta)
            if number % 4 == 3:
                for _ in range(5):  # loop 1
                    a(x).asnumpy()
        """,
        [("train", 12, 3), ("inference", 15, 3)],
    ),
    "one loop for both": (
        """
        for trains in (True, False, True, False):
            for batch in loader(4):  # loop 0, loop 1
                train(a, ta) if trains else a(batch).asnumpy()
        """,
        [("train", 8, 2), ("inference", 8, 2)],
    ),
    "validation with gradients recorded": (
        """
        for epoch in range(2):
            for _ in range(5):  # loop 0
                train(a, ta)
            for _ in range(3):  # loop 1
                with autograd.record(), autograd.predict_mode():
                    a(x).asnumpy()
        """,
        [("train", 10, 2), ("inference", 6, 2)],
    ),
    "training in predict mode": (
        """
        for _ in range(7):  # loop 0
            with autograd.record(train_mode=False):
                loss = a(x)
            loss.backward(train_mode=False)
            ta.step(1)
        """,
        [("train", 7, 1)],
    ),
    "pretraining": (
        """
        for _ in range(4):  # loop 0
            train(a, ta)
        for _ in range(6):  # loop 1
            train(a, ta), train(b, tb)
        """,
        [("train", 4, 1), ("train", 6, 1)],
    ),
    "folds": (
        """
        for fold in range(3):
            net = model()
            trainer = optimizer(net)
            for _ in range(4):  # loop 0
                train(net, trainer)
        """,
        [("train", 12, 3)],
    ),
    "an update by hand": (
        """
        for _ in range(9):  # loop 0
            with autograd.record():
                losses = [a(x.copy()), a(x.copy())]
            for loss in losses:
                loss.backward()
            a.weight.data()[:] -= a.weight.grad()
        """,
        [("train", 9, 1)],
    ),
    "an update by hand, beside an unused optimizer": (
        """
        assert ta
        for _ in range(9):
            backward(a)
            a.weight.data()[:] -= a.weight.grad()
        """,
        [("train", 9, 1)],
    ),
    "a pipeline": (
        """
        for _ in range(7):  # loop 0
            b(a(a(x))).asnumpy()
        """,
        [("inference", 7, 1)],
    ),
    "an ensemble": (
        """
        for _ in range(7):
            sum(net(x) for net in (a, b)).asnumpy()
        """,
        [("inference", 7, 1)],
    ),
    "a decoder": (
        """
        for sentence in range(6):  # loop 0
            state = a(x)
            for token in range(sentence + 2):
                state = b(state)
                state.asnumpy()
        """,
        [("inference", 6, 1)],
    ),
    "a trial call and a warm-up loop": (
        """
        b(x)
        for _ in range(3):  # loop 0
            a(x).asnumpy()
        while x[0, 0] < 9:  # loop 1
            a(x).asnumpy()
            x += 1
        """,
        [("inference", 3, 1), ("inference", 8, 1)],
    ),
    "a new model in each turn": (
        """
        for _ in range(5):  # loop 0
            model()(x).asnumpy()
        """,
        [("inference", 5, 1)],
    ),
    "two loaders": (
        """
        for first, second in zip(loader(6), loader(6)):  # loop 0
            a(first + second).asnumpy()
        """,
        [("inference", 6, 1)],
    ),
    "a function that a library calls": (
        """
        from concurrent.futures import ThreadPoolExecutor
        def handle(request):
            hidden = a(x)  # loop 0
            return b(hidden).asnumpy()
        with ThreadPoolExecutor(1) as pool:
            list(pool.map(handle, range(8)))
        """,
        [("inference", 8, 1)],
    ),
    "a thread for each request": (
        """
        def handle():
            hidden = a(x)  # loop 0
            b(hidden).asnumpy()
        for _ in range(5):
            thread = threading.Thread(target=handle)
            thread.start(), thread.join()
        """,
        [("inference", 5, 5)],
    ),
    "validation after each update": (
        """
        for epoch in range(4):  # loop 0
            train(a, ta)
            for _ in range(3):  # loop 1
                a(x).asnumpy()
        """,
        [("train", 4, 4), ("inference", 12, 4)],
    ),
    "a call for validation now and then": (
        """
        for epoch in range(12):  # loop 0, loop 1
            train(a, ta)
            if epoch % 4 == 3:
                a(x).asnumpy()
        """,
        [("train", 12, 3), ("inference", 3, 3)],
    ),
    "a trial call in the first turn": (
        """
        for epoch in range(2):
            for trains in (True, False):
                for number in range(4):
                    if trains and not epoch + number:
                        a(x)
                    train(a, ta) if trains else a(x).asnumpy()
        """,
        [("train", 8, 2), ("inference", 8, 2)],
    ),
    "several devices": (
        """
        for _ in range(7):
            outputs = [a(part) for part in (x, x)]
            [output.asnumpy() for output in outputs]
        """,
        [("inference", 7, 1)],
    ),
    "a cell, and then a classifier": (
        """
        for sentence in range(6):  # loop 0
            state = x
            for token in range(3):
                state = a(state)
            b(state).asnumpy()
        """,
        [("inference", 6, 1)],
    ),
    "a measurement of throughput": (
        """
        for trial in range(5):
            for _ in range(20):  # loop 0
                a(x)
            nd.waitall()
        """,
        [("inference", 100, 5)],
    ),
    "a read now and then": (
        """
        for epoch in range(2):
            for number in range(12):  # loop 0
                output = a(x)
                if number % 3 == 2:
                    output.asnumpy()
        """,
        [("inference", 24, 1)],
    ),
    "requests with any number of tokens": (
        """
        for request in range(6):
            time.sleep(0.05)
            state = x + 1
            for token in range(request + 2):
                state = a(state)
                state.asnumpy()
        """,
        [("inference", 6, 1)],
    ),
    "a thread with a decoder for each request": (
        """
        def handle():
            for token in range(3):
                a(x).asnumpy()
        for _ in range(5):
            thread = threading.Thread(target=handle)
            thread.start(), thread.join()
        """,
        [("inference", 5, 5)],
    ),
    "only fetching": (
        """
        batches = iter(loader(100))
        while next(batches, None) is not None:
            pass
        """,
        [("inference", 100, 1)],
    ),
    "a module": (
        """
        scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
        output = mx.sym.SoftmaxOutput(scores, name="softmax")
        module = mx.mod.Module(output, context=[mx.cpu(0), mx.cpu(1)])
        def data(count):
            return mx.io.NDArrayIter(nd.ones((2 * count, 4)), nd.zeros(2 * count), batch_size=2)
        module.fit(data(5), data(3), num_epoch=2)  # loop 0, loop 1
        """,
        [("train", 10, 2), ("inference", 6, 2)],
    ),
}


def script_of(program):
    body = textwrap.dedent(program)
    return SETUP + (TRAINERS if re.search(r"\bta\b", body) else "") + body + "nd.waitall()\n"


CORE = ("two optimizers", "epochs with validation", "an update by hand", "a decoder")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.core] * (name in CORE)) for name in PROGRAMS]
)
def test_each_loop_has_its_count(tmp_path, name):
    program, expected = PROGRAMS[name]
    run = forked(tmp_path, script_of(program))
    loops = [phase for phase in summary_of(run.path)["phases"] if phase["iterations"]]
    found = [(p["kind"], p["iterations"], p["steps"]["entries"]) for p in loops]
    assert (sorted(found), run.warnings) == (sorted(expected), [])
    for number, loop in enumerate(expected):
        if f"loop {number}" in program:
            assert loops[found.index(loop)]["src"] == run.src(f"loop {number}")


@pytest.mark.parametrize(
    "body",
    [
        "train(a, ta); nd.exp(nd.ones(turn + 1)); train(b, tb)",
        "nd.exp(nd.ones(turn + 1)); backward(a)",
        "a(x); nd.exp(nd.ones(turn + 1)); b(x)",
    ],
    ids=["two optimizers", "by hand", "two models"],
)
def test_a_window_of_steps_has_whole_turns(tmp_path, body):
    script = script_of(f"for turn in range(20): {body}\n")
    run = attached(tmp_path, script, MXPROF_STEPS="10:15")
    turns = [span["args"]["shapes"][0][0] - 1 for span in run.trace.spans("operator", "exp")]
    assert turns == [span["args"]["index"] for span in run.trace.spans("step")] == [*range(10, 15)]
    assert summary_of(run.path)["steps"]["count"] == 5
