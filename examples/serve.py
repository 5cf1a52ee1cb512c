"""Classifies photos one at a time with MobileNet, as a server would. It has a fault to find.

A sleep stands for the wait for a request, so that the example needs no client.
"""

import random
import time

from mxnet import gluon, nd

net = gluon.model_zoo.vision.mobilenet0_25()
net.initialize()
net.hybridize()


def classify(photo):
    return int(net(photo).argmax(axis=1).asscalar())


for _ in range(200):
    time.sleep(0.02)
    height, width = random.randint(96, 160), random.randint(96, 160)
    classify(nd.ones((1, 3, height, width)))
