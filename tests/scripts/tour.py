"""`tour()` passes through every kind of hook, on any release of MXNet."""

import contextlib
import os

import mxnet as mx
import numpy
from mxnet import autograd, gluon, nd, profiler

IS_GLUON_2 = mx.__version__.startswith("2")
array = mx.np.array if IS_GLUON_2 else nd.array


class Copy(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0])


class CopyProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Copy()


class Same(autograd.Function):
    def forward(self, x):
        return x * 1

    def backward(self, gradient):
        return gradient


def train():
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3), gluon.nn.Dense(2))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore=mx.kv.create("local"))
    for batch in gluon.data.DataLoader(numpy.ones((4, 3), "float32"), batch_size=2):
        with autograd.record():
            loss = net(batch).sum()
        loss.backward()
        trainer.step(2)
        net.hybridize()
    net(batch)
    symbol, parameters = net.export("net") or ("net-symbol.json", "net-0000.params")
    gluon.SymbolBlock.imports(symbol, "data", parameters)(batch).asnumpy()


def set_up():
    __import__("colorsys")
    with contextlib.suppress(ImportError):
        __import__("no_such_module")
    symbol = mx.sym.Variable("x") + 1
    (symbol._simple_bind if IS_GLUON_2 else symbol.simple_bind)(mx.cpu(), x=(1,))


def use_the_profiler():
    domain = profiler.Domain("domain \x1b")
    task = domain.new_task("task")
    task.start(), task.stop()
    domain.new_counter("counter", 1).increment()
    domain.new_marker("marker").mark()
    with profiler.scope("scope") if IS_GLUON_2 else contextlib.nullcontext():
        profiler.dumps(), profiler.dumps(format="json")
    profiler.set_config(filename="/dev/full/\x1b")  # a warning
    profiler.set_config(filename="tour.json")
    profiler.dump(finished=False)


def tour():
    use_the_profiler()
    set_up()
    child = os.fork()
    if not child:
        nd.exp(nd.ones(1)).wait_to_read()
        os._exit(0)
    os.waitpid(child, 0)
    train()
    for batch in mx.io.NDArrayIter(numpy.ones((4, 3)), batch_size=2):
        batch.data[0].tostype("csr").asnumpy()
    x = nd.ones(2)
    x.attach_grad()
    with autograd.record():
        y = Same()(x)
    y.backward()
    mx.operator.register("Copy")(CopyProp)
    nd.Custom(x, op_type="Copy").wait_to_read()
    with contextlib.suppress(mx.MXNetError):
        x + nd.ones(3)
    nd.waitall()
