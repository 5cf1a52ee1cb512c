"""Trains a small convolutional network on random images. Nothing here knows about mxprof."""

from mxnet import autograd, gluon, init, nd

net = gluon.nn.HybridSequential()
net.add(
    gluon.nn.Conv2D(20, 5, activation="relu"),
    gluon.nn.MaxPool2D(2, 2),
    gluon.nn.Conv2D(50, 5, activation="relu"),
    gluon.nn.MaxPool2D(2, 2),
    gluon.nn.Dense(512, activation="relu"),
    gluon.nn.Dense(10),
)
net.initialize(init.Xavier())
net.hybridize()

images = nd.random.uniform(shape=(1280, 1, 28, 28)).asnumpy()
labels = nd.random.randint(0, 10, shape=1280).asnumpy()
loader = gluon.data.DataLoader(gluon.data.ArrayDataset(images, labels), batch_size=64)
loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.1})

total = 0.0
for data, label in loader:
    with autograd.record():
        loss = loss_of(net(data), label)
    loss.backward()
    trainer.step(len(data))
    total += loss.sum().asscalar()
print(f"mean loss {total / len(images):.3f}")
