"""Each of 64 samples takes 20 ms, in as many workers as the argument says."""

import sys
import time

from mxnet import gluon, nd


def load(number):
    time.sleep(0.02)
    return nd.full(16, number).sqrt()


samples = gluon.data.SimpleDataset(range(64)).transform(load)
network = gluon.nn.Dense(2, in_units=16)
network.initialize()
for batch in gluon.data.DataLoader(samples, 8, num_workers=int(sys.argv[1])):  # the loop
    network(batch).wait_to_read()
