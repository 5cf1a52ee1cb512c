"""What the writer keeps once the file is full."""

from operator import itemgetter

import pytest

from harness import Trace, attached, end_of, running, stop_when
from perfetto_check import PROBLEMS, query

TRAINING = """
    import time
    from mxnet import autograd, gluon, nd, MXNetError
    net = gluon.nn.Dense(4, in_units=4)
    net.initialize()
    trainer, x = gluon.Trainer(net.collect_params(), "sgd"), nd.ones((2, 4))
    for step in range(1500):
        with autograd.record():
            loss = net(x).sum()
        loss.backward()
        if step == 600:
            nd.cos(x)
            time.sleep(1.6)
            nd.sin(x)
        if step == 900:
            try:
                nd.random.normal(0, -1, (2, 2)).asnumpy()
            except MXNetError:
                pass
        trainer.step(2)
        loss.asscalar()
    nd.tan(x).wait_to_read()
"""


def args_of(trace, name):
    return [event["args"] for event in trace.metadata(name)]


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    run = attached(tmp_path_factory.mktemp("full"), TRAINING, MXPROF_MAX_SIZE="2MB")
    assert run.path.stat().st_size <= 2_000_000
    return run.trace


def test_each_span_is_either_in_the_file_or_in_the_totals(training):
    counts = training.all_counts()
    assert (counts["FullyConnected"], counts["cos"], counts["tan"]) == (1500, 1, 1)
    assert training.all_counts("step") == {"step": 1500}
    assert training.counts()["FullyConnected"] < 500


def test_the_intervals_go_on_where_the_timeline_ends(training):
    (process,), intervals = training.recordings(), args_of(training, "mxprof_interval")
    edges = [process["truncated_ts"], *(interval["until"] for interval in intervals)]
    assert [interval["from"] for interval in intervals] == edges[:-1]
    assert edges[-1] == process["last_ts"]
    loops = [loop for interval in intervals for loop in interval["loops"]]
    in_timeline = sum(end_of(step) <= edges[0] + 1e-3 for step in training.spans("step"))
    assert in_timeline + sum(loop["count"] for loop in loops) == 1500
    slowest = max((loop["times"] for loop in loops), key=lambda times: times["max_us"])
    assert slowest["slowest"] == 600 and slowest["max_us"] > 1.6e6


def test_the_slowest_step_a_stall_an_error_and_the_end_are_kept_in_detail(training):
    def operators_in(why):
        own = [e for e in args_of(training, "mxprof_excerpt") if e["why"] == why]
        excerpt = max(own, key=lambda excerpt: excerpt.get("us", 0))
        spans = training.spans("operator")
        return {s["name"] for s in spans if excerpt["from"] <= s["ts"] <= excerpt["until"]}

    assert {"FullyConnected", "cos", "sin", "multi_sgd_update"} <= operators_in("slow")
    assert {"FullyConnected", "cos"} <= operators_in("stall")
    assert {"FullyConnected", "_random_normal"} <= operators_in("error")
    assert {"FullyConnected", "tan"} <= operators_in("last")
    assert training.lines_of(training.only("operator", "cos")) == [("<module>", "script.py:11")]


def test_perfetto_takes_a_full_file_whole(training):
    problems, (flows,) = query(training.path, PROBLEMS, "select count(*) as count from flow")
    assert problems == []
    assert flows["count"] == sum(event["ph"] == "s" for event in training.events)


def test_the_history_has_a_threaded_servers_latencies_without_its_idle_time(tmp_path):
    script = """
        import threading, time
        from mxnet import gluon, nd
        net = gluon.nn.Activation("relu")
        def handle():
            result = net(nd.array([1.0]))
            time.sleep(0.002)
            result.asnumpy()
        def serve():
            for request in range(20):
                time.sleep(0.03)
                handle()
        for _ in range(300):
            nd.ones(1)
        threads = [threading.Thread(target=serve) for _ in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
    """
    trace = attached(tmp_path, script, MXPROF_MAX_SIZE="200kB").trace
    loops = [loop for own in args_of(trace, "mxprof_interval") for loop in own["loops"]]
    bins = [own for loop in loops for own in loop.get("latencies", {"bins": []})["bins"]]
    assert sum(count for _, count in bins) == 60 and min(bins)[0] >= 2000
    latency = sum(us * count for us, count in bins)
    assert latency + 50 * 30_000 < sum(loop.get("us", 0) for loop in loops)


def test_a_loader_for_each_epoch_stays_within_the_limit(tmp_path):
    script = """
        import numpy
        from mxnet import gluon, nd
        data = gluon.data.SimpleDataset(numpy.ones((4, 1))).transform(lambda x: nd.array(x) + 1)
        for epoch in range(12):
            for batch in gluon.data.DataLoader(data, batch_size=2, num_workers=2):
                batch.sum().asscalar()
    """
    run = attached(tmp_path, script, MXPROF_MAX_SIZE="100kB")
    trace = run.trace
    assert run.path.stat().st_size <= 100_000 and trace.roles()[0] == "others"
    assert (trace.all_counts()["sum"], trace.all_counts()["_plus_scalar"]) == (24, 48)


def test_a_flood_of_names_shares_rows_and_spares_the_operators(tmp_path):
    script = """
        from mxnet import nd, profiler
        domain, x = profiler.Domain("requests"), nd.ones(1)
        for request in range(3000):
            task = profiler.Task(domain, f"request {request}")
            task.start(), x + 1, task.stop()
        nd.cos(x), nd.waitall()
    """
    run = attached(tmp_path, script, MXPROF_MAX_SIZE="100kB")
    trace = run.trace
    assert run.path.stat().st_size <= 100_000 and trace.recordings()[0]["shared_rows"]
    assert (trace.all_counts()["_plus_scalar"], trace.all_counts()["cos"]) == (3000, 1)
    tasks = trace.all_counts("requests")
    assert tasks["(others)"] > 0 and sum(tasks.values()) == 3000


def test_a_flood_of_error_messages_spares_the_first_and_the_operators(tmp_path):
    script = """
        from mxnet import nd, MXNetError
        x = nd.ones(1)
        for length in range(2, 402):
            nd.cos(x)
            try:
                nd.dot(x, nd.zeros(length))
            except MXNetError:
                pass
        nd.waitall()
    """
    trace = attached(tmp_path, script, MXPROF_MAX_SIZE="100kB").trace
    assert trace.all_counts()["cos"] == trace.all_counts("dispatch")["dot"] == 400
    errors = {
        (own["src"], own["error"]) for own in args_of(trace, "mxprof_totals") if "error" in own
    }
    assert {src for src, _ in errors} == {"script.py:6"}
    assert any("dot shape error" in message for _, message in errors)


def test_a_pause_in_which_the_file_fills_stays_in_it(tmp_path):
    script = """
        import os
        from mxnet import nd, profiler
        x = nd.ones(1)
        nd.waitall(), profiler.pause()
        if not os.fork():
            profiler.resume(), [x + 1 for _ in range(2000)], nd.waitall(), os._exit(0)
        os.wait(), profiler.dump(finished=False), profiler.dump(finished=False)
        profiler.resume(), nd.cos(x).wait_to_read()
    """
    trace = attached(tmp_path, script, MXPROF_MAX_SIZE="1MB").trace
    parent, child = trace.metadata("mxprof_process")
    pauses = [own["args"] for own in trace.metadata("mxprof_paused") if own["pid"] == parent["pid"]]
    assert any(own["from"] < child["args"]["last_ts"] < own["until"] for own in pauses)
    assert parent["args"]["truncated"]


def test_each_step_has_its_time_when_python_is_thousands_of_steps_ahead(tmp_path):
    script = """
        import threading, time
        from mxnet import autograd, nd, operator
        queued = threading.Event()
        class Gate(operator.CustomOp):
            def forward(self, **arguments):
                queued.wait()
        @operator.register("Gate")
        class Prop(operator.CustomOpProp):
            def create_operator(self, *arguments):
                return Gate()
        x = nd.ones(1)
        x.attach_grad()
        [x + 1 for _ in range(500)], nd.waitall()
        nd.Custom(nd.ones(1), op_type="Gate", out=x)
        for step in range(2500):
            with autograd.record():
                loss = x * 2
            loss.backward()
            nd.sgd_update(x, x.grad, lr=0, out=x)
        start = time.monotonic()
        queued.set(), nd.waitall(), print(time.monotonic() - start)
    """
    run = attached(tmp_path, script, MXPROF_MAX_SIZE="200kB")
    loops = [loop for own in args_of(run.trace, "mxprof_interval") for loop in own["loops"]]
    assert sum(loop["count"] for loop in loops) == 2500
    bins = [own for loop in loops for own in loop.get("times", {"bins": []})["bins"]]
    assert sum(count for _, count in bins) == 2499
    assert sum(us * count for us, count in bins) <= 1e6 * float(run.stdout)


def test_what_goes_on_in_a_stall_does_not_push_out_the_moments_before_it(tmp_path):
    script = """
        import time
        from mxnet import autograd, nd, profiler
        x, counter = nd.ones(1), profiler.Counter(profiler.Domain("queue"), "length")
        x.attach_grad()
        for step in range(200):
            with autograd.record():
                loss = x * 2
            loss.backward()
            nd.sgd_update(x, x.grad, lr=0, out=x).wait_to_read()
        nd.cos(x).wait_to_read(), time.sleep(0.05)
        for _ in range(2000):
            counter.increment()
        time.sleep(1.6), nd.sin(x).wait_to_read()
    """
    assert attached(tmp_path, script, MXPROF_MAX_SIZE="300kB").trace.counts()["cos"] == 1


def test_a_killed_job_has_its_last_work_and_its_open_call(tmp_path):
    script = """
        import threading
        from mxnet import nd, operator
        class Never(operator.CustomOp):
            def forward(self, **arguments):
                threading.Event().wait()
        @operator.register("Never")
        class Prop(operator.CustomOpProp):
            def create_operator(self, *arguments):
                return Never()
        x = nd.ones(1)
        for _ in range(2000):
            x + 1
        nd.waitall(), nd.cos(x).wait_to_read()  # or the engine may run it before the others
        nd.Custom(x, op_type="Never").asnumpy()
    """
    path = tmp_path / "profile.json"
    with running(tmp_path, script, MXPROF_MAX_SIZE="300kB") as process:
        stop_when(
            process,
            lambda: "stall" in map(itemgetter("why"), args_of(Trace(path), "mxprof_excerpt")),
            "the stall",
        )
    trace = Trace(path)
    assert trace.recordings()[0]["ended"] is None and trace.all_counts()["_plus_scalar"] == 2000
    assert trace.counts()["cos"] == 1 and trace.only("blocking", "asnumpy")["args"]["unfinished"]


@pytest.mark.parametrize("part, is_lost", [(b"mxprof_end", False), (b'"name":"exp"', True)])
def test_the_next_writer_keeps_what_a_torn_write_left_whole(tmp_path, part, is_lost):
    script = f"""
import os
from mxnet import nd, profiler
x = nd.ones(1)
for _ in range(1000):
    x + 1
nd.waitall(), profiler.pause(), profiler.dump(finished=False)
if not os.fork():
    profiler.resume(), nd.exp(x).wait_to_read(), os._exit(0)
os.wait()
with open("profile.json", "r+b") as file:
    text = file.read()
    file.seek(text.index(b' c",')), file.write(b" d")
    file.seek(text.index({part!r})), file.write(b'}}"')
"""
    trace = attached(tmp_path, script, MXPROF_MAX_SIZE="300kB").trace
    assert trace.all_counts()["_plus_scalar"] == 1000
    assert trace.all_counts()["exp"] == (not is_lost)
    assert sum(own["dropped_events"] for own in trace.recordings()) == is_lost
