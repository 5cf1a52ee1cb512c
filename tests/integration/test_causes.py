"""On real programs, the first finding is the true cause, and its remedy fits."""

import os
import signal

import pytest
from synthetic import row, summary_of

from harness import forked, mxnet_release, profile, warnings_of

SETUP = """
    import collections, gc, os, random, signal, sys, threading, time
    import mxnet as mx, numpy as np
    from mxnet import autograd, gluon, nd
    from mxnet.gluon import nn

    FIXED = "fixed" in sys.argv
    def model(*layers):
        net = nn.HybridSequential()
        net.add(*layers)
        net.initialize()
        net.hybridize()
        return net
    def train(net, trainer, x):
        with autograd.record():
            loss = net(x).square().mean()
        loss.backward()
        trainer.step(1)
        return loss
"""


@pytest.fixture
def found(tmp_path):
    """Gives the run, its summary and its warnings."""

    def run_and_summarize(script, *arguments, run=forked, **options):
        done = run(tmp_path, SETUP + script, *arguments, **options)
        summary = summary_of(done.path)
        return done, summary, warnings_of(summary)

    return run_and_summarize


def kinds(findings):
    return [finding["kind"] for finding in findings]


def test_a_new_shape_on_each_call_explains_memory_outside_the_arrays(found):
    script = """
    net = model(*[nn.Conv2D(c, 3, padding=1, activation="relu") for c in (16, 32, 16, 8)])
    for i in range(400):
        size = (32, 32) if FIXED else (12 + i % 20, 12 + i // 20)
        net(nd.ones((1, 3, *size))).asnumpy()  # predicts
    """
    run, summary, warnings = found(script)
    assert kinds(warnings)[:2] == ["many-shapes", "process-memory-growth"]
    assert warnings[0]["src"] == run.src("# predicts") and warnings[0]["stack"]
    assert "Pad" in warnings[1]["remedy"] and "memory-growth" not in kinds(warnings)
    memory = summary["process_memory"]
    assert memory["peak_rss_bytes"] > memory["growth_bytes"] >= memory["outside_arrays_bytes"] > 5e7
    assert summary["memory"]["cpu/0"]["peak_bytes"] < 5e6
    assert not {"many-shapes", "process-memory-growth"} & set(kinds(found(script, "fixed")[2]))


@pytest.mark.core
def test_memory_that_idles_in_the_pool(found):
    _, summary, warnings = found("""
    block = nd.ones((50000, 1000))
    nd.waitall()
    del block
    for _ in range(50):
        nd.ones((300, 300)).sum().asscalar()
    """)
    reserved = summary["memory"]["cpu/0"]["peak_reserved_bytes"]
    if mxnet_release() < (2, 0):  # it has no pool on the CPU
        assert reserved is None and "pool-memory" not in kinds(warnings)
    else:
        assert 200e6 <= reserved < 210e6 and kinds(warnings)[0] == "pool-memory"
        assert warnings[0]["at_stake_bytes"] > 199e6 and "Unpooled" in warnings[0]["remedy"]


def test_steps_that_pile_up_in_the_queue_are_no_leak(found):
    script = """
    net = model(nn.Dense(512, activation="relu"), nn.Dense(1))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-9})
    for _ in range(40):
        batch = nd.ones((256, 4096))  # allocates
        train(net, trainer, batch)
        if FIXED:
            nd.waitall()
    nd.waitall()
    """
    run, _, warnings = found(script)
    assert kinds(warnings)[0] == "queue-backlog" and warnings[0]["src"] == run.src("# allocates")
    assert "waitall" in warnings[0]["remedy"] and "growth" not in " ".join(kinds(warnings))
    assert "queue-backlog" not in kinds(found(script, "fixed")[2])


AGENT = """
    q = model(nn.Dense(256, activation="relu"), nn.Dense(2))
    trainer = gluon.Trainer(q.collect_params(), "sgd", {"learning_rate": 1e-9})
    replay = collections.deque(maxlen=200 if FIXED else None)
    for i in range(300):
        state = nd.ones((1, 84 * 84))  # allocates
        action = q(state).argmax(1).asscalar()  # acts
        time.sleep(0.001)
        replay.append(state)
        if i > 16 and i % 4 == 0:
            train(q, trainer, nd.concat(*random.sample(replay, 16), dim=0))
    nd.waitall()
"""


def test_a_buffer_that_has_filled_is_no_leak(found):
    run, _, warnings = found(AGENT)
    assert row(warnings, "memory-growth", "kind")["src"] == run.src("# allocates")
    assert not [kind for kind in kinds(found(AGENT, "fixed")[2]) if "memory" in kind]


def test_numpy_arrays_that_are_kept_are_outside_mxnet(found):
    run, _, warnings = found("""
    resident = lambda: int(open("/proc/self/statm").read().split()[1]) * 4096
    net, x, kept = model(nn.Dense(8)), nd.ones((8, 8)), []
    net(x).asnumpy()
    before = resident()
    for _ in range(100):
        net(x).asnumpy()
        kept.append(np.ones(100_000))
        until = time.perf_counter() + 0.012
        while time.perf_counter() < until:
            pass
    print(resident() - before)
    """)
    growth = row(warnings, "process-memory-growth", "kind")
    assert growth["at_stake_bytes"] == pytest.approx(int(run.stdout), rel=0.35)
    assert "NumPy arrays" in growth["remedy"]
    assert "memory-growth" not in kinds(warnings)


@pytest.mark.core
def test_softmax_on_csr_falls_back_to_dense_storage(found):
    run, _, warnings = found("""
    x = nd.sparse.zeros("csr", (128, 20_000))
    for _ in range(5):
        nd.softmax(x).wait_to_read()  # falls back
    """)
    assert [(f["kind"], f["src"]) for f in warnings] == [("storage-fallback", run.src("# falls"))]
    assert "softmax" in warnings[0]["message"] and "csr" in warnings[0]["message"]


def test_what_follows_a_sparse_array_that_was_filled_in_counts_too(found):
    _, _, warnings = found("""
    x = nd.sparse.zeros("csr", (128, 20_000))
    for _ in range(5):
        nd.log(x + 1).wait_to_read()
    """)
    assert kinds(warnings) == ["storage-fallback"]
    assert warnings[0]["operators"] == ["_plus_scalar", "log"] and "log1p" in warnings[0]["remedy"]


@pytest.mark.parametrize(
    ("how", "optimizer", "remedy"),
    [
        ("dense", "adam", "sparse_grad=True, and give SGD or Adam lazy_update=True"),
        ("dense", "rmsprop", "an optimizer that has a sparse update"),
        ("frozen", "adam", "grad_req"),
        ("fixed", "adam", None),
        ("tied", "adam", None),
    ],
)
def test_a_whole_table_is_updated_for_a_few_rows(found, how, optimizer, remedy):
    _, _, warnings = found(
        """
    table, head = nn.Embedding(100_000, 64, sparse_grad=FIXED), nn.Dense(1, flatten=False)
    tied = [nn.Dense(100_000, use_bias=False, params=table.params)] * ("tied" in sys.argv)
    net, words = model(table, *(tied or [head])), nd.arange(8)
    trainer = gluon.Trainer((head if "frozen" in sys.argv else net).collect_params(), sys.argv[2])
    for _ in range(40 if "frozen" in sys.argv else 8):
        train(net, trainer, words)
        nd.waitall()
    """,
        how,
        optimizer,
    )
    dense = [finding for finding in warnings if finding["kind"] == "dense-gradient"]
    assert len(dense) == bool(remedy)
    for finding in dense:
        assert "all 100,000 rows" in finding["message"] and "at most 8." in finding["message"]
        assert remedy in finding["remedy"]


@pytest.mark.parametrize("dtype", ["float16", "float64", "float32"])
def test_a_data_type_that_a_cpu_is_slow_in(found, cpu_clock, dtype):
    _, summary, warnings = found(
        """
    x = nd.ones((1200, 1200), dtype=sys.argv[1])
    for _ in range(6):
        (x / x if "float16" in sys.argv else nd.dot(x, x)).wait_to_read()
    """,
        dtype,
        **cpu_clock,
    )
    if dtype == "float32":
        assert warnings == [] and row(summary["findings"], "dominant-operator", "kind")[
            "operators"
        ] == ["dot"]
    else:
        assert kinds(warnings) == ["slow-operator"] and dtype in warnings[0]["message"]
        assert "Seen" in warnings[0]["evidence"] and "dominant-operator" not in kinds(
            summary["findings"]
        )


def test_a_thread_for_each_request(found):
    script = """
    from concurrent.futures import ThreadPoolExecutor
    net, pool = model(nn.Conv2D(32, 3, in_channels=32)), ThreadPoolExecutor(1)
    def handle():
        net(nd.ones((1, 32, 48, 48))).asnumpy()
    def hand_over():
        pool.submit(handle).result()
    for _ in range(30):
        thread = threading.Thread(target=hand_over if FIXED else handle)
        thread.start()
        thread.join()
    """
    warnings = found(script)[2]
    assert kinds(warnings)[0] == "thread-per-request" and "pool" in warnings[0]["remedy"]
    assert "growth" not in " ".join(kinds(warnings))
    assert "thread-per-request" not in kinds(found(script, "fixed")[2])


def test_far_more_threads_than_cores(found):
    cores = len(os.sched_getaffinity(0))
    _, summary, warnings = found(
        """
    net, x = model(*[nn.Dense(256, activation="tanh") for _ in range(6)]), nd.ones((64, 256))
    until = time.perf_counter() + 1.5
    for _ in range(10**6):
        net(x).wait_to_read()
        if time.perf_counter() > until and _ > 5:
            break
    """,
        run=profile,
        OMP_NUM_THREADS=16 * cores,
    )
    assert kinds(warnings)[0] == "too-many-threads"
    assert f"OMP_NUM_THREADS is {16 * cores}" in warnings[0]["evidence"]
    assert summary["core_use"]["threads"] > 16 * cores >= 16 * summary["core_use"]["usable"]


def test_other_programs_take_the_core(found):
    _, summary, _ = found("""
    import subprocess
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    net, x = model(nn.Dense(1024)), nd.ones((512, 1024))
    spin = "import os\\nparent = os.getppid()\\nwhile os.getppid() == parent: sum(range(9999))"
    jobs = [subprocess.Popen([sys.executable, "-S", "-c", spin]) for _ in range(3)]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), os.sched_getaffinity(0))
    until = time.perf_counter() + 1.5
    for number in range(10**6):
        net(x).wait_to_read()
        if time.perf_counter() > until and number > 5:
            break
    for job in jobs:
        job.kill()
        job.wait()
    """)
    first = summary["findings"][0]
    assert first["kind"] == "cpu-starved" and "other programs" in first["message"]
    assert summary["core_use"]["usable"] == 1 and summary["core_use"]["used"] < 0.5
    assert "worker-died" not in kinds(summary["findings"])  # it killed them itself


@pytest.mark.parametrize("number", [signal.SIGBUS, signal.SIGKILL])
def test_a_dead_worker_is_named_with_its_signal(found, number):
    run, _, warnings = found(
        """
    import resource
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    def load(index):
        if index == 0:
            print(os.getpid(), flush=True)
            os.kill(os.getpid(), int(sys.argv[1]))
        return np.ones(8, "float32")
    samples = gluon.data.SimpleDataset(range(16)).transform(load)
    for batch in gluon.data.DataLoader(samples, 4, num_workers=2, timeout=3):  # waits
        pass
    """,
        str(int(number)),
        run=profile,
        status=1,
    )
    assert kinds(warnings) == ["worker-died", "stall"]
    assert f"{run.stdout.split()[0]} was killed by {number.name}" in warnings[0]["message"]
    assert ("/dev/shm" if number == signal.SIGBUS else "memory") in warnings[0]["remedy"]
    assert warnings[1]["src"] == run.src("# waits")


def test_a_child_that_nobody_waits_for_is_seen_to_die(found):
    _, _, warnings = found("""
    nd.ones(1).wait_to_read()
    child = os.fork()
    if not child:
        os.kill(os.getpid(), signal.SIGKILL)
    os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
    mx.profiler.dump(False)
    time.sleep(0.3)
    """)
    assert kinds(warnings) == ["worker-died"] and "SIGKILL" in warnings[0]["message"]


def test_only_the_signal_that_the_parent_sent_is_no_death(found):
    run, _, warnings = found("""
    import subprocess
    nd.ones(1).wait_to_read()
    leader = subprocess.Popen(["sleep", "99"], preexec_fn=os.setpgrp)
    member = subprocess.Popen(["sleep", "99"], preexec_fn=lambda: os.setpgid(0, leader.pid))
    os.killpg(leader.pid, signal.SIGKILL)
    crashing = subprocess.Popen(["sh", "-c", "ulimit -c 0; read _; kill -SEGV $$"], stdin=-1)
    crashing.send_signal(signal.SIGCONT)
    crashing.communicate()
    print(crashing.pid, leader.wait(), member.wait())
    """)
    (death,) = warnings
    assert f"{run.stdout.split()[0]} was killed by SIGSEGV" in death["message"]
    assert "more died" not in death["evidence"]


def test_a_deadlock_shows_where_each_thread_stood(found):
    run, _, warnings = found("""
    net, x, first, second = model(nn.Dense(8)), nd.ones((8, 8)), threading.Lock(), threading.Lock()
    def write_log():
        with second:
            first.acquire(timeout=3)  # the logger
    for step in range(20):
        net(x).asnumpy()
        if step == 10:
            with first:
                threading.Thread(target=write_log).start()
                while not second.locked():
                    time.sleep(0.01)
                with second:  # the loop
                    pass
    """)
    assert kinds(warnings)[0] == "stall" and warnings[0]["src"] == run.src("# the loop")
    assert f"write_log ({run.src('# the logger')})" in warnings[0]["evidence"]
    assert [thread["stack"][-1] for thread in warnings[0]["threads"]] == [
        f"<module> ({run.src('# the loop')})",
        f"write_log ({run.src('# the logger')})",
    ]


@pytest.mark.parametrize(("every", "kind"), [(20, "slow-iterations"), (1, "slow-python")])
def test_garbage_collection_is_not_the_fault_of_the_line_that_it_stops(found, every, kind):
    _, _, warnings = found(
        """
    gc.disable()
    heap = [[] for _ in range(1_500_000)]
    net, x, every = model(nn.Dense(8)), nd.ones((8, 8)), int(sys.argv[1])
    for step in range(1, 6 * every + 2):
        net(x).asnumpy()
        if step % every == 0:
            gc.collect()
    """,
        every,
    )
    in_loop = [finding for finding in warnings if finding["phase"] == "inference"]
    assert kinds(in_loop) == [kind] and "garbage collection" in in_loop[0]["message"]


def test_a_sleep_that_the_program_chose_is_no_warning(found):
    run, summary, warnings = found("""
    net, x = model(nn.Dense(8)), nd.ones((8, 8))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for step in range(20):
        train(net, trainer, x).wait_to_read()
        time.sleep(2.2 * (step == 10))  # sleeps
    """)
    stall = row(summary["findings"], "stall", "kind")
    assert (stall["severity"], stall["src"]) == ("note", run.src("# sleeps"))
    assert "lock" not in stall["remedy"] and not {"slow-python", "sync-every-step"} & set(
        kinds(warnings)
    )


def test_a_job_that_is_killed_while_it_spins(found):
    run, _, warnings = found(
        """
    net, x = model(nn.Dense(8)), nd.ones((8, 8))
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for step in range(20):
        train(net, trainer, x).wait_to_read()
    signal.alarm(2)
    while True: pass  # spins
    """,
        status=-signal.SIGALRM,
    )
    assert (warnings[0]["kind"], warnings[0]["src"]) == ("stall", run.src("# spins"))


def test_steps_that_were_still_queued_at_a_sigkill_are_not_timed(found):
    _, summary, _ = found(
        """
    net, x = model(nn.Dense(2048), nn.Dense(2048)), nd.ones((512, 2048))
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-9})
    for _ in range(200):
        train(net, trainer, x)
    began = time.process_time()
    while time.process_time() < began + 1.5:
        time.sleep(0.01)
    mx.profiler.dump(False)
    os.kill(os.getpid(), signal.SIGKILL)
    """,
        status=-signal.SIGKILL,
    )
    steps = summary["steps"]
    updates = sum(own["count"] for own in summary["operators"] if "update" in own["name"])
    assert steps["count"] == 200 and steps["measured"] <= updates + 1 < 100


def test_a_start_up_that_takes_most_of_the_run(found):
    run, _, warnings = found("""
    def tokenize():
        until = time.perf_counter() + 2.5
        while time.perf_counter() < until: pass  # prepares
    tokenize()
    net, x = model(nn.Dense(8)), nd.ones((8, 8))
    for _ in range(5):
        net(x).asnumpy()
    """)
    assert kinds(warnings)[0] == "slow-startup" and warnings[0]["src"] == run.src("# prepares")
    assert warnings[0]["function"] == "tokenize" and warnings[0]["phase"] == "startup"


def test_checkpoints_between_epochs(found):
    run, _, warnings = found("""
    net, x, table = model(nn.Dense(8)), nd.ones((8, 8)), nd.ones(10_000_000)
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for epoch in range(6):
        for batch in [x] * 3:
            train(net, trainer, batch).wait_to_read()
        nd.save("table.params", table)  # saves
    """)
    assert (warnings[0]["kind"], warnings[0]["src"]) == ("checkpoints", run.src("# saves"))


@pytest.mark.parametrize(
    ("read", "remedy"),
    [
        (
            "gluon.utils.clip_global_norm([p.grad() for p in parameters], 1.0)",
            "check_isfinite=False",
        ),
        ("loss.asscalar()", "every few steps"),
        ("net(x).argmax(1)[0].asscalar()", "an agent's action"),
    ],
)
def test_the_remedy_for_a_sync_fits_what_is_read(found, read, remedy):
    _, summary, _ = found(
        f"""
    net, x = model(nn.Dense(1024), nn.Dense(2)), nd.ones((256, 1024))
    parameters = net.collect_params().values()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {{"learning_rate": 1e-9}})
    for _ in range(12):
        began = time.perf_counter()
        loss = train(net, trainer, x)
        {read}
        time.sleep(time.perf_counter() - began)
    """
    )
    finding = row(summary["findings"], "sync-every-step", "kind")
    assert remedy in finding["remedy"]
    assert ("every few steps" in finding["remedy"]) == (read == "loss.asscalar()")


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_over_arrays_needs_no_workers(found, workers):
    _, _, warnings = found(
        """
    rows, net = nd.ones((512 * 40, 16)), model(nn.Dense(2))
    nd.waitall()
    dataset = gluon.data.ArrayDataset(rows, rows, rows)
    for x, _, _ in gluon.data.DataLoader(dataset, 512, num_workers=int(sys.argv[1])):
        net(x.as_in_context(mx.cpu())).wait_to_read()
    """,
        str(workers),
        run=profile,
    )
    remedy = row([f for f in warnings if f["phase"] == "inference"], "starved-loader", "kind")[
        "remedy"
    ]
    assert "slice whole batches" in remedy.lower() and "num_workers" not in remedy
