"""What the readers make of GPU traces with known contents."""

import json

import pytest
from synthetic import AWKWARD_TEXT, Builder, row, summary_of

from mxprof.commands import main
from mxprof.errors import UserError
from mxprof.gate.judge import judge
from mxprof.gate.settings import Settings
from mxprof.gate.sides import combine, load_all

STREAM = 5_060_000
GPU = {"device": "gpu/0", "tid": STREAM}


def steps(kernel_ms=50.0, before_ms=0.0, hidden_ms=0.0, info=None, origin=0, **args):
    """Each step loads, queues one product, runs Python beside it, and reads its result."""
    trace, now = Builder(run=f"run-{origin}", origin_unix_ns=origin + 1).process(), 0.0
    trace.infos[100].update({"gpu_times": True} if info is None else info)
    for index in range(6):
        start, step = now, {"step": index}
        trace.span("data", "DataLoader", now, before_ms, src="train.py:3", **step)
        now += before_ms
        trace.span("dispatch", "CachedOp", now, 0.1, src="train.py:5", layer="net", **step)
        where = {"src": "train.py:5", "layer": "net/dense0", "queued": 100, **step}
        trace.operator("dot", now + 0.1, kernel_ms, **where, **GPU, **args)
        waited = kernel_ms - hidden_ms
        causes = [] if args else [("dot", "train.py:5", waited)]
        trace.wait(now + 0.1 + hidden_ms, waited, "train.py:8", *causes, cpu=0, **step)
        now += 0.1 + kernel_ms
        trace.step(index, start, now - start, thread=100)
    return trace


def test_only_the_python_that_the_gpu_hides_counts_as_compute(tmp_path):
    summary = steps(kernel_ms=60, before_ms=40, hidden_ms=55).summary(tmp_path)
    time, use = summary["breakdown"], summary["devices"]["gpu/0"]
    assert (time["compute_ms"], time["data_ms"], time["python_ms"]) == pytest.approx((300, 200, 0))
    assert (summary["verdict"], use["busy_share"]) == (
        "compute-bound",
        pytest.approx(0.6, abs=0.01),
    )
    idle = {cause: ms for cause, ms in use["idle"].items() if ms}
    assert idle == pytest.approx({"loading_ms": 200, "launching_ms": 0.5})


def test_a_gpu_that_nobody_waits_for_hides_nothing(tmp_path):
    trace = Builder().process()
    for index in range(6):
        start = 100 * index
        trace.span("data", "DataLoader", start, 99, src="train.py:3")
        trace.span("dispatch", "CachedOp", start + 99, 1, src="train.py:5", layer="net")
        trace.operator("dot", start + 100, 70, src="train.py:5", queued=1000, **GPU)
        trace.step(index, start, 100, thread=100)
    summary = trace.summary(tmp_path)
    assert summary["verdict"] == "input-bound"
    assert summary["devices"]["gpu/0"]["busy_share"] == pytest.approx(0.7, abs=0.05)


def test_a_gpu_that_works_through_bursts_of_batches_waits_for_the_loader(tmp_path):
    trace, free = Builder().process(), 0
    for index in range(21):
        start, loading = (
            (270 * (index // 2), 268) if index % 2 == 0 else (270 * (index // 2) + 269, 0)
        )
        trace.span("data", "DataLoader", start, loading, src="train.py:3")
        trace.span("dispatch", "CachedOp", start + loading, 1, src="train.py:5", layer="net")
        free = max(free, start + loading + 1) + 95
        trace.operator("dot", free - 95, 95, queued=1000 * (free - 95 - start - loading), **GPU)
        trace.step(index, start, loading + 1, thread=100)
    assert trace.summary(tmp_path)["verdict"] == "input-bound"


def test_a_read_that_waits_for_an_operator_on_the_cpu_is_not_syncing(tmp_path):
    trace = steps(kernel_ms=10)
    trace.span("dispatch", "sort", 100, 0.1, src="train.py:9").operator("sort", 100.1, 500)
    trace.wait(100.1, 500, "train.py:9", ("sort", "train.py:9", 500))
    trace.step(6, 60.6, 539.5, thread=100)
    idle = trace.summary(tmp_path)["devices"]["gpu/0"]["idle"]
    assert (idle["cpu_operators_ms"], idle["syncing_ms"]) == pytest.approx((500, 0), abs=0.01)


def test_the_step_in_which_the_timeline_stops_is_not_measured(tmp_path):
    trace = steps()
    trace.stays[100]["args"]["truncated"] = True
    trace.operator("copy", 300.7, 1, queued=50, **GPU).step(6, 300.6, 2, thread=100)
    assert trace.summary(tmp_path)["steps"]["sustained_ms"] == pytest.approx(50.1)


@pytest.mark.parametrize(
    "trace",
    [
        steps(launch_only=True).totals("operator", "dot", 2, 9, launch_only=True),
        steps(launch_only=True, info={}).totals("operator", "dot", 2, 9),
        steps(info={"versions": {"mxnet": "2.0.0"}}, backward=True).totals("operator", "dot", 2, 9),
    ],
    ids=["marked", "of an earlier release", "of MXNet 2 under an earlier release"],
)
def test_launch_times_are_in_no_sum_of_execution(tmp_path, trace, capsys):
    summary = trace.summary(tmp_path)
    dot = row(summary["operators"], "dot")
    assert (dot["count"], dot["total_ms"], dot["median_ms"], dot["launch_only"]) == (
        8,
        0,
        None,
        True,
    )
    assert not any(layer["total_ms"] for layer in summary["layers"])
    assert not any(line["operator_ms"] for line in summary["lines"])
    assert row(summary["other_spans"], "operator launch", "category")["total_ms"] == 309
    assert (summary["verdict"], summary["findings"]) == ("mixed", [])
    assert main(["summary", str(tmp_path / "profile.json")]) == 0
    assert "dot (launch only)" in capsys.readouterr().out


def side(folder, name, **options):
    runs = (steps(origin=hash((name, number)) % 10**9, **options) for number in range(3))
    paths = [str(run.write(folder / f"{name}{number}.json")) for number, run in enumerate(runs)]
    return combine(load_all(paths))


def test_the_gate_does_not_compare_launches(tmp_path):
    timed, launches = side(tmp_path, "timed"), side(tmp_path, "launches", launch_only=True)
    assert judge(timed, side(tmp_path, "same"), Settings()).time.status == "pass"
    for sides in ((timed, launches), (launches, timed)):
        result = judge(*sides, Settings())
        assert (result.time.status, result.regressions) == ("inconclusive", [])
        assert "launches" in result.time.reason
    with pytest.raises(UserError, match="max_operator_ms cannot be checked"):
        judge(None, launches, Settings(max_operator_ms=1000))


def test_nor_a_baseline_from_before_gpu_times(tmp_path):
    old = side(tmp_path, "old")
    del old.environment["GPU times"]
    for run in old.main.times:
        run.operators = dict.fromkeys(run.operators, 0.5)
    result = judge(old, side(tmp_path, "new"), Settings())
    assert (result.time.status, result.regressions) == ("inconclusive", [])


def out_of_memory(text="train.py:5", **sizes):
    trace = steps().memory(0, 1)
    failure = {"at": 200_000, "device": "gpu/0", "src": text, "operator": text, "layer": text}
    failure["owners"] = [{"src": text, "bytes": 600}]
    sizes = {"requested": 300, "live": 600, "reserved": 700, "idle": 90, "free": 200, **sizes}
    failure.update({f"{name}_bytes": size for name, size in {"total": 1000, **sizes}.items()})
    trace.head.append(trace._metadata("mxprof_out_of_memory", **failure))
    return trace


@pytest.mark.parametrize(
    "sizes, remedy",
    [
        ({}, "Free what those lines keep"),
        ({"requested": 2000}, "larger than the GPU"),
        ({"requested": 150}, "in pieces"),
        ({"total": 5000}, "not this program's"),
        ({"reserved": 850}, "rounding"),
    ],
)
def test_the_remedy_follows_from_who_held_the_gpu(tmp_path, sizes, remedy):
    finding = out_of_memory(**sizes).summary(tmp_path)["findings"][0]
    assert finding["kind"] == "out-of-memory" and remedy in finding["remedy"]


def test_a_cut_keeps_the_failure_and_the_pool_of_its_window(tmp_path):
    trace = out_of_memory()
    for name, cat in (("Memory", "Device Storage"), ("Pool", "Device Pool")):
        counter = {"ph": "C", "cat": cat, "name": f"{name}: gpu/0", "pid": 100, "ts": 0}
        trace.body.append({**counter, "args": {"bytes": 700}})
    whole, cut = trace.write(tmp_path / "whole.json"), tmp_path / "cut.json"
    for window, failures in (("0.1:0.25", 1), ("0.01:0.1", 0)):
        assert main(["merge", str(whole), "--time", window, "-o", str(cut)]) == 0
        summary = summary_of(cut)
        assert len(summary["out_of_memory"]) == failures
        assert summary["memory"]["gpu/0"]["peak_reserved_bytes"] == 700


@pytest.mark.parametrize("layout", ["text", "markdown", "json"])
def test_users_text_stays_text(tmp_path, capsys, layout):
    trace = out_of_memory(AWKWARD_TEXT)
    copy = {"copy_to": AWKWARD_TEXT, "bytes": 10, "src": AWKWARD_TEXT}
    trace.operator("CopyCPU2GPU", 100, 1, device=f"gpu/{AWKWARD_TEXT}", **copy)
    path = str(trace.write(tmp_path / "profile.json"))
    assert main(["summary", path, "--format", layout]) == 0
    assert "\x1b" not in capsys.readouterr().out
    assert main(["report", path, "-o", str(tmp_path / "report.html")]) == 0
    assert "<img src=x" not in (tmp_path / "report.html").read_text()


def test_the_built_in_profilers_devices_are_known(tmp_path):
    events = [
        {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
        for pid, name in ((0, "cpu/0"), (32, "gpu/0"))
    ]
    for start in range(0, 100_000, 100):  # more than are paired at once
        for name, begin, end in (("CopyCPU2GPU", 0, 70), ("dot", 70, 100)):
            span = {"name": name, "cat": "operator", "pid": 32, "tid": 2**60}
            events += [
                {**span, "ph": "B", "ts": start + begin},
                {**span, "ph": "E", "ts": start + end},
            ]
    (tmp_path / "profile.json").write_text(json.dumps({"traceEvents": events}))
    summary = summary_of(tmp_path / "profile.json")
    assert (summary["verdict"], summary["devices"]["gpu/0"]["busy_share"]) == ("copy-bound", 0.3)
