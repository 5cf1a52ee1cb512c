"""The programs that benchmarks/gate.py profiles, with the regressions that it plants.

python gate_workload.py WORKLOAD STEPS [PLANT AMOUNT]

It prints the name of the layer that the plant adds or changes.
"""

import sys
import time

import mxnet as mx
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

WORKLOAD, STEPS = sys.argv[1], int(sys.argv[2])
PLANT, AMOUNT = (sys.argv[3], float(sys.argv[4])) if sys.argv[3:] else ("", 0.0)
WINDOW, STRIDE = 400, 8


class Smooth(gluon.HybridBlock):
    """Adds the top moving average. A longer window costs more, with the same shapes."""

    def __init__(self):
        super().__init__()
        half = round(WINDOW / 2 * (1 + AMOUNT * (PLANT == "slower")))
        self.average = planted(nn.AvgPool2D((1, 2 * half + 1), (1, STRIDE), (0, half)), "slower")

    def hybrid_forward(self, F, x):
        return F.broadcast_add(x, F.max(self.average(F.reshape(x, (1, 1, 1, -1)))))


def planted(block, plant):
    if plant == PLANT:
        print(block.name)
    return block


def width(usual):
    return round(usual * (1 + AMOUNT * (PLANT == "wider")))


def extra(make):
    return [planted(make(), "layer")] if PLANT == "layer" else []


def perceptron():
    """Hybridized training."""
    blocks = [
        nn.Dense(512, "relu"),
        planted(nn.Dense(width(384), "relu"), "wider"),
        nn.Dense(320, "relu"),
        *extra(lambda: nn.Dense(320, "relu")),
        Smooth(),
        nn.Dense(256, "relu"),
        nn.Dense(10),
    ]
    batch = nd.random.uniform(shape=(64, 512)), nd.zeros(64)
    return blocks, [batch] * STEPS


def convolutions():
    """Eager training from a DataLoader."""
    blocks = [
        nn.Conv2D(16, 3, padding=1),
        nn.BatchNorm(),
        nn.Activation("relu"),
        planted(nn.Conv2D(width(32), 3, padding=1, activation="relu"), "wider"),
        nn.MaxPool2D(),
        nn.Conv2D(24, 3, padding=1, activation="relu"),
        *extra(lambda: nn.Conv2D(24, 3, padding=1)),
        Smooth(),
        nn.GlobalAvgPool2D(),
        nn.Dense(10),
    ]
    images = nd.random.uniform(shape=(8 * STEPS, 3, 20, 20)).asnumpy()
    data = gluon.data.ArrayDataset(images, nd.zeros(8 * STEPS).asnumpy())
    return blocks, gluon.data.DataLoader(data, batch_size=8)


def recurrent():
    """Eager inference."""
    blocks = [
        nn.Embedding(1000, 96),
        gluon.rnn.LSTM(128, layout="NTC"),
        planted(nn.Dense(width(512), "tanh", flatten=False), "wider"),
        nn.Dense(96, "tanh", flatten=False),
        *extra(lambda: nn.Dense(96, "tanh", flatten=False)),
        Smooth(),
        nn.Dense(10),
    ]
    batch = nd.random.randint(0, 1000, (16, 24)).astype("float32"), nd.zeros(16)
    return blocks, [batch] * STEPS


def plain_python(milliseconds):
    end = time.perf_counter() + milliseconds / 1000
    while time.perf_counter() < end:
        pass


def main():
    mx.random.seed(0)
    blocks, batches = {"mlp": perceptron, "cnn": convolutions, "lstm": recurrent}[WORKLOAD]()
    network = nn.HybridSequential()
    network.add(*blocks)
    network.initialize()
    network.hybridize(WORKLOAD == "mlp")
    cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
    trainer = gluon.Trainer(network.collect_params(), "sgd", {"learning_rate": 1e-4})
    held = nd.ones(int(AMOUNT) // 4 if PLANT == "memory" else 1)  # plant: memory
    for inputs, labels in batches:
        if WORKLOAD == "lstm":
            result = output = network(inputs)
        else:
            with autograd.record():
                output = network(inputs)
                result = cross_entropy(output, labels)
        if PLANT == "sync":
            output.wait_to_read()  # plant: sync
        if WORKLOAD != "lstm":
            result.backward()
            trainer.step(len(inputs))
        nd.waitall()  # plant: python
        if PLANT == "python":
            plain_python(AMOUNT)
    held.wait_to_read()


main()
