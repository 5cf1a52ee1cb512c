"""FLOPs and bytes of real programs, against published figures and counts made another way."""

import collections
import json

import pytest
from synthetic import row, summary_of

from harness import attached, forked, mxnet_release, mxprof
from mxprof.analysis.scan import scan
from mxprof.analysis.span_table import SpanTable
from mxprof.analysis.summary import summarize
from mxprof.trace import Trace

# docs/reference/summary.md has the sources. The first three are published as multiply-adds.
PUBLISHED_FLOPS = {
    "resnet50_v1": 2 * 3877.95e6,
    "vgg16": 2 * 15.47e9,
    "mobilenet1.0": 2 * 569e6,
    "bert": 22.5e9,
}

PRELUDE = """
import mxnet as mx
from mxnet import autograd, gluon, nd
def differentiate(function, *shapes, ones=nd.ones, **options):
    arrays = [ones(shape) for shape in shapes]
    for array in arrays:
        array.attach_grad()
    with autograd.record():
        result = function(*arrays, **options)
    result.backward()
    return result.asnumpy().sum(), [array.grad.asnumpy().sum() for array in arrays]
"""


def work(summary, name):
    operator = row(summary["operators"], name)
    return operator["flops"], operator["bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("model", PUBLISHED_FLOPS)
def test_flops_are_the_published_ones(tmp_path, model):
    summary = summarize(Trace(forked(tmp_path, "published_models.py", model).path))
    by_operator = sum(operator.flops or 0 for operator in summary.operators)
    assert by_operator == pytest.approx(PUBLISHED_FLOPS[model], rel=0.02)
    assert sum(layer.forward_flops for layer in summary.layers) == by_operator


@pytest.mark.core
def test_every_way_to_run_a_model_does_the_same_work(tmp_path):
    """LeNet, for two steps on 8 images. Its first layer has no gradient for the data."""
    first, second = 20 * 24 * 24 * 25, 50 * 8 * 8 * 20 * 25
    dense = 800 * 512 + 512 * 10
    multiply_adds = {
        "Convolution": first + second,
        "_backward_Convolution": first + 2 * second,
        "FullyConnected": dense,
        "_backward_FullyConnected": 2 * dense,
    }
    moved = set()
    for mode in ("eager", "hybrid", "static", "module")[: 3 if mxnet_release() >= (2, 0) else 4]:
        summary = summary_of(forked(tmp_path, "models.py", "lenet", mode).path)
        flops = {name: work(summary, name)[0] for name in multiply_adds}
        assert flops == {name: 2 * 8 * 2 * n for name, n in multiply_adds.items()}, mode
        assert row(summary["operators"], "Convolution")["dtypes"] == ["float32"]
        backward = {layer["backward_flops"] for layer in summary["layers"]}
        assert 2 * 8 * 2 * 2 * second in backward, mode
        moved.add(tuple(work(summary, name)[1] for name in multiply_adds))
    assert len(moved) == 1


@pytest.mark.core
def test_types_and_storage_decide_the_bytes(tmp_path):
    script = """
        from mxnet import nd
        nd.exp(nd.ones((2, 3, 4, 5, 6), dtype="float64"))
        nd.cast(nd.ones(100, dtype="uint8"), "float16")
        nd.dot(nd.ones((8, 8)).tostype("csr"), nd.ones((8, 8)))
        nd.waitall()
    """
    summary = summary_of(forked(tmp_path, script).path)
    assert work(summary, "exp") == (720, 720 * 2 * 8)
    assert row(summary["operators"], "exp")["dtypes"] == ["float64"]
    assert work(summary, "Cast") == (0, 100 * 3)
    assert work(summary, "dot") == (None, None)


PRODUCTS = [
    "nd.Convolution, (2, 6, 9, 9), (8, 3, 3, 3), kernel=(3, 3), num_filter=8, num_group=2, "
    "stride=(2, 1), dilate=(1, 2), no_bias=True",
    "nd.Convolution, (2, 6, 9), (6, 1, 3), kernel=3, num_filter=6, num_group=6, no_bias=True",
    "nd.Convolution, (1, 2, 4, 5, 6), (3, 2, 2, 2, 3), kernel=(2, 2, 3), num_filter=3, "
    "no_bias=True",
    "nd.Deconvolution, (2, 6, 5, 5), (6, 4, 3, 3), kernel=(3, 3), num_filter=8, num_group=2, "
    "stride=(2, 2)",
    "nd.FullyConnected, (2, 3, 5), (7, 5), num_hidden=7, flatten=False, no_bias=True",
    "nd.FullyConnected, (2, 3, 5), (7, 15), num_hidden=7, no_bias=True",
    "nd.dot, (5, 3), (5, 7), transpose_a=True",
    "nd.dot, (2, 3, 5), (5, 7, 4)",
    "nd.batch_dot, (2, 5, 3), (2, 7, 5), transpose_a=True, transpose_b=True",
    "nd.linalg.gemm2, (4, 2, 5, 3), (4, 2, 5, 7), transpose_a=True",
    "nd.contrib.interleaved_matmul_selfatt_qk, (5, 2, 9), heads=3",  # heads of 1 are not scaled
    "nd.contrib.interleaved_matmul_selfatt_valatt, (5, 2, 36), (6, 5, 5), heads=3",
    "nd.contrib.interleaved_matmul_encdec_qk, (5, 2, 3), (7, 2, 6), heads=3",
    "nd.contrib.interleaved_matmul_encdec_valatt, (7, 2, 24), (6, 5, 7), heads=3",
    "mx.np.dot, (2, 3, 5), (4, 5, 7), ones=mx.np.ones",
    "mx.np.matmul, (2, 1, 3, 5), (4, 5, 7), ones=mx.np.ones",
    "mx.np.matmul, (3, 5), (5,), ones=mx.np.ones",
    "mx.np.tensordot, (2, 3, 5), (5, 7, 3), axes=((1, 2), (2, 0)), ones=mx.np.ones",
    "lambda a, b: mx.np.einsum('...ij,...kj', a, b), (2, 3, 5), (2, 7, 5), ones=mx.np.ones",
]


def test_products_count_what_mxnet_itself_multiplies(tmp_path):
    """On arrays of ones, each multiply-add leaves 1 in the result, or in a gradient."""
    lines = [
        f"y, gradients = differentiate({case}); print(int(y), int(sum(gradients))); "
        "nd.arctanh(nd.zeros(1)); nd.waitall()"
        for case in PRODUCTS
    ]
    run = forked(tmp_path, PRELUDE + "\n".join(lines))
    ends = sorted(span["ts"] for span in run.trace.spans("operator", "arctanh"))
    counted = [tuple(map(int, line.split())) for line in run.stdout.splitlines()]
    assert len(ends) == len(counted) == len(PRODUCTS)
    (process,) = scan(Trace(run.path)).processes.values()
    table, flops = SpanTable(process.operators), collections.Counter()
    for start, site in zip(table.starts, map(process.sites.__getitem__, table.sites)):
        if site.work and site.name != "arctanh":
            flops[sum(end < start for end in ends), site.args.backward] += site.work.flops
    found = {case: (flops[n, False], flops[n, True]) for n, case in enumerate(PRODUCTS)}
    assert found == {case: (2 * y, 2 * g) for case, (y, g) in zip(PRODUCTS, counted)}


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_a_fused_rnn_does_the_products_of_its_cells(tmp_path, kind):
    script = f"""{PRELUDE}
fused = gluon.rnn.{kind}(7, num_layers=2, bidirectional=True)
cells = gluon.rnn.SequentialRNNCell()
for _ in range(2):
    cells.add(gluon.rnn.BidirectionalCell(gluon.rnn.{kind}Cell(7), gluon.rnn.{kind}Cell(7)))
fused.initialize(), cells.initialize()
def unrolled(x, *states):
    return cells.unroll(5, x, list(states), layout="TNC", merge_outputs=True)[0]
differentiate(fused, (5, 2, 3))
differentiate(unrolled, (5, 2, 3), *(state["shape"] for state in cells.state_info(2)))
"""
    summary = summary_of(forked(tmp_path, script).path)
    assert work(summary, "RNN")[0] == work(summary, "FullyConnected")[0] > 0
    assert work(summary, "_backward_RNN")[0] == work(summary, "_backward_FullyConnected")[0] > 0


def test_fused_and_quantized_operators_do_the_same_products(tmp_path):
    script = """
        import mxnet as mx
        from mxnet.contrib.quantization import quantize_model
        x = mx.sym.Convolution(mx.sym.var("data"), kernel=(3, 3), num_filter=16)
        net = mx.sym.FullyConnected(mx.sym.Activation(x, act_type="relu"), num_hidden=5)
        shape = (2, 8, 6, 6)
        shapes = zip(net.list_arguments(), net.infer_shape(data=shape)[0])
        weights = {name: mx.nd.ones(shape) for name, shape in shapes if name != "data"}
        fused = net.get_backend_symbol("MKLDNN_QUANTIZE")
        options = {"calib_mode": "none", "quantized_dtype": "auto", "label_names": None}
        quantized = quantize_model(fused, weights, {}, **options)[:2]
        for symbol, weights in ((fused, weights), quantized):
            symbol.bind(mx.cpu(), {"data": mx.nd.ones(shape), **weights}, grad_req="null").forward()
            mx.nd.waitall()
    """
    summary = summary_of(forked(tmp_path, script).path)
    convolution = row(summary["operators"], "_sg_mkldnn_conv")
    assert convolution["flops"] == 2 * 2 * (2 * 16 * 4 * 4) * (8 * 3 * 3)
    assert {"float32", "int8"} <= set(convolution["dtypes"])
    assert work(summary, "_sg_mkldnn_fully_connected")[0] == 2 * 2 * (2 * 5) * (16 * 4 * 4)


def test_only_what_must_move_is_counted(tmp_path):
    script = """
        from mxnet import autograd, nd
        table, ids = nd.ones((1000, 10)), nd.ones(3)
        table.attach_grad("add")
        with autograd.record():
            rows = nd.Embedding(ids, table, input_dim=1000, output_dim=10)
        rows.backward()
        table.slice_axis(1, 0, 2), nd.ones_like(ids), nd.sort(ids)
        nd.adam_update(*(nd.ones(50) for _ in range(4)), lr=0.1)
        halves = [nd.ones(50, dtype="float16") for _ in range(2)]
        nd.multi_mp_sgd_update(*halves, nd.ones(50), lrs=0.1, wds=0, out=halves[0])
        nd.waitall()
    """
    summary = summary_of(forked(tmp_path, script).path)
    assert work(summary, "Embedding") == (0, 4 * (3 + 30 + 30))
    assert work(summary, "_backward_Embedding") == (30, 4 * (3 + 30 + 2 * 30))
    assert work(summary, "slice_axis") == (0, 4 * 2 * 2000)
    assert work(summary, "ones_like") == (0, 4 * 3)
    assert work(summary, "adam_update")[1] == 50 * 4 * (4 + 3)
    assert work(summary, "multi_mp_sgd_update")[1] == 50 * 2 * (2 + 4)
    assert work(summary, "sort") == (None, None)
    assert 0 < summary["work_coverage"] < 1


def test_totals_hold_past_the_size_limit_and_after_a_merge(tmp_path):
    script = """
        import mxnet as mx
        net, x = mx.gluon.nn.Dense(8, in_units=4), mx.nd.ones((2, 4))
        net.initialize()
        for _ in range(2000):
            net(x).wait_to_read()
    """
    paths = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        run = attached(tmp_path / name, script, MXPROF_MAX_SIZE="100k")
        assert len(run.trace.spans("operator", "FullyConnected")) < 2000
        paths.append(run.path)
    assert mxprof(tmp_path, "merge", *paths, "-o", "both.json").returncode == 0
    for path, runs in ((paths[0], 2000), (tmp_path / "both.json", 4000)):
        summary = summary_of(path)
        assert work(summary, "FullyConnected") == (runs * 128, runs * 4 * (8 + 32 + 8 + 16))
        assert sum(layer["forward_flops"] for layer in summary["layers"]) == runs * 128


@pytest.mark.slow
def test_a_measured_machine_is_found_for_a_trace_made_on_it(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    trace = forked(tmp_path, "import mxnet as mx; mx.nd.ones(1).wait_to_read()").path
    assert summary_of(trace)["machine"] is None
    done = mxprof(tmp_path, "machine", "--format", "json")
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert printed.pop("path").startswith(str(tmp_path / "cache" / "mxprof"))
    assert summary_of(trace)["machine"] == printed
    assert printed["peaks"][0]["threads"] == 1
