"""The calls of MXNet's profiling tutorial, in its order, with random data."""

import mxnet as mx
from mxnet import autograd, gluon, nd, profiler
from mxnet.gluon.data.vision import transforms

square = nd.random_uniform(shape=(500, 500))
nd.dot(square, square).asnumpy()

EVERYTHING = {"profile_all": True, "aggregate_stats": True, "continuous_dump": True}
profiler.set_config(filename="profile_output.json", **EVERYTHING)

net = gluon.nn.HybridSequential()
with net.name_scope():
    for channels in (20, 50):
        net.add(gluon.nn.Conv2D(channels, 5, activation="relu"), gluon.nn.MaxPool2D(2, 2))
    net.add(gluon.nn.Flatten(), gluon.nn.Dense(512, activation="relu"), gluon.nn.Dense(10))
net.collect_params().initialize(mx.init.Xavier())
images = nd.random.uniform(0, 255, (192, 28, 28, 1)).astype("uint8")
digits = gluon.data.ArrayDataset(images, nd.arange(192) % 10).transform_first(transforms.ToTensor())
batches = iter(gluon.data.DataLoader(digits, batch_size=64, shuffle=True))
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})
loss_of = gluon.loss.SoftmaxCrossEntropyLoss()


def train(data, label):
    with autograd.record():
        loss = loss_of(net(data), label)
    loss.backward()
    trainer.step(len(data))


def stop_and_show():
    nd.waitall()
    profiler.set_state("stop")
    print(profiler.dumps())


train(*next(batches))
next(batches)
profiler.set_state("run")
train(*next(batches))
nd.waitall()
profiler.set_state("stop")
profiler.dump()

profiler.set_state("run")
stop_and_show()
profiler.dump(finished=False)


class AddOne(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        self.assign(out_data[0], req[0], in_data[0] + 1)


@mx.operator.register("MyAddOne")
class AddOneProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return AddOne()


zeros = nd.zeros((500, 500))
profiler.set_config(**EVERYTHING)
profiler.set_state("run")
nd.Custom(zeros, op_type="MyAddOne")
stop_and_show()
profiler.dump(finished=False)

profiler.set_config(**EVERYTHING)
profiler.set_config(profile_symbolic=True, profile_imperative=True, aggregate_stats=True)
profiler.set_state("run")
symbol = mx.symbol.Custom(data=mx.symbol.Variable("a"), op_type="MyAddOne")
symbol.bind(mx.cpu(), {"a": zeros}).forward()
stop_and_show()
profiler.dump()
