"""What goes wrong late in a real program is found, whether or not the file is full by then."""

import signal

import pytest
from pytest import approx
from synthetic import row, summary_of

from harness import attached

SMALL = "300kB"
TRAINING = """
    import os, signal, threading, time
    import numpy as np
    from mxnet import autograd, gluon, nd

    net = gluon.nn.Dense(4, in_units=4)
    net.initialize()
    trainer, x, kept = gluon.Trainer(net.collect_params(), "sgd"), nd.ones((2, 4)), []
    def train(x):
        with autograd.record():
            loss = net(x).sum()
        loss.backward()
        trainer.step(2)
        loss.asscalar()
"""


@pytest.fixture
def found(tmp_path):
    def run_and_summarize(script, limit=SMALL, **options):
        run = attached(tmp_path, TRAINING + script, MXPROF_MAX_SIZE=limit, **options)
        summary = summary_of(run.path)
        assert summary["run"]["truncated"] == (limit is not None)
        return run, summary["findings"]

    return run_and_summarize


def slowdown_at(findings, src):
    """A busy machine may add another."""
    return row([finding for finding in findings if finding["kind"] == "slowdown"], src, "src")


@pytest.mark.parametrize("limit", [SMALL, None])
def test_a_late_sleep_and_a_late_leak(found, limit):
    script = """
    for step in range(210):
        train(x)
        if step >= 150:
            time.sleep(0.06)  # sleeps
            kept.append(nd.zeros(250_000))  # leaks
    """
    run, findings = found(script, limit)
    slowdown, leak = (
        slowdown_at(findings, run.src("# sleeps")),
        row(findings, "memory-growth", "kind"),
    )
    assert slowdown["severity"] == "warning" and slowdown["stack"]
    assert slowdown["slowdown"]["step"] == approx(150, abs=15)
    assert slowdown["slowdown"]["after_ms"] > 60 > slowdown["slowdown"]["before_ms"]
    assert leak["src"] == run.src("# leaks") and "from about step 1" in leak["message"]
    assert 40e6 < leak["at_stake_bytes"] <= 60e6


def test_a_loader_that_becomes_slow_is_followed_to_its_line(found):
    run, findings = found("""
    class Files(gluon.data.Dataset):
        def __len__(self):
            return 180
        def __getitem__(self, index):
            if index >= 150:
                time.sleep(0.06)  # reads
            return np.ones(4, "f")
    for batch in gluon.data.DataLoader(Files(), 1):
        train(batch)
    """)
    slowdown = slowdown_at(findings, run.src("# reads"))
    wait = row(slowdown["slowdown"]["costs"], "DataLoader")
    assert slowdown["function"] == "__getitem__" and wait["after_ms"] > 60 > wait["before_ms"]


def test_a_handler_of_a_threaded_server_that_becomes_slow(found):
    run, findings = found("""
    from concurrent.futures import ThreadPoolExecutor
    def handle(number):
        if number >= 300:
            time.sleep(0.06)  # looks up
        net(x).asnumpy()
    with ThreadPoolExecutor(3) as pool:
        for number in range(390):
            pool.submit(handle, number)
            time.sleep(0.025 if number >= 300 else 0.004)
    """)
    assert "a request's time" in slowdown_at(findings, run.src("# looks up"))["message"]


def test_a_pause_between_epochs_is_not_a_slowdown_of_the_validation(found):
    script = """
    for epoch in range(8):
        for step in range(60):
            train(x), time.sleep(0.002)
        for batch in range(30):
            net(x).asnumpy()
            time.sleep(0.003)
        time.sleep(0.2)  # pause
    """
    run, findings = found(script, "1500kB")
    assert run.src("# pause") not in [own["src"] for own in findings if own["kind"] == "slowdown"]


def test_the_end_of_a_loader_is_no_part_of_the_next_loop(tmp_path):
    script = """
    class Batches(mx.io.DataIter):
        left = 40
        def next(self):
            self.left -= 1
            if self.left < 0:
                time.sleep(0.2)
                raise StopIteration
            return x
    for epoch in range(6):
        for batch in Batches():
            train(batch)
        for _ in range(5):
            net(x).asnumpy()
    """
    run = attached(tmp_path, TRAINING + "    import mxnet as mx" + script, MXPROF_MAX_SIZE=SMALL)
    validation = row(summary_of(run.path)["phases"], "inference", "kind")
    assert validation["steps"]["count"] == 30 and validation["breakdown"]["data_ms"] == 0
    excerpts = [event["args"] for event in run.trace.metadata("mxprof_excerpt")]
    assert not [own for own in excerpts if own.get("kind") == "inference" and own["us"] > 200_000]


def test_a_worker_that_reads_and_then_sleeps_serves_no_requests(tmp_path):
    script = """
        import time
        from mxnet import gluon, nd
        def decode(number):
            value = (nd.ones(1) * number).asnumpy()
            time.sleep(0.03)
            return value
        data = gluon.data.SimpleDataset(range(20)).transform(decode)
        for batch in gluon.data.DataLoader(data, 10, num_workers=1):
            batch.asnumpy()
    """
    processes = summary_of(attached(tmp_path, script).path)["processes"]
    assert [own["steps"] for own in processes if own["role"] == "DataLoader worker"] == [0]


def test_slow_steps_after_the_limit_have_their_cause(found):
    run, findings = found("""
    for step in range(200):
        train(x)
        if step in (110, 140, 170):
            time.sleep(0.7)  # reports
    """)
    finding = row(findings, "slow-iterations", "kind")
    assert finding["src"] == run.src("# reports") and " of 199 steps" in finding["message"]


def test_a_hang_after_the_limit_has_its_line_and_its_threads(found):
    script = """
    lock = threading.Lock()
    def hold():
        with lock:
            held.set()
            time.sleep(3)  # holds
            os.kill(os.getpid(), signal.SIGTERM)
            time.sleep(60)
    for step in range(200):
        train(x)
        if step == 150:
            held = threading.Event()
            threading.Thread(target=hold).start()
            held.wait()
            lock.acquire()  # hangs
    """
    run, findings = found(script, status=-signal.SIGTERM)
    stall = findings[0]
    assert (stall["kind"], stall["src"]) == ("stall", run.src("# hangs"))
    assert "until its end" in stall["evidence"]
    assert f"hold ({run.src('# holds')})" in [thread["stack"][-1] for thread in stall["threads"]]
