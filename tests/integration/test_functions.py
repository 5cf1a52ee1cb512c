"""On real programs, findings name the function that takes the time, and know any loader."""

import json

import pytest
from synthetic import row, summary_of

from harness import attached, mxprof, warnings_of

SETUP = """
    import concurrent.futures, multiprocessing, queue, threading, time
    import mxnet as mx, numpy as np
    from mxnet import autograd, gluon, nd

    STEPS, X = 10, np.ones((2, 4), "float32")
    net = gluon.nn.Dense(4, in_units=4)
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    # Or a loader would run ahead while the first step waits for weights and for oneDNN's kernels.
    nd.FullyConnected(nd.array(X), net.weight.data(), net.bias.data(), num_hidden=4)
    nd.waitall()

    def decode(_=None, seconds=0.04):
        until = time.thread_time() + seconds
        while time.thread_time() < until: pass  # spins
        return X
    def read(_=None):
        time.sleep(0.06)  # sleeps
        return X
    def train(x):
        with autograd.record():
            loss = net(nd.array(x))
        loss.backward()
        trainer.step(1)
    def batches(load):
        for _ in range(STEPS):
            yield load()
    def filled(load):
        def fill():
            for _ in range(STEPS):
                ready.put(load())
        ready = queue.Queue()
        threading.Thread(target=fill).start()
        return ready
"""
LINES = {"decode": "# spins", "read": "# sleeps"}


@pytest.fixture
def summarized(tmp_path):
    def run_and_summarize(script, **variables):
        variables = {"MXPROF_SAMPLE_RATE": 500, **variables}
        run = attached(tmp_path, f"{SETUP}{script}\n    nd.waitall()\n", **variables)
        return run, summary_of(run.path)

    return run_and_summarize


def finding_of(summary, kind):
    return row([f for f in summary["findings"] if f["phase"] != "startup"], kind, "kind")


def assert_names(finding, function, src):
    assert (finding["function"], finding["function_src"]) == (function, src)
    assert f"{function} at {src}" in finding["message"]
    assert f"{function} ({src})" in finding["stack"]


def test_a_transform_that_queues_tiny_operators_is_named(summarized):
    run, summary = summarized("""
    def prepare(image):
        return (image.astype("float32") / 255 - 0.5).clip(-0.4, 0.4)  # per sample
    data = gluon.data.ArrayDataset(nd.ones((1600, 4), dtype="uint8")).transform(prepare)
    for batch in gluon.data.DataLoader(data, 200):  # loops
        train(batch)
    """)
    finding = finding_of(summary, "starved-loader")
    assert (summary["verdict"], finding["src"]) == ("input-bound", run.src("# loops"))
    assert_names(finding, "prepare", run.src("# per sample"))
    assert "whole batches" in finding["remedy"]


def test_a_transform_is_named_in_the_workers(summarized):
    run, summary = summarized("""
    def fast(x):
        return x * 2
    def slow(x):
        until = time.thread_time() + 0.04
        while time.thread_time() < until:
            np.sort(np.random.rand(20_000))  # sorts
        return x
    data = gluon.data.SimpleDataset(np.ones((32, 4), "float32")).transform(fast).transform(slow)
    for batch in gluon.data.DataLoader(data, 2, num_workers=2):
        train(batch.as_in_context(mx.cpu()))
    """)
    finding = finding_of(summary, "starved-loader")
    assert_names(finding, "slow", run.src("# sorts"))
    assert "workers" in finding["message"] and "fast" not in finding["evidence"]
    slow = row(summary["functions"], "slow")
    assert (slow["src"], slow["busiest_line"]) == (run.src("def slow"), run.src("# sorts"))
    assert slow["total_ms"] > 0.8 * 32 * 40
    assert slow["callees"][0]["name"] == "sort"


def test_a_loader_that_waits_for_its_operator_names_it(summarized):
    run, summary = summarized("""
    def project(_):
        return nd.dot(large, large).asnumpy()[0, :4]  # waits
    large = nd.ones((1000, 1000))
    for batch in gluon.data.DataLoader(gluon.data.SimpleDataset(range(20)).transform(project), 2):
        train(batch)
    """)
    finding = finding_of(summary, "starved-loader")
    assert_names(finding, "project", run.src("# waits"))
    assert "for dot" in finding["message"]


ITERATOR = """
    class Batches:
        left = STEPS
        def __iter__(self):
            return self
        def __next__(self):
            self.left -= 1
            if self.left < 0:
                raise StopIteration
            return decode()
"""
WITH_BLOCKS = """
    def images():
        transform = gluon.data.vision.transforms.ToTensor()
        for x in batches(decode):
            yield transform(nd.array(x).reshape(2, 4, 1))[0]
"""


@pytest.mark.parametrize(
    ("before", "loader", "function", "where"),
    [
        ("", "batches(decode)", "decode", ""),
        ("", "batches(read)", "read", ""),
        (ITERATOR, "Batches()", "decode", ""),
        (WITH_BLOCKS, "images()", "decode", ""),
        ("", "map(np.array, map(decode, range(STEPS)))", "decode", ""),
        ("", "(x for x in batches(decode))", "decode", ""),
        ("", "concurrent.futures.ThreadPoolExecutor(1).map(read, range(STEPS))", "read", "thread"),
        ("    pool = multiprocessing.Pool(1)", "pool.imap(read, range(STEPS))", "read", "process"),
    ],
    ids=["generator", "sleep", "class", "blocks", "map", "wrapper", "threads", "processes"],
)
def test_any_loader_of_a_for_is_waited_for(summarized, before, loader, function, where):
    run, summary = summarized(f"""{before}
    for x in {loader}:  # loops
        train(x)
    """)
    finding = finding_of(summary, "starved-loader")
    assert (summary["verdict"], finding["src"]) == ("input-bound", run.src("# loops"))
    assert_names(finding, function, run.src(LINES[function]))
    assert finding["message"].endswith(
        f"another {where}." if where else f"{finding['function_src']}."
    )
    assert ("asleep" in finding["evidence"]) == (function == "read")
    assert row(summary["lines"], run.src("# loops"), "src")["data_ms"] > 0
    assert "slow-python" not in [finding["kind"] for finding in summary["findings"]]


@pytest.mark.parametrize(
    ("source", "draw", "function"),
    [
        ("batches(decode)", "next(source)", "decode"),
        ("filled(read)", "source.get()", "read"),
    ],
)
def test_a_batch_may_be_taken_in_the_body(summarized, source, draw, function):
    run, summary = summarized(f"""
    source = {source}
    for _ in range(STEPS):
        x = {draw}  # draws
        train(x)
    """)
    finding = finding_of(summary, "starved-loader")
    assert (summary["verdict"], finding["src"]) == ("input-bound", run.src("# draws"))
    assert_names(finding, function, run.src(LINES[function]))


def test_a_feeding_thread_that_keeps_the_gil_is_named(summarized):
    run, summary = summarized("""
    source = filled(decode)
    for _ in range(STEPS):
        train(source.get())
    """)
    # The scheduler decides whether the loop waits at the queue, or only for the GIL.
    finding = next(finding for finding in warnings_of(summary) if finding["phase"] == "train")
    assert_names(finding, "decode", run.src("# spins"))
    assert "another thread" in finding["message"]


NO_LOADERS = {
    "generator expression": """
    for _ in range(STEPS):
        total = sum(decode(seconds=0.01).sum() for _ in range(4))
        train(X)
    """,
    "generator of results": """
    def scores():
        yield decode()
    for _ in range(STEPS):
        train(X)
        list(scores())
    """,
    "environment": """
    state = X
    for _ in range(STEPS):
        state = decode(net(nd.array(state)).asnumpy())
        train(state)
    """,
    "forward pass": """
    def layers(x):
        for _ in range(2):
            decode()
            yield nd.dot(x, weight)
    weight = nd.ones((4, 4))
    weight.attach_grad()
    for _ in range(STEPS):
        with autograd.record():
            *_, output = layers(nd.array(X))
        output.backward()
    """,
    "rollouts": """
    def rollouts():
        for _ in range(STEPS):
            yield decode(net(nd.array(X)).asnumpy())
    for state in rollouts():
        train(state)
    """,
}


@pytest.mark.parametrize("program", NO_LOADERS)
def test_other_python_is_no_wait_for_data(summarized, program):
    run, summary = summarized(NO_LOADERS[program])
    assert all(phase["verdict"] != "input-bound" for phase in summary["phases"])
    assert "starved-loader" not in [finding["kind"] for finding in summary["findings"]]
    assert_names(finding_of(summary, "slow-python"), "decode", run.src("# spins"))


def test_a_generator_that_reads_the_loss_waits_for_the_model(summarized):
    script = """
    def with_progress(steps):
        for step in steps:
            losses[-1].asnumpy()
            yield step
    large = nd.ones((1000, 1000))
    losses = [large]
    for _ in with_progress(range(STEPS)):
        train(X)
        losses.append(nd.dot(large, large).sum())
    """
    assert summarized(script)[1]["verdict"] == "compute-bound"


def test_a_server_that_draws_requests_from_a_generator_waits_for_no_data(summarized):
    _, summary = summarized("""
    def requests(ready):
        for _ in range(STEPS):
            yield decode(ready.get(), seconds=0.005)
    for x in requests(filled(read)):
        net(nd.array(x)).asnumpy()
    """)
    assert (summary["steps"]["serving"], summary["breakdown"]["data_ms"]) == (True, 0)
    assert summary["breakdown"]["idle_ms"] > 0


def test_a_function_has_its_time_from_all_callers(summarized):
    calls = "        decode(seconds=0.004); nd.ones(1)\n" * 15
    run, summary = summarized(f"    for _ in range(STEPS):\n{calls}        train(X)")
    finding = finding_of(summary, "slow-python")
    assert_names(finding, "decode", run.src("# spins"))
    assert finding["at_stake_ms"] > 0.8 * 9 * 15 * 4


def test_a_sleep_is_told_from_work(summarized):
    run, summary = summarized("""
    for _ in range(STEPS):
        train(X)
        read()
    """)
    finding = finding_of(summary, "slow-python")
    assert_names(finding, "read", run.src("# sleeps"))
    assert finding["message"].endswith("asleep or waiting for input.")
    read = row(summary["functions"], "read")
    assert read["asleep_ms"] > max(400, read["total_ms"])


def test_the_holder_of_the_gil_is_named(summarized):
    run, summary = summarized("""
    import sys
    sys.setswitchinterval(0.01)
    def poll():
        while not done: pass  # polls
    done = False
    threading.Thread(target=poll).start()
    for _ in range(STEPS):
        train(X)
        for _ in range(5):
            time.sleep(0.0001)
    done = True
    """)
    finding = finding_of(summary, "slow-python")
    assert_names(finding, "poll", run.src("# polls"))
    assert "waits for the GIL" in finding["message"]


def test_a_custom_ops_slow_function_is_named(summarized):
    run, summary = summarized("""
    class Slow(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            self.assign(out_data[0], req[0], nd.array(decode()))
    @mx.operator.register("slow")
    class SlowProp(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Slow()
    for _ in range(STEPS):
        nd.Custom(nd.array(X), op_type="slow").wait_to_read()
    """)
    finding = finding_of(summary, "slow-custom-op")
    assert (finding["function"], finding["stack"][-1]) == (
        "decode",
        f"decode ({run.src('# spins')})",
    )


def test_without_samples_a_finding_still_has_its_place(summarized):
    script = """
    for _ in range(STEPS):
        train(X)
        decode()
    """
    run, summary = summarized(script, MXPROF_SAMPLE_RATE=0)
    finding = finding_of(summary, "slow-python")
    assert (finding["function"], summary["functions"]) == (None, [])
    assert f"train ({finding['src']})" in finding["stack"]
    assert f"after {run.src('trainer.step')}" in finding["message"]
    assert sum("MXPROF_SAMPLE_RATE=0" in note for note in summary["notes"]) == 1


LIBRARY = """
import time
from mxnet import autograd, gluon, nd
def augment():
    until = time.thread_time() + 0.04
    while time.thread_time() < until: pass
    return nd.ones((2, 4))
def stream():
    for _ in range(10):
        yield augment()
def fit(net):
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for x in stream():
        with autograd.record():
            loss = net(x)
        loss.backward()
        trainer.step(1)
        loss.asnumpy()
"""


def test_a_librarys_loop_shows_its_own_lines(summarized, tmp_path):
    library = tmp_path / "site-packages" / "estimators" / "__init__.py"
    library.parent.mkdir(parents=True)
    library.write_text(LIBRARY.lstrip())
    run, summary = summarized(f"""
    import sys
    sys.path.append({str(library.parent.parent)!r})
    import estimators
    estimators.fit(net)  # hides
    """)
    finding, src = finding_of(summary, "starved-loader"), run.src("# hides")
    assert (finding["src"], finding["function"]) == (src, "augment")
    assert "augment at estimators/__init__.py:5" in finding["message"]
    assert finding["library_line"].endswith("estimators/__init__.py:12)")
    wait = row(summary["waits"], src, "src")
    assert wait["library_line"].endswith("estimators/__init__.py:17)")
    assert wait["stack"].index(f"<module> ({src})") + 1 == wait["stack"].index(wait["library_line"])
    line = row(summary["lines"], src, "src")
    assert sum(part["operators"] for part in line["library_lines"]) == line["operators"]
    assert "most in fit (estimators/__init__.py:17)" in mxprof(tmp_path, "summary").stdout


def test_module_fit_shows_its_own_lines(summarized):
    run, summary = summarized("""
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    module.fit(mx.io.NDArrayIter(np.ones((20, 4)), np.ones(20), 2), num_epoch=1)  # hides
    """)
    parts = row(summary["lines"], run.src("# hides"), "src")["library_lines"]
    assert {"forward_backward", "update", "update_metric"} <= {part["function"] for part in parts}


def test_the_gate_does_not_mistake_sampling_for_a_change(tmp_path):
    script = SETUP + "    for x in batches(read):\n        train(x)\n    nd.waitall()\n"
    for name, rate in (("base", 0), ("head", 500)):
        run = attached(tmp_path, script, MXPROF_SAMPLE_RATE=rate)
        run.path.rename(tmp_path / f"{name}.json")
        assert mxprof(tmp_path, "baseline", f"{name}.json", "-o", name).returncode == 0
    base, head = (json.loads((tmp_path / name).read_text())["times"] for name in ("base", "head"))
    assert not base.get("fetches") and not head.get("fetches")
    assert base["gaps"] and head["gaps"]
    assert mxprof(tmp_path, "diff", "base.json", "head.json").returncode == 0
