"""Trains MobileNet from Gluon's model zoo. docs/worked-example.md finds out why it is slow.

The photos are random pixels, so that there is nothing to download.
"""

import time

from mxnet import autograd, gluon, init, nd
from mxnet.gluon.data.vision import transforms

augment = transforms.Compose(
    [
        transforms.RandomColorJitter(brightness=0.4, contrast=0.4, saturation=0.4),
        transforms.RandomResizedCrop(96),
        transforms.ToTensor(),
    ]
)
photos = [nd.random.uniform(0, 255, (768, 1024, 3)).astype("uint8") for _ in range(8)]
dataset = gluon.data.SimpleDataset([(photos[i % 8], i % 8) for i in range(64)])
loader = gluon.data.DataLoader(dataset.transform_first(augment), batch_size=8, shuffle=True)

net = gluon.model_zoo.vision.mobilenet0_5(classes=8)
net.initialize(init.Xavier())
net.hybridize(static_alloc=True)
loss_of = gluon.loss.SoftmaxCrossEntropyLoss()
trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.01})

for epoch in range(2):
    start, total = time.perf_counter(), 0.0
    for images, labels in loader:
        with autograd.record():
            loss = loss_of(net(images), labels)
        loss.backward()
        trainer.step(len(images))
        total += loss.sum().asscalar()
    speed = len(dataset) / (time.perf_counter() - start)
    print(f"epoch {epoch}: loss {total / len(dataset):.2f}, {speed:.1f} images/s")
