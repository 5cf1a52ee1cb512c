"""A small training loop for the gate's tests. Arguments: steps, then the regressions to plant."""

import sys
import time

from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

steps, planted = int(sys.argv[1]) if sys.argv[1:] else 10, sys.argv[2:]
network = nn.HybridSequential()
network.add(nn.Dense(96 if "wider" in planted else 64), nn.Dense(48))
if "layer" in planted:
    network.add(nn.Dense(48))
network.add(nn.Dense(10))
network.initialize()
network.hybridize()
trainer = gluon.Trainer(network.collect_params(), "sgd", {"learning_rate": 1e-6})
batch = nd.ones((32, 128))
held = nd.ones(2_000_000 if "memory" in planted else 1_000_000)  # held
for step in range(steps):
    with autograd.record():
        loss = network(batch).sum()
    if "sync" in planted:
        loss.asscalar()  # peek
    loss.backward()
    trainer.step(32)
    nd.waitall()  # before the pause
    if "python" in planted:
        time.sleep(0.2)
    if step % 4 == 3:
        loss.asnumpy()
