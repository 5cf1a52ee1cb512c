"""Training on sequences of varying length. Arguments: the seed of their order, then traits."""

import random
import sys

import mxnet as mx
from mxnet import autograd, gluon, nd

chance, traits = random.Random(sys.argv[1]), sys.argv[2:]
width = 42 if "wider" in traits else 40
lengths = [3, 6, 9, 12, 18, 24] * (4 if "more-data" in traits else 3)
chance.shuffle(lengths)
if "sampled" in traits:
    lengths = [chance.randint(3, 30) for _ in lengths]
if "sorted" in traits:
    lengths.sort()
if "longer" in traits:
    lengths = [10 * length for length in lengths]


def symbol(length):
    words = mx.sym.Embedding(mx.sym.var("data"), input_dim=20, output_dim=32, name="embed")
    outputs, _ = mx.rnn.GRUCell(width).unroll(length, words, merge_outputs=True)
    scores = mx.sym.FullyConnected(outputs.reshape((-3, -2)), num_hidden=20, name="out")
    labels = mx.sym.var("softmax_label").reshape(-1)
    return mx.sym.SoftmaxOutput(scores, labels), ("data",), ("softmax_label",)


def with_buckets():
    module = mx.mod.BucketingModule(symbol, 30)
    module.bind([("data", (8, 30))], [("softmax_label", (8, 30))])
    module.init_params()
    module.init_optimizer()
    for length in lengths:
        words = [nd.ones((8, length))]
        shapes = ([(name, (8, length))] for name in ("data", "softmax_label"))
        module.forward_backward(mx.io.DataBatch(words, words, None, None, length, *shapes))
        module.update()
        nd.waitall()


def train(net, forward):
    net.initialize()
    trainer, kept = gluon.Trainer(net.collect_params(), "sgd"), []
    for length in lengths:
        with autograd.record():
            out = forward(length)
        out.backward()
        trainer.step(1)
        out.wait_to_read()
        kept += [out] * ("keep" in traits)
    nd.waitall()


def with_a_fused_rnn():
    """Time comes first."""
    net = gluon.nn.Sequential(prefix="net_")
    net.add(gluon.nn.Embedding(20, 32), gluon.rnn.LSTM(width, prefix="lstm_"))
    tokens = next((int(trait) for trait in traits if trait.isdecimal()), 0)
    batch = 2 if "small-batch" in traits else 8
    train(net, lambda length: net(nd.ones((length, tokens // length or batch))))


def with_a_loop():
    """No shape shows the length."""
    cell = gluon.nn.Dense(8, in_units=8, prefix="cell_")

    def forward(length):
        state = nd.ones((4, 8))
        for _ in range(length * (2 if "twice" in traits else 1)):
            state = cell(state).tanh()
        return state

    train(cell, forward)


{"buckets": with_buckets, "fused": with_a_fused_rnn, "loop": with_a_loop}[traits[0]]()
