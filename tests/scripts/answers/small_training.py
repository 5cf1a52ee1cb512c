"""Twelve steps with a loader, a hybridized net, a CustomOp and a metric.

Arguments: the number of loader workers, and `hang` to end in a wait until it is killed.
"""

import sys
import time

from mxnet import autograd, cpu, gluon, metric, nd, operator
from mxnet.gluon import nn


class Halve(operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        if in_data[0].size == 1:
            time.sleep(600)
        self.assign(out_data[0], req[0], nd.array(in_data[0].asnumpy() / 2))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] / 2)


@operator.register("Halve")
class HalveProp(operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Halve()


network = nn.HybridSequential()
network.add(nn.Conv2D(8, 3, activation="relu"), nn.MaxPool2D(), nn.Dense(4))
network.initialize()
network.hybridize()
trainer = gluon.Trainer(network.collect_params(), "sgd")
accuracy = metric.Accuracy()
samples = gluon.data.SimpleDataset(range(24)).transform(lambda n: nd.full((3, 16, 16), n).sin())
for batch in gluon.data.DataLoader(samples, 2, num_workers=int(sys.argv[1])):
    with autograd.record():
        scores = nd.Custom(network(batch.as_in_context(cpu())), op_type="Halve")
    scores.backward()
    trainer.step(2)
    accuracy.update(nd.zeros(2), scores)
nd.waitall()
if "hang" in sys.argv:
    nd.Custom(nd.ones(1), op_type="Halve").wait_to_read()  # hangs
