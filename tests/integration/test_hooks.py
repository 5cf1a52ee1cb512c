"""A program cannot tell a hook from what it wraps, and capture calls nothing that it replaces."""

import collections
import json
import shutil

import pytest

from harness import OFF, SCRIPTS, Trace, forked, mxnet_release, profile, python_release

PURE_WRAPT = {"WRAPT_DISABLE_EXTENSIONS": 1}
each_wrapt = pytest.mark.parametrize("wrapt", [{}, PURE_WRAPT], ids=["C", "Python"])


@pytest.mark.core
@each_wrapt
def test_every_hook_answers_as_its_original_does(tmp_path, wrapt):
    run = forked(tmp_path, "describe_hooks.py", **wrapt)
    (tmp_path / "on.json").write_text(run.stdout)
    on = json.loads(run.stdout)["answers"]
    off = json.loads(forked(tmp_path, "describe_hooks.py", "on.json", **OFF).stdout)["answers"]
    assert {"mxnet.gluon.trainer Trainer step", "plain iterator"} < on.keys() and len(on) > 70
    differences = [
        (place, question, answer, off[place][question])
        for place, answers in on.items()
        for question, answer in answers.items()
        if answer != off[place][question]
    ]
    if python_release() == (3, 7):  # its pickler refuses both, but at different places
        differences.remove(("decorator", "cloudpickle", "PicklingError", "ValueError"))
    assert not differences, "\n".join(map(str, differences))
    assert not run.warnings


def take_tour(folder, script, start=forked, **variables):
    """The script can import `tour`, whose trace must be whole."""
    shutil.copy(SCRIPTS / "tour.py", folder)
    run = start(folder, "import sys; sys.path.insert(0, '')\n" + script, **variables)
    trace = Trace(folder / "tour.json")
    assert trace.counts("data") == {"DataLoader": 2, "NDArrayIter": 2}
    assert [step["args"]["kind"] for step in trace.spans("step")].count("train") == 2
    bodies = {"Copy::pure_python", "Same::pure_python", "_backward_Same::pure_python"}
    assert bodies <= trace.counts("Custom Operator").keys()
    assert trace.counts("layer")["hybridsequential0"] == 3
    (warning,) = run.warnings
    assert "/dev/full/?" in warning
    return run


@pytest.mark.core
@each_wrapt
def test_no_frame_of_the_agents_is_traced_or_on_a_stack(tmp_path, wrapt):
    """So pdb steps into the original, `stacklevel` counts right, and tracebacks are as before."""
    script = """
import os, threading
import tour
seen = set()
def watch(frame, event, argument):
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("mxprof", "wrapt")) and module != "mxprof.import_watch":
            seen.add(f"{module}.{frame.f_code.co_name}")
        frame = frame.f_back if event == "call" else None
sys.settrace(watch)
tour.tour()
sys.settrace(None)
print(sorted(seen))
"""
    assert take_tour(tmp_path, script, **wrapt).stdout == "[]\n"


SPIES = """
import builtins, types
from mxnet import nd
import tour
frame_at, getattr_, write = sys._getframe, getattr, sys.__stdout__.buffer.raw.write
def spy_on(name, function):
    def spy(*args, **kwargs):
        frame = frame_at(1)
        while frame:
            module = frame.f_globals.get("__name__", "")
            if module.startswith("mxprof"):
                write(f"{module}.{frame.f_code.co_name} called {name}\\n".encode())
            frame = not module.startswith(("mxprof", "mxnet", "tour")) and frame.f_back
        return function(*args, **kwargs)
    return spy
modules = '''builtins os posix posixpath genericpath io time signal _signal threading _thread json
    re linecache contextlib functools weakref shlex tempfile zlib ctypes psutil sys'''.split()
need_their_caller = "globals locals vars dir eval exec __build_class__ _getframe".split()
spies = [
    (module, name, spy_on(f"{module.__name__}.{name}", value))
    for module in map(__import__, modules)
    for name, value in vars(module).items()
    if isinstance(value, (types.FunctionType, types.BuiltinFunctionType))
    and name not in need_their_caller
]
for spy in spies:
    setattr(*spy)
sys.stderr = None
tour.tour()
"""


@pytest.mark.parametrize("engine", ["tap", "builtin"])
def test_capture_calls_no_function_that_the_program_has_replaced(tmp_path, engine):
    """They stay replaced in a forked child, and through the summary at exit."""
    run = take_tour(tmp_path, SPIES, profile, MXPROF_ENGINE=engine)
    assert run.stdout == "" and "mxprof: wrote" in run.stderr


@pytest.mark.parametrize(
    "patch",
    ["from gevent import monkey; monkey.patch_all()", "import eventlet; eventlet.monkey_patch()"],
    ids=["gevent", "eventlet"],
)
def test_monkey_patching_leaves_signals_alone(tmp_path, patch):
    script = f"""
        {patch}
        import os, signal, time
        from mxnet import nd, profiler
        profiler.set_config()
        nd.exp(nd.ones(1)).wait_to_read()
        time.sleep(0)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []), flush=True)
        os.kill(os.getpid(), signal.SIGTERM)
    """
    run = profile(tmp_path, script, status=-15)
    assert run.stdout == "set()\n" and run.trace.counts()["exp"] == 1 and not run.warnings


@pytest.mark.core
def test_a_recursive_block_goes_as_deep_as_before(tmp_path):
    script = """
        from mxnet import gluon, nd
        class Chain(gluon.Block):
            def forward(self, other):
                global depth
                depth += 1
                return other(self)
        depth = 0
        try:
            Chain()(Chain())
        except RecursionError:
            print(depth)
        nd.exp(nd.ones(1)).wait_to_read()
    """
    run = forked(tmp_path, script)
    before = int(forked(tmp_path, script, **OFF).stdout)
    if python_release() == (3, 7):  # it counts the hook's bound method as a fifth level of a call
        assert int(run.stdout) == pytest.approx(before * 4 / 5, abs=1) and before > 100
    else:
        assert int(run.stdout) == before > 100
    assert "layer" not in run.trace.only("operator", "exp")["args"] and not run.warnings


@pytest.mark.core
def test_warnings_tracebacks_and_cloudpickle_are_as_before(tmp_path):
    script = """
        import os, pickle, traceback, warnings
        import cloudpickle
        from mxnet import gluon, nd
        from mxnet.ndarray import relu
        class Old(gluon.Block):
            def forward(self):
                warnings.warn("old", stacklevel=3)
                raise LookupError
        with warnings.catch_warnings(record=True) as shown:
            try:
                Old()()
            except LookupError as error:
                print([frame.name for frame in traceback.extract_tb(error.__traceback__)])
        print([(os.path.basename(warning.filename), warning.lineno) for warning in shown])
        shipped = pickle.loads(cloudpickle.dumps([nd.NDArray.asnumpy, lambda x: relu(x)]))
        print(shipped[0](shipped[1](nd.ones(2))))
    """
    assert forked(tmp_path, script).stdout == forked(tmp_path, script, **OFF).stdout != ""


@pytest.mark.core
def test_scope_as_a_decorator_and_through_an_exception(tmp_path):
    script = """
        import contextlib
        import mxnet as mx
        if hasattr(mx.profiler, "scope"):
            staged = mx.profiler.scope("stage")(lambda: mx.np.ones(2))
            staged(), staged()
            with contextlib.suppress(KeyError), mx.profiler.scope("failing"):
                raise KeyError
    """
    spans = forked(tmp_path, script).trace.spans("scope")
    expected = ["stage", "stage", "failing"] if mxnet_release() >= (2, 0) else []
    assert [span["name"] for span in spans if "unfinished" not in span["args"]] == expected


@pytest.mark.core
@each_wrapt
def test_a_prefetching_thread_is_not_taken_for_the_loop(tmp_path, wrapt):
    script = """
        import mxnet as mx, numpy
        list(mx.io.PrefetchingIter(mx.io.NDArrayIter(numpy.ones((8, 2)), batch_size=2)))
    """
    trace = forked(tmp_path, script, **wrapt).trace
    assert trace.counts("data") == {"PrefetchingIter": 4} and len(trace.spans("step")) == 4


def test_each_greenlet_has_its_own_layers(tmp_path):
    run = forked(
        tmp_path,
        """
        import greenlet
        from mxnet import gluon, nd
        class Yields(gluon.Block):
            def forward(self, x, inner=None):
                greenlet.getcurrent().parent.switch()
                return nd.sin(inner(x) if inner else x)
        x = nd.ones(1)
        first, second, dropped, stuck = (greenlet.greenlet(Yields(prefix=n)) for n in "abcd")
        first.switch(x, Yields(prefix="inner")), second.switch(x), dropped.switch(x)
        nd.exp(x)
        del dropped
        first.switch(), second.switch(), first.switch(), stuck.switch(x)
        nd.exp(x).wait_to_read()
        import os; os._exit(0)
        """,
    )
    trace = run.trace
    found = collections.defaultdict(list)
    for span in trace.spans("operator"):
        found[span["name"]].append(span["args"].get("layer"))
    assert (found["sin"], found["exp"]) == (["b", "a/inner", "a"], [None, None])
    layers = {span["args"]["layer"]: span["args"] for span in trace.spans("layer")}
    assert list(layers) == ["c", "b", "a/inner", "a", "d"]
    assert layers["c"]["error"].startswith("GreenletExit") and layers["d"]["unfinished"]


def test_greenlets_that_switch_where_no_hook_sees_it(tmp_path):
    """Before greenlet is known, and inside the agent's own Python, as a finalizer may."""
    script = """
        from mxnet import gluon, nd
        x = nd.ones(1)
        class Calls(gluon.Block):
            def forward(self, function):
                function()
        def serve():
            nd.exp(x)
            Calls(prefix="second")(greenlet.getcurrent().parent.switch)
        def start():
            global greenlet, other
            import greenlet
            other = greenlet.greenlet(serve)
            other.switch()
            nd.sin(x)
        Calls(prefix="first")(start)
        other.switch()

        class Name(str):
            def __str__(self):
                other.switch()
                return "third"
        other, third = greenlet.greenlet(serve), Calls()
        third._name = Name("named")
        third(lambda: nd.cos(x))
        other.switch()
        nd.tan(x).wait_to_read()
    """
    run = forked(tmp_path, script)
    layers = {(span["name"], span["args"].get("layer")) for span in run.trace.spans("operator")}
    outside = {(name, None) for name in ("_ones", "exp", "tan")}
    assert layers == {("sin", "first"), ("cos", "third"), *outside}
    assert run.trace.counts("layer") == {"first": 1, "second": 1, "second#2": 1, "third": 1}
    assert not run.warnings


@pytest.mark.core
def test_hooks_keep_no_class_of_the_programs_alive(tmp_path):
    script = """
        import gc, weakref
        from mxnet import autograd, gluon, nd
        def step():
            class Same(autograd.Function):
                def forward(self, x):
                    return x + 0
            class Net(gluon.Block):
                def forward(self, x):
                    Same()(x).wait_to_read()
            Net()(nd.ones(1))
            return weakref.ref(Same), weakref.ref(Net)
        classes = step()
        gc.collect()
        print([alive() for alive in classes])
    """
    assert forked(tmp_path, script).stdout == "[None, None]\n"


def test_a_loaders_iterator_can_be_searched(tmp_path):
    script = """
        from mxnet.gluon.data import DataLoader
        loader = DataLoader([1, 2], batch_size=1, batchify_fn=sum)
        print(2 in iter(loader), bytes(iter(loader)))
    """
    assert forked(tmp_path, script).stdout == "True b'\\x01\\x02'\n"
