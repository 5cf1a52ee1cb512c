"""Which layer each operator belongs to."""

import pytest

from harness import forked, mxnet_release


def layers_of(trace, name):
    return [span["args"].get("layer") for span in trace.spans("operator", name)]


def steps_of(trace):
    return [(step["args"]["kind"], step["args"]["index"]) for step in trace.spans("step")]


@pytest.mark.core
@pytest.mark.parametrize("mode", ["eager", "hybrid", "static"])
def test_a_layer_has_one_name_in_every_mode_and_both_ways(tmp_path, mode):
    trace = forked(tmp_path, "models.py", "lenet", mode).trace
    names = ("0", "2") if mxnet_release() >= (2, 0) else ("conv0", "conv1")
    paths = [f"hybridsequential0/{name}" for name in names]
    assert layers_of(trace, "Convolution") == paths * 2
    assert layers_of(trace, "_backward_Convolution") == paths[::-1] * 2
    assert set(layers_of(trace, "_backward_pick")) == {"softmaxcrossentropyloss0"}
    others = [s for s in trace.spans("operator") if "update" in s["name"] or "random" in s["name"]]
    assert others and not any("layer" in span["args"] for span in others)
    assert trace.counts("layer")["hybridsequential0"] == 2
    assert trace.counts("layer")[names[0]] == (2 if mode == "eager" else 0)
    assert steps_of(trace) == [("train", 0), ("train", 1)]


def test_a_bound_symbols_layers_are_its_nodes(tmp_path):
    trace = forked(tmp_path, "models.py", "lenet", "module").trace
    assert layers_of(trace, "Convolution") == ["conv0_fwd", "conv1_fwd"] * 2
    assert layers_of(trace, "_backward_Convolution") == ["conv1_fwd", "conv0_fwd"] * 2
    assert steps_of(trace) == [("train", 0), ("train", 1)]


def test_exported_copied_shared_and_recurrent_blocks(tmp_path):
    run = forked(
        tmp_path,
        """
        import copy
        from mxnet import gluon, nd
        x = nd.ones((1, 4))
        inner = gluon.nn.Dense(4, prefix="inner_")
        net = gluon.nn.HybridSequential(prefix="net_")
        net.add(inner)
        net.initialize()
        net(x)  # eager
        twin = copy.deepcopy(net)
        net.hybridize()
        net(x)  # hybrid
        net.export("model")
        gluon.SymbolBlock.imports("model-symbol.json", "data", "model-0000.params")(x)  # loaded
        outer = gluon.nn.Sequential(prefix="outer_")
        outer.add(net)
        outer(x)  # nested
        twin(x)  # copied
        cells = gluon.rnn.SequentialRNNCell(prefix="cells_")
        cells.add(gluon.rnn.RNNCell(2, prefix="cell_"))
        cells.initialize()
        cells(x, cells.begin_state(batch_size=1))  # recurrent
        nd.FullyConnected(x, x, num_hidden=1, no_bias=True)  # bare
        nd.waitall()
        """,
    )
    found = {
        s["args"]["src"]: s["args"].get("layer")
        for s in run.trace.spans("operator", "FullyConnected")
    }
    assert found == {
        run.src("# eager"): "net/inner",
        run.src("# hybrid"): "net/inner",
        run.src("# loaded"): "symbolblock0/inner_fwd",
        run.src("# nested"): "outer/net/inner",
        run.src("# copied"): "net#2/inner",
        run.src("# recurrent"): "cells/cell",
        run.src("# bare"): None,
    }


ARRAYS = """
import copy
import mxnet as mx
from mxnet import gluon, nd
from mxnet.gluon import nn
ones = mx.np.ones if mx.__version__.startswith("2") else nd.ones
"""


def named(in_gluon_1, in_gluon_2):
    return in_gluon_2 if mxnet_release() >= (2, 0) else in_gluon_1


@pytest.mark.core
@pytest.mark.parametrize("kind", ["Sequential", "HybridSequential", "hybridized", "loaded"])
def test_a_direct_call_of_forward_is_a_call_of_the_block(tmp_path, kind):
    script = f"""{ARRAYS}
kind = "{kind}"
net = nn.Sequential() if kind == "Sequential" else nn.HybridSequential()
net.add(nn.Dense(4, in_units=4), nn.Dense(4, in_units=4))
net.initialize()
net.hybridize(kind in ("hybridized", "loaded"))
x = ones((1, 4))
net(x)
if kind == "loaded":
    symbol, parameters = net.export("net") or ("net-symbol.json", "net-0000.params")
    net = gluon.SymbolBlock.imports(symbol, "data", parameters)
for _ in range(3):
    net.forward(x)  # direct
net(x)  # called
nd.waitall()
"""
    run = forked(tmp_path, script)

    def layers(category, marker):
        spans = run.trace.spans(category, "FullyConnected" if category == "operator" else None)
        return [s["args"].get("layer") for s in spans if s["args"]["src"] == run.src(marker)]

    root = {"Sequential": "sequential0", "loaded": "symbolblock0"}.get(kind, "hybridsequential0")
    called = layers("operator", "# called")
    assert len(set(called)) == 2 and all(layer.startswith(f"{root}/") for layer in called)
    assert sorted(layers("operator", "# direct")) == sorted(called * 3)
    assert layers("layer", "# called").count(root) == 1
    assert layers("layer", "# direct").count(root) == 3
    assert len(steps_of(run.trace)) in ((4, 5) if kind == "loaded" else (5,))


CONVOLUTIONS = f"""{ARRAYS}
net = nn.HybridSequential()
for channels in (8, 16, 24):
    net.add(nn.Conv2D(channels, 1), nn.BatchNorm(), nn.Activation("relu"))
net.add(nn.Dense(5, activation="relu"))
net.initialize()
x = ones((1, 3, 4, 4))
net(x).wait_to_read()
"""


def fused_layers(trace):
    spans = trace.spans("operator")
    return [span["args"].get("layer") for span in spans if span["name"].startswith("_sg_")]


@pytest.mark.core
@pytest.mark.skipif(mxnet_release() < (1, 9), reason="1.6 has no such backend, and 1.8 fails in it")
@pytest.mark.parametrize(
    "optimize",
    [
        "net.optimize_for(x, backend=backend)",
        "net.optimize_for(x, backend=backend, static_alloc=True, static_shape=True)",
        "net.optimize_for(x, backend=backend); net.optimize_for(x, backend=backend)",
        "net.hybridize(backend=backend) if backend == 'MKLDNN' else net.optimize_for(x, backend=backend)",  # noqa: E501
    ],
    ids=["once", "static", "twice", "hybridize"],
)
def test_a_fused_node_has_the_layer_of_its_main_operator(tmp_path, optimize):
    backend = named("MKLDNN", "ONEDNN")
    script = f"{CONVOLUTIONS}\nbackend = '{backend}'\n{optimize}\nnet(x).wait_to_read()"
    trace = forked(tmp_path, script).trace
    eager = layers_of(trace, "Convolution") + layers_of(trace, "FullyConnected")
    assert len(set(eager)) == 4 and fused_layers(trace)[-4:] == eager


@pytest.mark.parametrize("calibration", ["none", "naive"])
def test_a_quantized_nets_layers_are_its_original_nodes(tmp_path, calibration):
    script = f"""{ARRAYS}
from mxnet.contrib.quantization import quantize_net
net = gluon.model_zoo.vision.resnet18_v1(classes=10, prefix="")
net.initialize(mx.init.Xavier())
x = nd.random.uniform(shape=(2, 3, 32, 32))
data = mx.io.NDArrayIter(x, batch_size=2)
small = quantize_net(net, calib_data=data, calib_mode="{calibration}", num_calib_examples=2)
small(x).wait_to_read()  # quantized
nodes = net._cached_graph[1].get_internals()
print(*[node.name for node in nodes])
"""
    run = forked(tmp_path, script)
    src = run.src("# quantized")
    spans = [span for span in run.trace.spans("operator") if span["args"].get("src") == src]
    layers = [(span["name"], span["args"]["layer"]) for span in spans]
    originals = {f"symbolblock0/{node}" for node in run.stdout.split()}
    assert {layer for _, layer in layers} <= originals
    convolutions = [layer for name, layer in layers if name == "_sg_mkldnn_conv"]
    assert sorted(convolutions) == sorted(
        layer for layer in originals if "conv" in layer and layer.endswith("_fwd")
    )
    assert layers[0] == ("_contrib_quantize_v2", "symbolblock0/conv0_fwd")


def test_blocks_of_one_name_are_told_apart(tmp_path):
    script = f"""{ARRAYS}
x = nd.ones((1, 4))
for fold in range(3):
    net = nn.HybridSequential(prefix="net_")
    with net.name_scope():
        net.add(nn.Dense(4))
    net.initialize()
    net.hybridize(fold > 0)
    net(x), net(x)
twins = nn.Sequential(prefix="twins_")
for _ in range(2):
    twins.add(nn.Dense(4, prefix="fc_"))
    twins[-1].initialize()
twins(x), twins(x), net(x)
nd.waitall()
"""
    trace = forked(tmp_path, script, MXNET_ENGINE_TYPE="NaiveEngine").trace
    assert layers_of(trace, "FullyConnected") == [
        *(f"{net}/net_dense0" for net in ("net", "net#2", "net#3") for _ in range(2)),
        *["twins/fc", "twins/fc#2"] * 2,
        "net#3/net_dense0",
    ]
    names = {span["args"]["layer"]: span["name"] for span in trace.spans("layer")}
    assert all(name == layer.rpartition("/")[2] for layer, name in names.items())


def test_a_model_for_each_request_takes_a_bounded_number_of_names(tmp_path):
    script = f"""{ARRAYS}
def model(prefix):
    net = nn.Sequential(prefix=prefix)
    net.add(nn.Activation("relu", prefix="act_"))
    return net
x, first, everywhere = nd.ones(1), model("net_"), nn.Activation("tanh", prefix="shared_")
first(x), everywhere(x)
for request in range(300):
    net = model("net_")
    net.add(everywhere)
    net(x)
first(x), everywhere(x).wait_to_read()
"""
    run = forked(tmp_path, script)
    layers = [span["args"]["layer"] for span in run.trace.spans("layer")]
    assert layers[-3:] == layers[:3] == ["net/act", "net", "shared"]
    assert layers.count("net#250/act") == 1 and layers.count("net#251+/act") == 51
    assert len(set(layers)) == 3 * 251 and not run.warnings


MODULES = """
import mxnet as mx
def symbol(key=None):
    net = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=8, name="first")
    net = mx.sym.Activation(mx.sym.BatchNorm(net, name="norm"), act_type="relu", name="relu")
    net = mx.sym.Convolution(net, kernel=(1, 1), num_filter=8, name="second")
    return mx.sym.Pooling(net, global_pool=True, pool_type="avg", name="pool"), ["data"], None
def shapes(size):
    return [mx.io.DataDesc("data", (2, 3, size, size))]
def ready(module, **options):
    module.bind(shapes(8), **options)
    module.init_params()
    return module
def run(module, size=8):
    data = [mx.nd.ones(shapes(size)[0].shape)]
    module.forward(mx.io.DataBatch(data, bucket_key=size, provide_data=shapes(size)))
    if module.for_training:
        module.backward([mx.nd.ones((2, 8, 1, 1))])
    mx.nd.waitall()
"""
needs_module = pytest.mark.skipif(mxnet_release() >= (2, 0), reason="this release has no Module")


@pytest.mark.core
@needs_module
def test_modules_are_told_apart_but_not_the_parts_of_one(tmp_path):
    script = f"""{MODULES}
first = ready(mx.mod.Module(symbol()[0], label_names=None, context=[mx.cpu(0), mx.cpu(1)]))
run(first), run(first, 4)
second = ready(mx.mod.Module(symbol()[0], label_names=None))
run(second), run(second, 4)
run(ready(mx.mod.Module(symbol()[0], label_names=None), shared_module=second))
buckets = ready(mx.mod.BucketingModule(symbol, 8))
run(buckets), run(buckets, 4)
run(ready(buckets, force_rebind=True), 4)
run(first)
"""
    run = forked(tmp_path, script)
    expected = ["pool"] * 4 + ["pool#2"] * 3 + ["pool#3"] * 3 + ["pool"] * 2
    assert layers_of(run.trace, "Pooling") == layers_of(run.trace, "_backward_Pooling") == expected
    assert not run.warnings


def test_a_bound_symbols_fused_and_quantized_nodes_have_their_original_names(tmp_path):
    script = f"""{MODULES}
from mxnet.contrib.quantization import quantize_model, quantize_model_mkldnn
plain = ready(mx.mod.Module(symbol()[0], label_names=None), for_training=False)
run(plain), run(plain, 4)
for quantize in quantize_model_mkldnn, quantize_model:
    small, *parameters = quantize(
        symbol()[0], *plain.get_params(), calib_mode="none", quantized_dtype="uint8",
        excluded_sym_names=["norm"],
    )
    module = mx.mod.Module(small, label_names=None)
    module.bind(shapes(8), for_training=False)
    module.set_params(*parameters)
    run(module)
"""
    trace = forked(tmp_path, script, MXNET_SUBGRAPH_BACKEND="MKLDNN").trace
    assert fused_layers(trace) == ["first", "second"] * 2 + ["first#2", "second#2"]
    assert layers_of(trace, "_contrib_quantized_conv") == ["first#3", "second#3"]
    assert {"first#3", "second#3"} <= set(layers_of(trace, "_contrib_requantize"))
    layers = {span["args"].get("layer", "") for span in trace.spans("operator")}
    nodes = {layer.partition("#")[0] for layer in layers}
    assert nodes <= {"", "first", "norm", "relu", "second", "pool"}


@pytest.mark.core
@pytest.mark.parametrize("is_hybridized", [False, True])
def test_each_layers_type_comes_once_before_its_first_use(tmp_path, is_hybridized):
    script = f"""{ARRAYS}
class Stage(nn.HybridSequential):
    pass
net, stage, outer = nn.HybridSequential(), Stage(), nn.Sequential()
stage.add(nn.Dense(4, in_units=4))
net.add(stage)
outer.add(net)
net.initialize()
net.hybridize({is_hybridized})
x = ones((1, 4))
net(x), net(x), outer(x)
nd.waitall()
"""
    types = {}
    for event in forked(tmp_path, script).trace.events:
        layer = event.get("args", {}).get("layer")
        if event["name"] == "mxprof_layer":
            assert layer not in types
            types[layer] = event["args"]["type"]
        elif layer:
            assert layer in types
    alone = ["HybridSequential", "Stage", "Dense"]
    assert [types[layer] for layer in sorted(types)] == [*alone, "Sequential", *alone]


def test_a_model_that_resumes_in_mid_call_keeps_its_paths(tmp_path):
    """In a pause, the calls of a known model's blocks are skipped."""
    script = """
        import mxnet as mx
        from mxnet.gluon import nn

        def resume(x):
            if is_time:
                mx.profiler.resume()
            return x

        net, inner = nn.Sequential(prefix="net"), nn.Sequential(prefix="inner")
        inner.add(nn.Lambda(resume), nn.Dense(2, prefix="first"))
        net.add(inner, nn.Dense(2, prefix="second"))
        net.initialize()
        mx.profiler.pause()
        for is_time in (False, False, False, True, False):
            net(mx.nd.ones((1, 2))).wait_to_read()
    """
    trace = forked(tmp_path, script).trace
    layers = [span["args"]["layer"] for span in trace.spans("operator", "FullyConnected")]
    assert layers == ["net/inner/first", "net/second"] * 2
    assert [span["args"]["index"] for span in trace.spans("step")] == [3, 4]
