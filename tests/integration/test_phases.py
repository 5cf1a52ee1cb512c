"""Each phase of a real program has its own figures, verdict and findings."""

import collections
import json
import statistics

import pytest
from pytest import approx
from synthetic import PARTS, row, summary_of

from harness import forked, profile

# The first is true of these small models, and the second of a machine that runs other tests.
INCIDENTAL = ("dominant-operator", "cpu-starved", "slowdown")
SETUP = """
    import json, queue, threading, time
    import mxnet as mx, numpy as np
    from mxnet import autograd, gluon, nd

    def dense(width):
        net = gluon.nn.Dense(width, in_units=width)
        net.initialize()
        return net
    def train(net, trainer, x):
        with autograd.record():
            loss = net(x)
        loss.backward()
        trainer.step(1)
        return loss[0, 0]
    def spin(seconds):
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            pass
"""


@pytest.fixture
def summarized(tmp_path):
    def run_and_summarize(script, **variables):
        run = forked(tmp_path, SETUP + script, **variables)
        summary = summary_of(run.path)
        for time in (phase["breakdown"] for phase in summary["phases"]):
            assert sum(time[f"{part}_ms"] for part in PARTS) == approx(time["wall_ms"], abs=0.01)
        assert all(finding["stack"] for finding in summary["findings"] if finding["src"])
        return run, summary

    return run_and_summarize


def findings(summary):
    found = (f for f in summary["findings"] if f["kind"] not in INCIDENTAL)
    return [(finding["kind"], finding["phase"], finding["src"]) for finding in found]


def kinds(summary):
    return {kind for kind, _, _ in findings(summary)}


def test_validation_keeps_its_waits_for_data(summarized):
    run, summary = summarized("""
    net, x = dense(64), nd.ones((8, 64))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    slow = gluon.data.SimpleDataset(range(4)).transform(lambda _: time.sleep(0.1) or x)
    for epoch in range(3):
        for _ in range(10):
            train(net, trainer, x)
        nd.waitall()
        for batch in gluon.data.DataLoader(slow, 1):  # validates
            net(batch[0]).asnumpy()
    """)
    training, validation = (row(summary["phases"], kind, "kind") for kind in ("train", "inference"))
    assert (training["iterations"], training["breakdown"]["data_ms"]) == (30, 0)
    assert (validation["iterations"], validation["verdict"]) == (12, "input-bound")
    assert summary["steps"]["count"] == 30 and summary["breakdown"] == training["breakdown"]
    assert ("starved-loader", "inference", run.src("# validates")) in findings(summary)


def test_a_gan_has_the_iterations_of_its_own_timer(summarized):
    run, summary = summarized("""
    nets, x, ends = [dense(64), dense(64)], nd.ones((8, 64)), []
    first, second = (gluon.Trainer(net.collect_params(), "sgd") for net in nets)
    for turn in range(16):
        time.sleep(0.01 * (1 + turn % 5))
        train(nets[0], first, x)
        train(nets[1], second, x).asscalar()  # reads
        ends.append(time.perf_counter())
    print(1000 * np.median(np.diff(ends)))
    """)
    assert summary["steps"]["count"] == row(summary["waits"], run.src("# reads"), "src")["count"]
    assert summary["steps"]["median_ms"] == approx(float(run.stdout), rel=0.1)


def test_the_headline_is_the_engines_pace_where_python_runs_ahead(summarized, cpu_clock):
    run, summary = summarized(
        """
    net, x = dense(768), nd.ones((768, 768))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for turn in range(12):
        train(net, trainer, x)
    nd.waitall()
    """,
        **cpu_clock,
    )
    work = collections.Counter()
    for span in run.trace.spans("operator"):
        work[span["args"].get("step", 0)] += span["dur"] / 1000
    pace = statistics.median(work[step] for step in range(1, 12))
    assert summary["steps"]["median_ms"] == approx(pace, rel=0.1)
    assert summary["verdict"] == "compute-bound"


def test_calibration_is_no_sync_in_every_step(summarized):
    run, summary = summarized("""
    net, x = dense(64), nd.ones((8, 64))
    net(x).wait_to_read()
    for _ in range(200):
        nd.dot(nd.ones((100, 100)), nd.ones((100, 100))).max().asscalar()  # calibrates
    for _ in range(30):
        net(x).asnumpy()
    """)
    assert summary["steps"]["count"] == 30 and "sync-every-step" not in kinds(summary)
    assert row(row(summary["phases"], "startup", "kind")["parts"], run.src("# calib"), "src")


SERVER = """
    net, requests, latencies = dense(64), queue.Queue(), []
    def serve():
        while requests.get():
            start = time.perf_counter()
            answer = net(nd.ones((8, 64)))
            time.sleep(0.1)
            answer.asnumpy()
            latencies.append(1000 * (time.perf_counter() - start))
    threads = [threading.Thread(target=serve) for _ in range(THREADS)]
    for thread in threads:
        thread.start()
    for count in range(1, 7):
        for _ in threads:
            requests.put(True)
        while len(latencies) < count * THREADS:
            time.sleep(0.01)
        time.sleep(2 * np.mean(latencies) / 1000)
    for thread in threads:
        requests.put(False)
    print(json.dumps(latencies))
"""


@pytest.mark.parametrize("threads", [1, 3])
def test_a_server_is_idle_between_its_requests(summarized, threads):
    run, summary = summarized(SERVER.replace("THREADS", str(threads)))
    steps, latencies = summary["steps"], json.loads(run.stdout)
    assert (steps["count"], steps["threads"], steps["serving"]) == (6 * threads, threads, True)
    assert steps["median_ms"] == approx(statistics.median(latencies[1:]), rel=0.15)
    assert summary["verdict"] == "idle" and "slow-python" not in kinds(summary)


def test_copies_can_be_the_verdict(summarized, cpu_clock):
    run, summary = summarized(
        """
    net, frames = dense(4), np.ones((1000, 10_000), "float32")
    x = nd.empty(frames.shape)
    for _ in range(8):
        x[:] = frames
        net(x[:1, :4]).asnumpy()
        x.asnumpy()  # copies out
    """,
        **cpu_clock,
    )
    assert summary["verdict"] == "copy-bound"
    assert findings(summary) == [("copies", "inference", run.src("# copies out"))]


@pytest.mark.parametrize(
    "save", ["nd.save(name, large.weight.data())", "large.save_parameters(name)"]
)
def test_writing_a_checkpoint_is_no_compute(summarized, cpu_clock, save):
    run, summary = summarized(
        f"""
    net, large, x, name = dense(4), dense(3000), nd.ones((1, 4)), "large.params"
    nd.waitall()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for turn in range(13):
        train(net, trainer, x).asscalar()
        if turn % 4 == 3:
            {save}  # saves
    """,
        **cpu_clock,
    )
    assert summary["verdict"] == "python-bound"
    assert ("checkpoints", "train", run.src("# saves")) in findings(summary)


def test_one_off_work_does_not_repeat_a_finding_of_a_loop(summarized, cpu_clock):
    run, summary = summarized(
        """
    net, x, large = dense(4), nd.ones((1, 4)), nd.ones((2000, 2000))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for turn in range(5):
        with autograd.record():
            loss = net(x)
        for _ in range(4):
            nd.save("large.params", large)  # saves
        loss.backward()
        trainer.step(1)
    """,
        **cpu_clock,
    )
    assert findings(summary) == [("checkpoints", "train", run.src("# saves"))]


def test_saving_an_optimizers_states_is_a_checkpoint(summarized, cpu_clock):
    run, summary = summarized(
        """
    net, x = dense(2048), nd.ones((1, 2048))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"momentum": 0.9})
    for turn in range(6):
        train(net, trainer, x)
        trainer.save_states("net.states")  # saves
    """,
        **cpu_clock,
    )
    assert findings(summary) == [("checkpoints", "train", run.src("# saves"))]


@pytest.mark.parametrize("is_hybridized", [False, True])
def test_hybridizing_is_advised_only_where_it_can_be_done(summarized, cpu_clock, is_hybridized):
    _, summary = summarized(
        f"""
    class Search(gluon.Block):
        def __init__(self):
            super().__init__()
            self.cell = gluon.nn.Dense(4, in_units=4)
        def forward(self, x):
            for _ in range(40):
                x = self.cell(x) + 1
            return x
    net = Search()
    net.initialize()
    net.hybridize({is_hybridized})
    for _ in range(30):
        net(nd.ones((1, 4))).asnumpy()
    """,
        **cpu_clock,
    )
    assert ("not-hybridized" in kinds(summary)) != is_hybridized


def test_no_change_is_asked_for_inside_a_librarys_loop(summarized):
    _, summary = summarized("""
    scores = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=512)
    module = mx.mod.Module(mx.sym.SoftmaxOutput(scores, name="softmax"))
    data = mx.io.NDArrayIter(nd.ones((2560, 512)), nd.zeros(2560), batch_size=256)
    module.fit(data, num_epoch=1, batch_end_callback=lambda _: spin(0.01))
    """)
    assert summary["steps"]["count"] == 10 and "sync-every-step" not in kinds(summary)


def test_a_layer_shows_the_shape_that_took_most_of_its_time(summarized, cpu_clock):
    _, summary = summarized(
        """
    net = dense(1024)
    for rows in [1, *[1024] * 10, 2]:
        net(nd.ones((rows, 1024))).wait_to_read()
    """,
        **cpu_clock,
    )
    assert summary["layers"][0]["shapes"] == "1024x1024, 1024x1024, 1024"


def test_the_models_of_a_pool_have_figures_of_their_own(tmp_path):
    script = """
    import multiprocessing
    def trial(width):
        net = dense(width)
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        for _ in range(5):
            train(net, trainer, nd.ones((64, width))).asscalar()
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        pool.map(trial, [8, 1024], 1)
    """
    summary = summary_of(profile(tmp_path, SETUP + script).path)
    assert [model["iterations"] for model in summary["models"]] == [5, 5]
    shapes = [row["shapes"] for row in summary["layers"] if row["operator"] == "FullyConnected"]
    assert sorted(shapes) == ["64x1024, 1024x1024, 1024", "64x8, 8x8, 8"]


def test_start_up_has_its_parts_and_the_phases_add_up_to_the_run(tmp_path):
    script = """
    dense(64).save_parameters("net.params")
    net = dense(64)
    net.load_parameters("net.params")
    for _ in range(5):
        net(nd.ones((8, 64))).asnumpy()
    """
    run = profile(tmp_path, SETUP + script)
    phases, (recording,) = summary_of(run.path)["phases"], run.trace.recordings()
    startup = row(phases, "startup", "kind")
    parts = {part["name"]: part["total_ms"] for part in startup["parts"]}
    assert {"import", "load parameters", "initialize", "first pass"} <= parts.keys()
    assert sum(parts.values()) == approx(startup["wall_ms"], abs=0.01)
    length = recording["last_ts"] - min(span["ts"] for span in run.trace.spans())
    assert sum(phase["wall_ms"] for phase in phases) == approx(length / 1000, abs=0.01)
    assert [phase["wall_ms"] for phase in phases] == sorted(p["wall_ms"] for p in phases)[::-1]


def test_a_custom_ops_work_belongs_to_the_step_that_queued_it(summarized, tmp_path):
    run, _ = summarized("""
    go = threading.Event()
    class Sine(mx.operator.CustomOp):
        def forward(self, is_train, req, in_data, out_data, aux):
            go.wait()
            self.assign(out_data[0], req[0], nd.sin(in_data[0]))
    @mx.operator.register("Sine")
    class Prop(mx.operator.CustomOpProp):
        def create_operator(self, *_):
            return Sine()
    net, x = dense(4), nd.ones((1, 4))
    for _ in range(6):
        x = net(nd.Custom(x, op_type="Sine"))
    go.set()
    nd.waitall()
    """)
    (sine,) = summary_of(run.path, steps=range(2, 5))["custom_ops"]
    assert row(sine["sub_operators"], "sin")["count"] == sine["count"] == 3


def test_steps_that_the_engine_never_ran_have_no_time(tmp_path):
    script = """
    net, x = dense(2048), nd.ones((2048, 2048))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for _ in range(10):
        train(net, trainer, x)
    """
    summary = summary_of(profile(tmp_path, SETUP + script).path)
    steps, products = summary["steps"], {op["name"]: op["count"] for op in summary["operators"]}
    assert summary["skipped_operators"] and steps["count"] == 10
    assert steps["measured"] <= products.get("FullyConnected", 0)
    assert steps["median_ms"] is None or products["FullyConnected"]


def test_a_wait_for_the_programs_own_loader_thread_is_a_wait_for_data(summarized):
    _, summary = summarized("""
    net, batches = dense(4), queue.Queue()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    slow = gluon.data.SimpleDataset(range(8)).transform(lambda _: time.sleep(0.1) or nd.ones(4))
    loader = gluon.data.DataLoader(slow, 1)
    threading.Thread(target=lambda: [batches.put(batch) for batch in loader]).start()
    for _ in range(8):
        train(net, trainer, batches.get()).asscalar()
    """)
    assert (summary["verdict"], summary["steps"]["count"]) == ("input-bound", 8)
    assert kinds(summary) == {"starved-loader"}
