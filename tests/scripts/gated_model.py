"""A small network's training for the gate's tests. Its arguments are the traits of the program."""

import sys
import time

import numpy
from mxnet import autograd, gluon, nd
from mxnet.gluon import nn

traits = sys.argv[1:]
batch = 4 if "small-batch" in traits else 64 if "large-batch" in traits else 32
samples = 640 if "more-data" in traits else 1280 if "much-data" in traits else 512
every = 4 if "accumulate" in traits else 1

net = nn.HybridSequential(prefix="net_")
pooled = [nn.Activation("relu"), nn.MaxPool1D(4)]
net.add(nn.Conv1D(8, 3, padding=1, prefix="conv_"), *pooled[:: -1 if "reorder" in traits else 1])
if "low-rank" in traits:
    net.add(nn.Dense(16, prefix="narrow_"))
net.add(nn.Dense(512, "relu", prefix="large_"), nn.Dense(40, prefix="before_"))
net.add(nn.Dense(21 if "wider" in traits else 20, "relu", prefix="small_"))
if "merged" in traits:
    net.add(nn.Dense(192, prefix="head0_"))
    if "split" in traits:
        net.add(nn.HybridLambda(lambda F, x: F.concat(*F.split(x, 3))))
else:
    net.add(gluon.contrib.nn.HybridConcurrent(prefix="heads_"))
    net[-1].add(*(nn.Dense(64, prefix=f"head{n}_") for n in range(3)))
if "float64" in traits:
    net.cast("float64")
net.initialize()
net.hybridize("eager" not in traits)
parameters = net.collect_params()
parameters.setattr("grad_req", "add" if every > 1 else "write")
trainer = gluon.Trainer(parameters, "adam")
data, kept = nd.ones((samples, 4, 512 if "large-input" in traits else 256)), []


def prepare():
    time.sleep(0.05 * ("slow-function" in traits))


if "slow-start" in traits:
    time.sleep(3)
    for _ in range(100):
        data[0].sum().asscalar()  # at the start
for _ in range(3 if "epochs" in traits else 1):
    if "clear" in traits:
        kept.clear()
    total = nd.zeros(1)
    for step in range(samples // batch):
        prepare()
        x = data[step * batch : (step + 1) * batch]
        if "float64" in traits:
            x = x.astype(numpy.float64)  # converts
        with autograd.record():
            out = net(x)  # forward
            loss = out.mean()
        loss.backward()
        if step % every == every - 1:
            trainer.step(batch * every)
            if every > 1:
                parameters.zero_grad()
        if "keep" in traits or ("buffer" in traits and len(kept) < 3):
            kept.append(out)
        if "keep-loss" in traits:
            kept.append(loss)
        if "sync" in traits:
            out.asnumpy()  # peek
        if "running-sum" in traits:
            total = total + loss.mean()
        elif "no-sync" not in traits:
            loss.asscalar()
    if "running-sum" in traits:
        (total / samples).asscalar()
    data[0].wait_to_read()
if "slow-end" in traits:
    data.sum().asscalar()  # at the end
nd.waitall()
