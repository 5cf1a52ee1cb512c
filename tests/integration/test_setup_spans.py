"""The spans that explain start-up."""

import pytest

from harness import encloses, end_of, forked, mxnet_release, profile


def setup_by_line(run, *names):
    spans = run.trace.spans("setup")
    return [(span["name"], span["args"]["src"]) for span in spans if span["name"] in names]


@pytest.mark.core
def test_imports(tmp_path):
    (tmp_path / "outer.py").write_text("import inner")
    (tmp_path / "inner.py").write_text("import time; time.sleep(0.05)")
    script = """
        import importlib, os, time
        time.sleep(0.1)
        import mxnet as mx  # itself
        import outer  # another
        importlib.import_module("outer")
        try:
            import no_such_module
        except ImportError:
            pass
        mx.profiler.Domain("setup")
        print("import" in mx.profiler.dumps(), flush=True)
        if not os.fork():
            os._exit(0)
        os.wait()
    """
    run = profile(tmp_path, script)
    before, itself, another = run.trace.spans("setup")
    assert before["name"] == "before import" and before["dur"] > 100_000
    assert before["ts"] >= 0 and end_of(before) == pytest.approx(itself["ts"], abs=0.01, rel=0)
    lines = [run.src("# itself"), run.src("# another")]
    assert setup_by_line(run, "import") == [("import", line) for line in lines]
    assert end_of(itself) < another["ts"] and another["dur"] > 50_000
    assert run.stdout == "False\n" and not run.warnings


def test_a_program_inside_an_import_is_recorded_as_ever(tmp_path):
    program = """if True:
        import os, time
        from mxnet import gluon, nd, profiler
        net = gluon.nn.Activation("relu")
        x = nd.array([1.0] * 1000)
        net(x).wait_to_read()
        profiler.pause()
        profiler.dump(finished=False)
        path = "trace.json"
        before = os.stat(path).st_mtime_ns
        time.sleep(0.35)
        print(before == os.stat(path).st_mtime_ns)
    """
    (tmp_path / "program.py").write_text(program)
    script = """
        import sys, mxnet
        mxnet.profiler.set_config(filename="trace.json")
        sys.path.insert(0, "")
        import program
    """
    run = forked(tmp_path, script)
    run.path = tmp_path / "trace.json"
    trace = run.trace
    copy, whole = trace.only("blocking", "_sync_copyfrom"), trace.only("setup")
    assert copy["args"]["src"].endswith("program.py:5") and copy["args"]["alloc"] == 4000
    assert trace.only("step")["ts"] == copy["ts"] and encloses(whole, copy)
    assert run.stdout == "True\n" and "alloc" not in whole["args"]


@pytest.mark.core
def test_loading_and_initialising_in_gluon(tmp_path):
    script = """
        import mxnet as mx
        from mxnet import gluon, nd
        net = gluon.nn.Dense(2, in_units=3)
        net.initialize()  # first values
        net.hybridize()
        net((mx.np if mx.__version__.startswith("2") else nd).ones((1, 3)))
        net.save_parameters("net.params")
        net.load_parameters("net.params")  # block
        files = net.export("net") or ("net-symbol.json", "net-0000.params")
        gluon.SymbolBlock.imports(files[0], "data", files[1])  # imports
        mx.sym.load(files[0])  # symbol
        nd.save("large", [nd.zeros(1_000_000)])
        nd.waitall()
        kept = [nd.load("large"), nd.load("large")]  # arrays
        mx.profiler.pause()
        nd.load("net.params")
    """
    run = forked(tmp_path, script)
    loads = ["# block", "# imports", "# symbol", "# arrays", "# arrays"]
    assert setup_by_line(run, "initialize", "load parameters") == [
        ("initialize", run.src("# first values")),
        *(("load parameters", run.src(marker)) for marker in loads),
    ]
    initialize = run.trace.only("setup", "initialize")
    assert any(encloses(initialize, call) for call in run.trace.spans("dispatch"))
    owner = run.trace.recordings()[0]["memory"]["cpu/0"]["at_peak"][0]
    assert (owner["src"], owner["bytes"]) == (run.src("# arrays"), 8_000_000)


@pytest.mark.core
@pytest.mark.skipif(mxnet_release() >= (2, 0), reason="2.0 has no Module")
def test_binding_a_module(tmp_path):
    script = """
        import mxnet as mx
        symbol = mx.sym.FullyConnected(mx.sym.Variable("data"), num_hidden=2)
        module = mx.mod.Module(symbol, label_names=None)
        module.bind([("data", (1, 3))])  # module
        module.init_params()  # values
        module.save_checkpoint("net", 0)
        mx.mod.Module.load("net", 0, label_names=None)  # checkpoint
        symbol.simple_bind(mx.cpu(), data=(1, 3))  # symbol
    """
    run = forked(tmp_path, script)
    assert setup_by_line(run, "bind", "initialize", "load parameters") == [
        ("bind", run.src("# module")),
        ("initialize", run.src("# values")),
        ("load parameters", run.src("# checkpoint")),
        ("bind", run.src("# symbol")),
    ]
