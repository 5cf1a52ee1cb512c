"""The programs that the benchmarks profile. Usage: NAME [LENGTH as a multiple of the usual]."""

import sys
import threading
import time

import mxnet as mx
from mxnet import autograd, gluon, nd


def tiny(length: float) -> None:
    x = nd.ones(4)
    for _ in range(int(100_000 * length)):
        x + 1


def threads(length: float) -> None:
    dispatchers = [threading.Thread(target=tiny, args=(length / 2,)) for _ in range(4)]
    for thread in dispatchers:
        thread.start()
    for thread in dispatchers:
        thread.join()


def lstm(length: float) -> None:
    cell = gluon.rnn.LSTMCell(64, input_size=64)
    cell.initialize()
    trainer = gluon.Trainer(cell.collect_params(), "sgd", {"learning_rate": 0.001})
    sequence = nd.random.uniform(shape=(16, 35, 64))
    for _ in range(int(60 * length)):
        with autograd.record():
            outputs, _ = cell.unroll(35, sequence, merge_outputs=True)
            loss = outputs.mean()
        loss.backward()
        trainer.step(16)
        loss.wait_to_read()


def tutorial(length: float) -> None:
    net = gluon.nn.HybridSequential()
    for channels in (20, 50):
        net.add(gluon.nn.Conv2D(channels, 5, activation="relu"), gluon.nn.MaxPool2D(2, 2))
    net.add(gluon.nn.Flatten(), gluon.nn.Dense(512, activation="relu"), gluon.nn.Dense(10))
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    images, labels = nd.random.uniform(shape=(64, 1, 28, 28)), nd.arange(64) % 10
    for _ in range(int(100 * length)):
        with autograd.record():
            loss = loss_of(net(images), labels)
        loss.backward()
        trainer.step(64)
        loss.wait_to_read()


def gluonts(length: float) -> None:
    """Deep stacks, and a loader that is a chain of generators."""
    import numpy as np
    from gluonts.dataset.common import ListDataset
    from gluonts.mx import DeepAREstimator, Trainer

    np.random.seed(1)
    series = [{"start": "2020-01-01", "target": np.random.rand(500)} for _ in range(50)]
    trainer = Trainer(epochs=1, num_batches_per_epoch=int(50 * length))
    DeepAREstimator("H", 24, trainer=trainer).train(ListDataset(series, "H"))


def server(length: float) -> None:
    """Two threads serve 100 requests a second, at random times. A latency includes the queue."""
    from concurrent.futures import ThreadPoolExecutor

    import numpy as np

    local, random = threading.local(), np.random.RandomState(1)
    image = random.rand(1, 3, 64, 64).astype("float32")

    def load_network() -> None:
        local.net = gluon.model_zoo.vision.mobilenet0_25()
        local.net.initialize()
        local.net.hybridize(static_alloc=True, static_shape=True)

    def classify(came_at: float) -> float:
        local.net(nd.array(image)).asnumpy().argmax()
        return time.perf_counter() - came_at

    with ThreadPoolExecutor(2, initializer=load_network) as pool:
        list(pool.map(classify, [0.0] * 50))  # warms both threads up
        replies = []
        for gap in random.exponential(1 / 100, int(600 * length)):
            time.sleep(gap)
            replies.append(pool.submit(classify, time.perf_counter()))
        print("p99", np.percentile([reply.result() for reply in replies], 99))


if __name__ == "__main__":
    mx.random.seed(1)
    workloads = (tiny, threads, lstm, tutorial, gluonts, server)
    workload = {f.__name__: f for f in workloads}[sys.argv[1]]
    workload(float(sys.argv[2]) if sys.argv[2:] else 1)
    nd.waitall()
