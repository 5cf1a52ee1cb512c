"""Causes that depend on the machine, on traces with known contents."""

import json
import random

import pytest
from synthetic import Builder, row, summary_of, training

from mxprof.commands import main
from mxprof.trace import kinds

STEPS, STEP_MS = 40, 20.5


def counters(trace, time=0, **values):
    for key, value in values.items():
        name = getattr(kinds, key)
        event = {"ph": "C", "cat": "process", "name": name, "pid": trace.pid, "ts": time * 1000}
        trace.body.append({**event, "args": {kinds.PROCESS_COUNTERS[name]: value}})
    return trace


def warnings(trace, folder):
    return [f for f in trace.summary(folder)["findings"] if f["severity"] == "warning"]


def on_cores(quota=None, **values):
    trace = training(steps=STEPS)
    trace.infos[trace.pid].update(cores=8, cpu_quota=quota)
    return counters(trace, **{"THREADS": 20, "CORES": 8, "BUSY_THREADS": 2, **values})


@pytest.mark.parametrize(
    ("quota", "values", "kind", "words"),
    [
        (
            2,
            dict(BUSY_THREADS=9, CPU=200, WAITING=600, THROTTLED=100, LOAD=200),
            "too-many-threads",
            "OMP_NUM_THREADS=2 ",
        ),
        (0.4, dict(CPU=40, WAITING=60, THROTTLED=100, LOAD=40), "cpu-starved", "CPU limit"),
        (None, dict(CPU=50, WAITING=60, LOAD=800), "cpu-starved", "other programs"),
    ],
)
def test_why_threads_wait_for_a_core(tmp_path, quota, values, kind, words):
    (finding,) = warnings(on_cores(quota, **values), tmp_path)
    assert finding["kind"] == kind and words in finding["message"] + finding["remedy"]
    share = values["WAITING"] / (values["WAITING"] + values["CPU"])
    assert finding["at_stake_ms"] == pytest.approx((STEPS - 1) * STEP_MS * share, rel=0.01)


def test_a_single_thread_for_operators_is_not_too_many(tmp_path):
    trace = on_cores(BUSY_THREADS=9, CPU=50, WAITING=600, LOAD=800)
    trace.infos[trace.pid].update(settings={"OMP_NUM_THREADS": "1"}, cpu_quota=2)
    assert [finding["kind"] for finding in warnings(trace, tmp_path)] == ["cpu-starved"]


def test_a_program_that_mostly_sleeps_is_not_starved(tmp_path):
    assert warnings(on_cores(BUSY_THREADS=0, CPU=2, WAITING=3, LOAD=800), tmp_path) == []


@pytest.mark.parametrize(
    "values",
    [
        dict(BUSY_THREADS=9, CPU=790, WAITING=30, LOAD=800),  # each thread has a core
        dict(CPU=100, WAITING=90, LOAD=100),  # its two threads were woken on one core
        dict(CORES=1, CPU=100, WAITING=90, LOAD=100),  # Python and the engine share the only one
    ],
)
def test_waits_that_nothing_explains_get_no_cause(tmp_path, values):
    assert warnings(on_cores(**values), tmp_path) == []


def products(*runs, device="cpu/0", dtype="float32"):
    """Each step has a product of 0.27 GFLOP for each (layer, ms, args). The first is slow."""
    trace, now = Builder().process(), 0.0
    matrix = {"dtype": dtype, "shape": [512, 512]}
    trace.signature(1, inputs=[matrix, matrix], outputs=[matrix])
    for step in range(12):
        start = now
        trace.span("dispatch", "CachedOp", now, 0.1, src="a.py:1", layer="net")
        for layer, ms, args in runs:
            ms += 60 * (step == 1)  # as where oneDNN builds its kernels
            shared = {
                "src": "a.py:1",
                "signature": 1,
                "device": device,
                "queued": 1000 * (now - start),
            }
            trace.operator(
                "dot", now + 0.1, ms, layer=layer, shapes=[[512, 512]] * 2, **shared, **args
            )
            now += ms
        trace.wait(start + 0.1, now - start, "a.py:2", ("dot", "a.py:1", now - start))
        now += 0.1
        trace.step(step, start, now - start)
    return trace


def test_subnormal_numbers_are_a_cause_only_where_they_slow_an_operator(tmp_path):
    flagged = {"subnormal": True}
    (finding,) = warnings(products(("net/a", 3, {}), ("net/b", 30, flagged)), tmp_path)
    assert finding["kind"] == "slow-operator" and "subnormal" in finding["message"]
    assert "in net/b" in finding["evidence"] and "another dot in this run" in finding["evidence"]
    assert finding["at_stake_ms"] == pytest.approx(11 * 27, rel=0.01)
    assert warnings(products(("net/a", 3, {}), ("net/b", 3.2, flagged)), tmp_path) == []


def test_subnormal_numbers_are_no_cause_where_runs_without_them_are_as_slow(tmp_path):
    trace = products(("net/a", 200, {}), ("net/b", 200, {"subnormal": True}))
    assert "subnormal" not in json.dumps(trace.summary(tmp_path)["findings"])


@pytest.mark.parametrize("processor", ["Intel(R) Xeon(R)", "AMD EPYC"])
def test_subnormal_numbers_in_every_run_are_one_of_two_causes(tmp_path, processor):
    trace = products(("net/a", 200, {"subnormal": True}))
    trace.infos[trace.pid]["processor"] = processor
    (finding,) = trace.summary(tmp_path)["findings"]
    assert ("perhaps because of subnormal" in finding["message"]) == ("Intel" in processor)
    assert "just be slow" in finding["evidence"]


def test_without_a_usual_cause_none_is_claimed(tmp_path):
    (finding,) = products(("net/a", 400, {})).summary(tmp_path)["findings"]
    assert finding["severity"] == "note"
    assert finding["kind"] == "slow-operator" and "None of the usual causes" in finding["evidence"]


def test_float16_is_no_fault_on_a_gpu(tmp_path):
    assert warnings(products(("net/a", 400, {}), device="gpu/0", dtype="float16"), tmp_path) == []


def test_one_layer_that_takes_most_of_a_loop_is_named_but_not_several_alike(tmp_path):
    (note,) = products(("net/a", 9, {}), ("net/b", 3, {})).summary(tmp_path)["findings"][-1:]
    assert (note["kind"], note["severity"]) == ("dominant-operator", "note")
    found = products(*[(f"net/{name}", 3, {}) for name in "abc"]).summary(tmp_path)["findings"]
    assert "dominant-operator" not in [finding["kind"] for finding in found]


def growing(level):
    trace = training(steps=100)
    trace.body = [event for event in trace.body if event["ph"] != "C"]
    for step in range(100):
        trace.memory(40 + step * STEP_MS, 1e6 * level(step))
    return trace


@pytest.mark.parametrize(
    ("level", "is_leak"),
    [
        (lambda step: step, True),
        (lambda step: step // 10 * 10, True),  # something is kept in each epoch
        (lambda step: min(step, 66), False),
        (lambda step: min(step, 85), False),
        (lambda step: step % 25, False),  # a list that is emptied
        (lambda step: 50 * (step > 50), False),
    ],
)
def test_only_memory_that_still_rises_is_a_leak(tmp_path, level, is_leak):
    assert [f["kind"] for f in warnings(growing(level), tmp_path)] == ["memory-growth"] * is_leak


@pytest.mark.parametrize("whose", [None, "FILES", "AGENT", "POOL"])
def test_mapped_files_and_mxprofs_own_memory_are_no_leak(tmp_path, whose):
    trace = training(steps=STEPS)
    for step in range(STEPS + 2):
        counters(trace, step * STEP_MS, RSS=2e8 + 2e6 * step)
        counters(trace, step * STEP_MS, **({whose: 1e7 + 2e6 * step} if whose else {}))
    found = [finding["kind"] for finding in warnings(trace, tmp_path)]
    assert found == {None: ["process-memory-growth"], "POOL": ["pool-memory"]}.get(whose, [])


def test_growth_counts_from_the_first_sample_and_not_from_zero(tmp_path):
    trace = training(steps=STEPS)
    for step in range(5, STEPS + 2):
        counters(trace, step * STEP_MS, RSS=2e8 + 2e6 * step)
    (finding,) = warnings(trace, tmp_path)
    assert finding["at_stake_bytes"] == pytest.approx(2e6 * (STEPS - 5), rel=0.1)


def with_death(role, **death):
    trace = training(steps=100)
    args = {"child": 101, "at": 50_000, **death}
    trace.head.append({"ph": "M", "name": "mxprof_child", "pid": 100, "tid": 100, "args": args})
    trace.process(101, role, ended=None, status=None).infos[101]["parent_pid"] = 100
    return trace


@pytest.mark.parametrize(
    ("role", "death", "is_finding"),
    [
        ("DataLoader worker", {"signal": 15, "by_parent": True}, False),
        ("DataLoader worker", {"signal": 15}, True),
        ("DataLoader worker", {"signal": 9, "by_parent": True}, True),
        ("subprocess", {"signal": 9, "by_parent": True}, False),
        ("subprocess", {"signal": 13}, False),  # its reader had read enough
        ("multiprocessing", {"signal": 11}, True),
    ],
)
def test_a_child_that_was_ended_on_purpose_has_not_died(tmp_path, role, death, is_finding):
    found = warnings(with_death(role, **death), tmp_path)
    assert [finding["kind"] for finding in found] == ["worker-died"] * is_finding


def test_a_death_follows_its_process_through_a_merge_and_stays_in_its_window(tmp_path):
    other = training(Builder(run="run-2", origin_unix_ns=1_699_999_999_000_000_000).process())
    files = [
        other.process(101).write(tmp_path / "a.json"),
        with_death("DataLoader worker", signal=7).write(tmp_path / "b.json"),
    ]
    assert main(["merge", *map(str, files), "-o", str(tmp_path / "both.json")]) == 0
    finding = row(summary_of(tmp_path / "both.json")["findings"], "worker-died", "kind")
    assert finding["message"] == "DataLoader worker 10000101 was killed by SIGBUS."
    assert "It died 1,050 ms into the run" in finding["evidence"]
    assert "worker-died" not in json.dumps(summary_of(files[1], time=(1.0, 2.0))["findings"])


@pytest.mark.parametrize("seed", range(25))
def test_no_counter_or_signature_makes_the_reading_fail(tmp_path, seed):
    rng = random.Random(seed)
    numbers = [0, 0, 1, -1, 100, 1e9, -1e9, 1e17]

    def array():
        shape = rng.choice([None, [], [0], [-1, 4], [10**6, 64], [8], [10**18] * 30])
        return {
            "shape": shape,
            "dtype": rng.choice([None, "float64", "float32"]),
            "stype": rng.choice(["default"] * 3 + ["csr"]),
        }

    trace = training(steps=STEPS)
    trace.infos[trace.pid].update(
        cores=rng.choice([None, 0, 2]), cpu_quota=rng.choice([None, 0, -1, 2])
    )
    for number in range(1, 4):
        arrays = {key: [array() for _ in range(rng.randrange(4))] for key in ("inputs", "outputs")}
        trace.signature(number, **arrays, storage_fallback=rng.random() < 0.3)
    for event in trace.body:
        if event.get("cat") == "operator":
            event["args"]["signature"] = rng.randrange(5)
            event["name"] = rng.choice(["Embedding", "adam_update", "Convolution", "sum", "dot"])
    for _ in range(rng.choice([5, 200])):
        key = rng.choice(
            [
                "RSS",
                "FILES",
                "POOL",
                "AGENT",
                "CPU",
                "WAITING",
                "LOAD",
                "THROTTLED",
                "THREADS",
                "BUSY_THREADS",
                "CORES",
            ]
        )
        counters(trace, rng.uniform(0, rng.choice([10, 900, 9000])), **{key: rng.choice(numbers)})
    path = trace.write(tmp_path / "profile.json")
    assert json.dumps(summary_of(path), allow_nan=False)
    assert main(["report", str(path), "-o", str(tmp_path / "report.html")]) == 0


def test_receiving_arrays_from_workers_is_not_gathering_samples(tmp_path):
    trace = training(steps=20, data=30, compute=5)
    receiving = trace.stack(
        "<module> train.py:3", "rebuild_ndarray mxnet/gluon/data/dataloader.py:57"
    )
    for span in [event for event in trace.body if event.get("cat") == "data"]:
        trace.samples(span["ts"] / 1000, 30, receiving)
    assert (
        "receives each array" in row(warnings(trace, tmp_path), "starved-loader", "kind")["remedy"]
    )
