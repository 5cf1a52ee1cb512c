"""Trains on GPUs, on MXNet 1.x or 2.0. The options make one thing or another its bottleneck."""

import argparse
import time

import mxnet as mx
import numpy
from mxnet import autograd, gluon
from mxnet.gluon import nn

xp = mx.np if mx.__version__.startswith("2") else mx.nd

parser = argparse.ArgumentParser()
parser.add_argument("model", choices=["convolutions", "wide", "tiny", "resnet"])
parser.add_argument("--mode", choices=["eager", "hybrid", "static"], default="hybrid")
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--batch", type=int, nargs="+", default=[32], help="for each GPU")
parser.add_argument("--kvstore", default="device")
parser.add_argument("--loading-ms", type=float, default=0)
parser.add_argument("--logging-ms", type=float, default=0, help="before the step's result is read")
parser.add_argument("--dropout", action="store_true")
parser.add_argument("--growing", action="store_true", help="each step has larger images")
options = parser.parse_args()


def build():
    if options.model == "resnet":
        return gluon.model_zoo.vision.resnet18_v1(classes=10), (3, 64, 64)
    net = nn.HybridSequential()
    if options.model == "convolutions":
        for channels in (64, 128, 128):
            net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.GlobalAvgPool2D(), nn.Dense(4096), nn.Dense(4096), nn.Dense(10))
        return net, (3, 32, 32)
    width, depth = {"wide": (4096, 3), "tiny": (8, 40)}[options.model]
    for _ in range(depth):
        net.add(nn.Dense(width, activation="relu"), *[nn.Dropout(0.5)] * options.dropout)
    return net, (width,)


class Batches(gluon.data.Dataset):
    def __len__(self):
        return options.steps

    def __getitem__(self, step):
        time.sleep(options.loading_ms / 1000)
        own = (*shape[:-1], shape[-1] + step * options.growing)
        return [xp.array(numpy.zeros((size, *own), "float32")) for size in options.batch]


def log_slowly():
    until = time.monotonic() + options.logging_ms / 1000
    while time.monotonic() < until:
        pass


gpus = [mx.gpu(number) for number in range(len(options.batch))]
net, shape = build()
net.initialize(mx.init.Zero(), ctx=gpus)
if options.mode != "eager":
    net.hybridize(static_alloc=options.mode == "static", static_shape=options.mode == "static")
trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore=options.kvstore)
for parts in gluon.data.DataLoader(Batches(), 1, batchify_fn=lambda one: one[0]):
    inputs = [part.copyto(gpu) for part, gpu in zip(parts, gpus)]  # copy
    with autograd.record():
        losses = [net(own).sum() for own in inputs]  # forward
    autograd.backward(losses)  # backward
    trainer.step(sum(options.batch))  # update
    log_slowly()
    losses[0].asnumpy()  # read
mx.nd.waitall()
