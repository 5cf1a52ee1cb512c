"""Programs that keep making new names keep meaningful rows, and the agent stays small."""

import collections
import json

import pytest

from harness import attached, forked, mxnet_release, mxprof

MODELS = """
import gc, random
import mxnet as mx
from mxnet import gluon, nd
from mxnet.gluon import nn
from mxprof.capture.native import lib
x = mx.np.ones((1, 4)) if mx.__version__.startswith("2") else nd.ones((1, 4))
def model(is_hybridized=False):
    net = nn.HybridSequential()
    net.add(nn.Activation("relu"), nn.Activation("tanh"))
    net.hybridize(is_hybridized)
    return net
def fill_room_of_layers(bytes):
    for number in range(bytes // 10_000):
        lib.mxp_intern(lib.TEXT_LAYER, b"%-10000d" % number, 10_000 - 24)
"""


def layers(trace):
    spans = trace.spans("operator")
    return collections.Counter(span["args"]["layer"] for span in spans if "layer" in span["args"])


def shared_rows(count):
    names = ("0", "1") if mxnet_release() >= (2, 0) else ("relu[0]", "tanh[1]")
    return {f"hybridsequential*/{name}": count for name in names}


def test_a_recursion_returns_to_the_blocks_first_path(tmp_path):
    script = f"""{MODELS}
class Branch(gluon.Block):
    def forward(self, tree, size):
        return tree(size) * 2
class Tree(gluon.Block):
    def __init__(self):
        super().__init__()
        self.left, self.right = Branch(), Branch()
    def forward(self, size):
        cut = random.randint(1, max(size - 1, 1))
        return self.left(self, cut) + self.right(self, size - cut) if size > 1 else x
tree = Tree()
for _ in range(5):
    tree(40).wait_to_read()
"""
    run = forked(tmp_path, script)
    found = layers(run.trace)
    assert set(found) == {"tree0", "tree0/branch0", "tree0/branch1"}
    assert len(set(found.values())) == 1 and "shared_layers" not in run.trace.recordings()[0]


@pytest.mark.core
def test_after_a_thousand_models_the_later_ones_share_rows_and_the_summary_says_so(tmp_path):
    script = f"""{MODELS}
first = model()
for request in range(1020):
    (model(request % 2 and request > 1000) if request else first)(x)
first(x).wait_to_read()
"""
    run = forked(tmp_path, script)
    found = layers(run.trace)
    assert {name: count for name, count in found.items() if "*" in name} == shared_rows(20)
    assert len(found) == 2002 and not run.warnings
    assert [count for name, count in found.items() if "sequential0/" in name] == [2, 2]
    summary = json.loads(mxprof(tmp_path, "summary", "--format", "json").stdout)
    assert any("share rows" in note for note in summary["notes"])


def test_where_room_is_short_names_get_more_general_and_none_is_lost(tmp_path):
    script = f"""{MODELS}
def run_symbols():
    for _ in range(3):
        mx.sym.exp(mx.sym.var("data")).bind(mx.cpu(), {{"data": x}}).forward()
old, late = model(), nn.Activation("relu", prefix="late_")
old(x)
fill_room_of_layers(3_300_000)
for _ in range(3):
    model()(x)
fill_room_of_layers(3_800_000)
run_symbols()
fill_room_of_layers(4_000_000)
old.add(late)
old(x)
nd.waitall()
"""
    run = forked(tmp_path, script)
    own = {"hybridsequential0/relu0": 2, "hybridsequential0/tanh0": 2}
    assert layers(run.trace) == {**own, **shared_rows(3), "exp*": 3, "hybridsequential0": 1}
    assert not run.warnings


def test_an_old_graph_keeps_its_layers_through_a_flood_of_nodes(tmp_path):
    script = f"""{MODELS}
net = model(True)
net(x)
for number in range(500_000):
    lib.mxp_name_node(number, b"node", 0)
net(x).wait_to_read()
"""
    assert list(layers(forked(tmp_path, script).trace).values()) == [2, 2]


def test_models_that_are_gone_leave_nothing_behind(tmp_path):
    script = f"""{MODELS}
import ctypes
from mxprof.capture.hooks.layer_paths import Place
class Heap(ctypes.Structure):
    _fields_ = [("unread", ctypes.c_int * 7), ("used", ctypes.c_int), ("rest", ctypes.c_int * 2)]
mallinfo = ctypes.CDLL(None).mallinfo
mallinfo.restype = Heap
gc.freeze()
backbone, symbol = model(), mx.sym.var("data")
for _ in range(100):
    symbol = mx.sym.tanh(symbol)
for request in range(60):
    net = nn.Sequential()
    net.add(backbone, gluon.SymbolBlock(symbol, mx.sym.var("data")))
    net(x).wait_to_read()
    gc.collect()
    used = mallinfo().used if request == 10 else used if request > 10 else 0
print(sum(type(item) is Place for item in gc.get_objects()), mallinfo().used - used)
"""
    places, growth = map(int, forked(tmp_path, script).stdout.split())
    assert places < 30 and growth < 500_000


def test_after_a_flood_of_errors_the_last_one_still_has_its_message(tmp_path):
    script = """
        from mxnet import gluon
        class Failing(gluon.Block):
            def forward(self, message):
                raise ValueError(message)
        block = Failing()
        for message in [*(f"request {n}{'.' * 900}" for n in range(1000)), "no room for 12 MB"]:
            try:
                block(message)
            except ValueError:
                pass
    """
    errors = [span["args"]["error"] for span in forked(tmp_path, script).trace.spans("layer")]
    assert errors[0].startswith("ValueError: request 0.")
    assert errors[-2].startswith("ValueError: request *.")
    assert errors[-1] == "ValueError: no room for * MB"


def test_dumps_counts_every_task_though_their_names_do_not_fit(tmp_path):
    script = """
        import json
        from mxnet import nd, profiler
        profiler.set_config(aggregate_stats=True)
        for number in range(500):
            task = profiler.Domain("load").new_task(f"{number:010000}")
            task.start(), task.stop()
        nd.exp(nd.ones(1)).wait_to_read()
        rows = json.loads(profiler.dumps(format="json"))["Time"]
        print(sum(row["Count"] for row in rows["load"].values()), "exp" in rows["operator"])
        print("(too many names)" in rows["load"])
    """
    run = attached(tmp_path, script)
    assert run.stdout.split() == ["500", "True", "True"] and len(run.warnings) == 1
