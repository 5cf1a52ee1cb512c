"""`wide` is by far the costliest layer, in each mode: eager, hybrid or static."""

import sys

from mxnet import autograd, nd
from mxnet.gluon import nn

mode = sys.argv[1]
network = nn.HybridSequential()
for name, channels, kernel in [("stem", 64, 1), ("wide", 128, 5), ("head", 4, 1)]:
    network.add(nn.Conv2D(channels, kernel, prefix=f"{name}_"))
network.initialize()
static = mode == "static"
network.hybridize(mode != "eager", static_alloc=static, static_shape=static)
images = nd.ones((4, 3, 32, 32))
for _ in range(3):
    with autograd.record():
        features = network(images)
    features.backward()
nd.waitall()
