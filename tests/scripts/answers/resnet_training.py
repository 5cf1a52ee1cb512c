"""Trains ResNet-18 on random data. Arguments: eager, hybrid or static; steps; image size."""

import sys

from mxnet import autograd, gluon, nd

mode, steps, side = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
network = gluon.model_zoo.vision.resnet18_v1(classes=10)
network.initialize()
static = mode == "static"
network.hybridize(mode != "eager", static_alloc=static, static_shape=static)
cross_entropy = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(network.collect_params(), "sgd")
images, labels = nd.random.uniform(shape=(4, 3, side, side)), nd.arange(4)
for _ in range(steps):
    with autograd.record():
        loss = cross_entropy(network(images), labels)  # forward
    loss.backward()
    trainer.step(4)
    loss.mean().asscalar()
