"""Four steps of synchronous training. The scheduler and the server never get past the import."""

import sys
import time

import mxnet as mx
from mxnet import autograd, gluon, nd, profiler

store = mx.kv.create("dist_sync")
if "profile-server" in sys.argv:
    profiler.set_config(profile_all=True, filename="server.json", profile_process="server")
    profiler.set_state("run", profile_process="server")
net = gluon.nn.Dense(4, in_units=4)
net.initialize()
trainer = gluon.Trainer(net.collect_params(), "sgd", kvstore=store)
for _ in range(4):
    if store.rank == 1:
        time.sleep(0.3)
    with autograd.record():
        out = net(nd.ones((2, 4)))
    out.backward()
    trainer.step(2)
    nd.waitall()
if "profile-server" in sys.argv:
    profiler.dump(profile_process="server")
print(store.rank)
del trainer, store  # with a wait, which must be seen
