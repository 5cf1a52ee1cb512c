"""Each step takes the mean of a list of all losses so far, so the loop becomes ever slower.

Cause: slowdown
Names: running_mean
Also: sync-every-step
Remedy: Keep a sum and a count
"""

import statistics

from mxnet import autograd, gluon, nd
from mxnet.gluon import nn
from scoring import REMEDIED, timed

net = nn.HybridSequential()
net.add(*[nn.Dense(256, "relu", in_units=256) for _ in range(4)])
net.initialize()
net.hybridize(static_alloc=True)
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6})


def running_mean(values: "list[float]") -> float:
    return statistics.mean(values)


batch, losses, total = nd.ones((128, 256)), [], 0.0
with timed():
    for step in range(1, 401):
        with autograd.record():
            loss = net(batch).sum(axis=1)
        loss.backward()
        trainer.step(len(batch))
        latest = loss.asnumpy().tolist()
        if REMEDIED:
            total += sum(latest)
            mean = total / (step * len(batch))
        else:
            losses += latest
            mean = running_mean(losses)
