"""Epochs of training for the gate's tests. Arguments: epochs, then the traits of the program."""

import sys
import time

from mxnet import autograd, gluon, nd

epochs, traits = int(sys.argv[1]), sys.argv[2:]
first, second = gluon.nn.Dense(8, in_units=8), gluon.nn.Dense(1, in_units=8)
trainers = []
for net in (first, second):
    net.initialize()
    if "handwritten" not in traits:
        trainers.append(gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6}))
weight, x = nd.ones((8, 1)), nd.ones((4, 8))
weight.attach_grad()
batches = gluon.data.DataLoader(nd.ones((24, 8)), 4) if "loader" in traits else [x] * 6
for _ in range(50 if "calibration" in traits else 0):
    x.max().asscalar()  # calibration


def train(batch, number):
    with autograd.record():
        loss = nd.dot(batch, weight) if "handwritten" in traits else second(first(batch))
    if "sync" in traits:
        loss.asnumpy()  # in training
    loss.backward()
    if "handwritten" in traits:
        weight[:] = weight - 1e-6 * weight.grad
    else:
        trainers[1].step(4)
    if "gan" in traits or ("rare-update" in traits and number % 3 == 1):
        with autograd.record():
            loss = -second(first(batch))
        loss.backward()
        trainers[0].step(4)
    nd.waitall()


for _ in range(epochs):
    for number, batch in enumerate(batches):
        train(batch, number)
    if "epoch-end" in traits:
        weight.sum().asscalar()  # after an epoch
    if "slow-epoch-end" in traits:
        time.sleep(0.5)
    for _ in range(4 if "validation" in traits else 0):
        out = first(nd.ones((40, 8)) if "larger" in traits else x)  # validates
        if "validation-sync" in traits:
            out.wait_to_read()  # in validation
        if "slow-validation" in traits:
            time.sleep(0.1)
        out.asnumpy()  # reads
