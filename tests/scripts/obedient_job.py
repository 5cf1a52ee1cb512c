"""Runs each line of its input, and answers with a line."""

import multiprocessing
import os
import subprocess
import sys
import threading
import time

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon, nd

x = nd.ones(4)
row = (mx.np if mx.__version__.startswith("2") else nd).ones((1, 4))
net = gluon.nn.Sequential()
net.add(gluon.nn.Dense(3, in_units=4))
net.initialize()
trainer = gluon.Trainer(net.collect_params(), "sgd")
nd.waitall()
release = threading.Event()


def add(count):
    for _ in range(count):
        x + 1
    nd.waitall()


def train(steps):
    for _ in range(steps):
        with autograd.record():
            loss = net(row)
        loss.backward()
        trainer.step(1)
        nd.waitall()


def fork(count):
    child = multiprocessing.get_context("fork").Process(target=add, args=(count,))
    child.start()
    child.join()


def load():
    for _ in gluon.data.DataLoader(np.ones((4, 2)), 2, num_workers=1):
        pass


def start_program():
    """It has work to do when it is recorded."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    program = subprocess.Popen([sys.executable, __file__], **pipes)
    program.stdin.write("await_window() or add(13)\n")
    return program.communicate()[0]


def await_window():
    from mxprof.capture.native import lib

    while True:
        task = lib.mxp_task_begin(lib.CAT_TASK, 0, 0)
        if task:
            break
        time.sleep(0.01)
    lib.mxp_task_end(task)


def hang():
    global late
    entered = threading.Event()

    @mx.operator.register("stuck")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Stuck()

    class Stuck(mx.operator.CustomOp):
        def forward(self, *_, **__):
            entered.set()
            release.wait()

    def read():
        late.asnumpy()

    late = nd.Custom(x, op_type="stuck")
    threading.Thread(target=read).start()
    entered.wait()


print(os.getpid(), flush=True)
for line in sys.stdin:
    print(repr(eval(line)), flush=True)
