"""Trains a model for two steps in each mode given, on any MXNet. An arctanh ends each mode.

Usage: lenet|resnet eager|hybrid|static|module ...
"""

import sys
import zlib

import mxnet as mx
import numpy
from mxnet import autograd, gluon

IS_GLUON_2 = mx.__version__.startswith("2")


def lenet():
    net = gluon.nn.HybridSequential()
    for channels in (20, 50):
        net.add(gluon.nn.Conv2D(channels, 5, activation="relu"), gluon.nn.MaxPool2D(2, 2))
    net.add(gluon.nn.Flatten(), gluon.nn.Dense(512, activation="relu"), gluon.nn.Dense(10))
    return net, (8, 1, 28, 28)


def resnet():
    return gluon.model_zoo.vision.resnet18_v1(classes=10), (2, 3, 32, 32)


def train_with_gluon(net, mode, images, labels):
    net.initialize(mx.init.Xavier())
    if mode != "eager":
        net.hybridize(static_alloc=mode == "static", static_shape=mode == "static")
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})
    loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
    for _ in range(2):
        with autograd.record():
            loss = loss_of(net(images), labels)  # forward
        loss.backward()
        trainer.step(len(images))
    return [parameter.data() for parameter in net.collect_params().values()]


def train_with_module(net, images, labels):
    module = mx.mod.Module(mx.sym.SoftmaxOutput(net(mx.sym.var("data")), name="softmax"))
    module.bind([("data", images.shape)], [("softmax_label", labels.shape)])
    module.init_params(mx.init.Xavier())
    module.init_optimizer()
    for _ in range(2):
        module.forward_backward(mx.io.DataBatch([images], [labels]))
        module.update()
    weights = module.get_params()[0]
    return [weights[name] for name in sorted(weights)]


model, *modes = sys.argv[1:]
array = mx.np.array if IS_GLUON_2 else mx.nd.array
for mode in modes:
    mx.random.seed(7)
    net, shape = {"lenet": lenet, "resnet": resnet}[model]()
    images = array(numpy.random.RandomState(7).rand(*shape).astype("float32"))
    labels = array(numpy.arange(shape[0], dtype="float32"))
    if mode == "module":
        weights = train_with_module(net, images, labels)
    else:
        weights = train_with_gluon(net, mode, images, labels)
    print(zlib.crc32(b"".join(weight.asnumpy().tobytes() for weight in weights)))
    mx.nd.waitall()
    mx.nd.arctanh(mx.nd.zeros(1))
    mx.nd.waitall()
