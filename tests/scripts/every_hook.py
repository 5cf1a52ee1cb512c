"""Passes through each of the tap's hooks, in parts that an arctanh ends. For MXNet 1.x."""

import os
import platform
import time
import zlib

import mxnet as mx
import numpy
from mxnet import autograd, gluon, nd


def end_part():
    zero = nd.zeros(1)
    nd.waitall()
    nd.arctanh(zero)
    nd.waitall()


def network():
    net = gluon.nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(gluon.nn.Conv2D(4, 3, activation="relu"), gluon.nn.MaxPool2D())
        net.add(gluon.nn.Dropout(0.5), gluon.nn.Flatten(), gluon.nn.Dense(10))
    return net


def train_with_gluon(**options):
    net = network()
    net.initialize()
    net.hybridize(**options)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for _ in range(3):
        with autograd.record():
            out = net(images)  # forward
        out.backward()
        trainer.step(len(images))
        nd.waitall()


def train_with_module():
    module = mx.mod.Module(mx.sym.SoftmaxOutput(network()(mx.sym.var("data")), name="softmax"))
    module.bind([("data", images.shape)], [("softmax_label", (2,))])
    module.init_params()
    module.init_optimizer()
    for _ in range(3):
        module.forward_backward(mx.io.DataBatch([images], [nd.zeros(2)]))
        module.update()
        nd.waitall()


class Double(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] * 2)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        self.assign(in_grad[0], req[0], out_grad[0] * 2)


@mx.operator.register("double")
class DoubleProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Double()


def use_custom_op():
    x = nd.array([1, 2, 3])
    x.attach_grad()
    with autograd.record():
        y = nd.Custom(x, op_type="double")
    y.backward()
    print(y.asnumpy(), x.grad.asnumpy())


def fail():
    for where, call in {
        "worker": lambda: nd.random.normal(0, -1, shape=3).wait_to_read(),
        "caller": lambda: nd.dot(nd.ones((2, 3)), nd.ones((2, 3))),
    }.items():
        try:
            call()
        except mx.MXNetError:
            print("failed in the", where)


def allocate():
    large = nd.ones((1000, 1000))  # 4 MB
    half = large.astype("float16")
    print(zlib.crc32(half.asnumpy().tobytes()))


def fork():
    if not os.fork():
        nd.cosh(nd.ones((5, 7))).wait_to_read()  # in the child
        os._exit(0)
    print("the child ended with", os.wait()[1])


def rest():
    time.sleep(1)  # rests


print(platform.machine())
images = nd.array(numpy.ones((2, 1, 12, 12)))
for part in (
    lambda: train_with_gluon(active=False),
    lambda: train_with_gluon(),
    lambda: train_with_gluon(static_alloc=True, static_shape=True),
    *(train_with_module, use_custom_op, fail, allocate, fork, rest),
):
    part()
    end_part()
