"""Python queues all its steps before a CustomOp's first body runs."""

import threading

import mxnet as mx

all_queued = threading.Event()


class Twice(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        all_queued.wait()
        self.assign(out_data[0], req[0], in_data[0] * 2)


@mx.operator.register("twice")
class TwiceProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Twice()


net, x = mx.gluon.nn.Dense(4, in_units=4), mx.nd.ones((2, 4))
net.initialize()
trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
for _ in range(10):
    x = mx.nd.Custom(x, op_type="twice")
    with mx.autograd.record():
        loss = net(x)
    loss.backward()
    trainer.step(2)
all_queued.set()
mx.nd.waitall()
