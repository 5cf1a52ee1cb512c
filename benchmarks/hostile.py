"""Programs that keep making something new, for bounds.py.

    python benchmarks/hostile.py NAME

Each is a function for one turn. The output is the RSS halfway, at the end, and after a rest.
"""

import gc
import random
import sys
import threading
import time

import mxnet as mx
import numpy
import psutil
from mxnet import autograd, gluon, nd, profiler
from mxnet.gluon import nn

PROGRAMS = {}
x = nd.ones((1, 4))
domain = profiler.Domain("load")
# Without the agent MXNet keeps each task, counter and mark for good, which would hide its part.
HAS_AGENT = "mxprof._native" in sys.modules


def turns(count):
    def register(function):
        PROGRAMS[function.__name__] = function, count
        return function

    return register


def small_model(depth=2):
    net = nn.HybridSequential()
    net.add(*(nn.Activation("relu") for _ in range(depth)))
    return net


@turns(100_000)
def tiny_operators(turn):
    y = x + 1
    if turn % 100 == 0:
        y.wait_to_read()


@turns(10_000)
def new_models(turn):
    small_model()(x).asnumpy()


@turns(1200)
def new_deep_models(turn):
    small_model(60)(x).asnumpy()


@turns(4000)
def new_hybridized_models(turn):
    net = small_model(10)
    net.hybridize(static_alloc=True, static_shape=True)
    net(x).asnumpy()


backbone = small_model(50)


@turns(2000)
def new_heads_on_one_backbone(turn):
    net = small_model()
    net.add(backbone)
    net(x).asnumpy()


def small_symbol():
    symbol = mx.sym.var("data")
    for _ in range(30):
        symbol = mx.sym.tanh(symbol)
    return symbol


@turns(3000)
def new_symbol_blocks(turn):
    gluon.SymbolBlock(small_symbol(), mx.sym.var("data"))(x).asnumpy()


@turns(3000)
def new_modules(turn):
    module = mx.mod.Module(mx.sym.exp(small_symbol(), name="out"), label_names=None)
    module.bind([("data", x.shape)], for_training=False)
    module.init_params()
    module.forward(mx.io.DataBatch([x]))
    module.get_outputs()[0].asnumpy()


class Node(gluon.Block):
    def forward(self, x, depth):
        return random.choice(nodes)(x, depth - 1) if depth else x + 1


nodes = [Node() for _ in range(10)]


@turns(20_000)
def mutual_recursion(turn):
    nodes[0](x, 20).wait_to_read()


def descend(depth):
    if not depth:
        return backbone[0](x)
    if random.random() < 0.5:
        return descend(depth - 1)
    return descend(depth - 1)


@turns(6000)
def new_stacks(turn):
    descend(60).wait_to_read()


@turns(20_000)
def new_code(turn):
    source = f"def made{turn}():\n  return backbone[0](x).asnumpy()\nmade{turn}()"
    exec(compile(source, f"made{turn}.py", "exec"), {"backbone": backbone, "x": x})


@turns(60_000)
def new_shapes(turn):
    nd.zeros((turn % 300 + 1, turn // 300 + 1), dtype="int8").wait_to_read()


@turns(40_000)
def new_tasks_and_counters(turn):
    if not HAS_AGENT:
        return
    task = domain.new_task(f"request {turn}")
    task.start()
    domain.new_counter(f"bytes of {turn}", turn)
    task.stop()


@turns(20_000)
def new_errors(turn):
    try:
        nd.reshape(x, (turn + 5, 1))
    except mx.MXNetError:
        return


@turns(40_000)
def new_functions(turn):
    kind = type(f"Step{turn}", (autograd.Function,), {"forward": lambda self, x: x + 1})
    kind()(x).wait_to_read()


@turns(6000)
def thread_for_each_request(turn):
    thread = threading.Thread(target=lambda: backbone[0](x).asnumpy())
    thread.start()
    thread.join()


@turns(1)
def threads_at_once(turn):
    """Each fills its ring once. They take turns, or they would starve the rest of the machine."""

    def serve():
        with one_at_a_time:
            for _ in range(4200 * HAS_AGENT):
                marker.mark()
        all_done.wait()

    one_at_a_time, all_done = threading.Lock(), threading.Barrier(200)
    marker = domain.new_marker("request")
    threads = [threading.Thread(target=serve) for _ in range(all_done.parties)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@turns(100)
def new_loaders(turn):
    for batch in gluon.data.DataLoader(numpy.ones((4, 1), "f"), batch_size=2, num_workers=2):
        batch.asnumpy()


@turns(12_000)
def all_at_once(turn):
    new_tasks_and_counters(turn)
    new_code(turn)
    new_shapes(turn)
    new_functions(turn)
    seldom = {4: new_errors, 5: new_stacks, 15: new_deep_models, 20: new_modules}
    for period, program in seldom.items():
        if turn % period == 0:
            program(turn)


@mx.operator.register("gate")
class Gate(mx.operator.CustomOpProp):
    is_open = threading.Event()

    def create_operator(self, *_):
        operator = mx.operator.CustomOp()
        operator.forward = lambda **_: self.is_open.wait()
        return operator


@turns(2)
def long_queue(turn):
    Gate.is_open.clear()
    y = nd.Custom(x, op_type="gate")
    for _ in range(100_000):
        y += 1
    Gate.is_open.set()
    y.wait_to_read()


@turns(2)
def many_arrays(turn):
    arrays = []
    for number in range(100_000):
        arrays.append(x + 1)
        if number % 100 == 0:
            nd.waitall()


if __name__ == "__main__":
    random.seed(0)
    program, count = PROGRAMS[sys.argv[1]]
    sizes = []
    for half in range(count // 2), range(count // 2, count):
        for turn in half:
            program(turn)
        nd.waitall()
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    time.sleep(7)
    print("RSS", *sizes, psutil.Process().memory_info().rss)
