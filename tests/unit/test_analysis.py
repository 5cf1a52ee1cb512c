import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from synthetic import CUSTOM_THREAD, PARTS, Builder, row, summary_of, training

from mxprof.analysis import operators, timing
from mxprof.analysis.distribution import RELATIVE_ERROR, Distribution
from mxprof.analysis.periods import union
from mxprof.analysis.tally import OTHERS, Table, Tally

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)


def parts(breakdown):
    values = {part: breakdown[f"{part}_ms"] for part in PARTS}
    assert sum(values.values()) == approx(breakdown["wall_ms"], abs=0.001)
    assert min(values.values()) >= 0
    return {part: approx(value, abs=0.05) for part, value in values.items() if value > 0.05}


def kinds(summary):
    return [f["kind"] for f in summary["findings"] if f["severity"] == "warning"]


@seeded
@given(st.lists(st.floats(0.001, 1e9), min_size=1), st.integers(1, 300), st.floats(0, 1))
def test_a_quantile_is_within_its_stated_error(values, repeats, fraction):
    distribution = Distribution()
    for _ in range(repeats):
        distribution.extend(values)
    ordered = sorted(values * repeats)
    position = fraction * (len(ordered) - 1)
    low, high = ordered[math.floor(position)], ordered[math.ceil(position)]
    exact = low + (high - low) * (position % 1)
    assert distribution.quantile(fraction) == approx(exact, rel=RELATIVE_ERROR * 1.0001)


@seeded
@given(*[st.lists(st.tuples(st.integers(0, 500), st.integers(0, 60)))] * 2)
def test_periods_act_as_sets_of_moments(first, second):
    def moments(periods):
        return {moment for start, end in periods for moment in range(int(start), int(end))}

    spans = [[(start, start + length) for start, length in own] for own in (first, second)]
    (a, b), (in_a, in_b) = map(union, spans), map(moments, spans)
    assert (moments(a), moments(a & b), moments(a - b)) == (in_a, in_a & in_b, in_a - in_b)
    assert (a.total(), a.time_within(b)) == (len(in_a), len(in_a & in_b))


def test_a_full_table_keeps_its_sum():
    table = Table(Tally, OTHERS, limit=3)
    for key in "abcdefa":
        table[key].add(1, 2.0)
    assert {key: tally.count for key, tally in table.items()} == {"a": 2, "b": 1, "c": 1, OTHERS: 3}


def test_operators_by_name_shape_layer_and_line(tmp_path):
    summary = training(steps=5).summary(tmp_path)
    convolution = row(summary["operators"], "Convolution")
    assert (convolution["count"], convolution["total_ms"], convolution["share"]) == (5, 35, 0.25)
    assert (convolution["median_ms"], convolution["p95_ms"]) == (5, 13)
    assert row(convolution["by_shape"], "8x3x32x32, 16x3x3x3", "shapes")["count"] == 5
    layers = [(r["name"], r["forward_ms"], r["backward_ms"]) for r in summary["layers"]]
    assert layers == [("net/conv0", 35, 70), ("net/dense0", 35, 0)]
    assert row(summary["lines"], "train.py:5", "src")["operator_ms"] == 70
    assert row(summary["lines"], "train.py:8", "src")["blocked_ms"] == 140


def test_ever_new_shapes_share_one_row(tmp_path):
    trace = Builder().process()
    for length in range(500):
        trace.operator("sum", length, 1, shapes=[[length]])
    (total,) = trace.summary(tmp_path)["operators"]
    assert len(total["by_shape"]) == operators.MAX_SHAPES_OF_OPERATOR + 1
    assert sum(shape["count"] for shape in total["by_shape"]) == 500


def test_totals_past_the_size_limit_are_added(tmp_path):
    trace = training(Builder().process(truncated=True, dropped_events=3), steps=5)
    trace.totals("operator", "Convolution", 10, 50, src="train.py:5", layer="net/conv0")
    trace.totals("blocking", "asnumpy", 10, 200, src="train.py:8").totals("step", "step", 10, 205)
    summary = trace.summary(tmp_path)
    convolution = row(summary["operators"], "Convolution")
    assert (convolution["count"], convolution["total_ms"]) == (15, 85)
    assert row(summary["layers"], "net/conv0")["forward_ms"] == 85
    assert (summary["waits"][0]["count"], summary["waits"][0]["total_ms"]) == (15, 340)
    assert (summary["steps"]["count"], summary["dropped_events"]) == (15, 3)
    assert summary["waits"][0]["off_timeline_ms"] == 200
    assert "MXPROF_MAX_SIZE" in " ".join(summary["notes"])


def test_an_open_span_shows_where_the_job_stood_and_counts_nowhere(tmp_path):
    trace = Builder().process(ended=None).operator("dot", 0, 1)
    trace.operator("dot", 2, 900, src="a.py:2", unfinished=True)
    trace.wait(3, 899, "a.py:3", unfinished=True)
    summary = trace.summary(tmp_path)
    assert [(op["count"], op["total_ms"]) for op in summary["operators"]] == [(1, 1)]
    assert summary["waits"] == []
    assert [span["src"] for span in summary["unfinished"]] == ["a.py:2", "a.py:3"]
    assert "killed without warning" in summary["notes"][0]


def test_waits_are_summed_by_line_with_both_kinds_of_cause(tmp_path):
    trace = Builder().process()
    for start in (0, 100):
        causes = ("dot", "a.py:1", 30, "queued-behind"), ("sum", "a.py:2", 5)
        trace.wait(start, 36, "a.py:3", *causes, via="NDArray.__bool__")
    (wait,) = trace.summary(tmp_path)["waits"]
    assert (wait["count"], wait["total_ms"], wait["via"]) == (2, 72, ["NDArray.__bool__"])
    assert wait["waited_for"] == [
        {"name": "dot", "src": "a.py:1", "total_ms": 60, "why": "queued-behind"},
        {"name": "sum", "src": "a.py:2", "total_ms": 10, "why": "depends-on"},
        {"name": "(copying, wake-up and the rest)", "src": None, "total_ms": 2, "why": "rest"},
    ]


def test_a_custom_op_is_split_and_counted_once(tmp_path):
    trace = Builder().process().span("dispatch", "Custom", 0, 1, src="a.py:9")
    trace.async_operator("Custom", 1, 50, src="a.py:9", layer="net")
    trace.span("Custom Operator", "Lag::pure_python", 1, 50, CUSTOM_THREAD, layer="net")
    trace.span("Custom Operator", "Lag::dot", 31, 19, 900, src="a.py:3", layer="net")
    trace.wait(31, 20, "a.py:4", ("Lag::dot", "a.py:3", 19), tid=CUSTOM_THREAD, custom="Lag")
    trace.wait(1, 50, "a.py:10", ("Custom", "a.py:9", 50))
    summary = trace.summary(tmp_path)
    (lag,) = summary["custom_ops"]
    assert (lag["count"], lag["python_ms"], lag["blocked_ms"], lag["operator_ms"]) == (
        1,
        30,
        20,
        19,
    )
    assert sum(op["total_ms"] for op in summary["operators"]) == summary["operator_ms"] == 50
    assert [(line["src"], line["operator_ms"]) for line in summary["lines"][:2]] == [
        ("a.py:9", 50),
        ("a.py:3", 19),
    ]
    assert summary["layers"][0]["total_ms"] == 50
    assert summary["breakdown"]["engine_busy_ms"] == approx(50, abs=0.1)


def test_communication_is_listed_but_is_no_operator_time(tmp_path):
    summary = training(steps=3, communication=100).summary(tmp_path)
    assert summary["operators"][0]["share"] is None
    assert summary["operator_ms"] == summary["processes"][0]["operator_ms"] == 100


def test_a_users_domain_may_be_called_operator(tmp_path):
    summary = Builder().process().span("operator", "mine", 0, 5, user="Task").summary(tmp_path)
    assert (summary["operators"], summary["other_spans"][0]["name"]) == ([], "mine")


@pytest.mark.parametrize(
    ("loop", "verdict", "expected"),
    [
        ({}, "compute-bound", {}),
        ({"data": 60}, "input-bound", {"data": 300}),
        ({"python": 60}, "python-bound", {"python": 300}),
        ({"communication": 60}, "communication-bound", {"communication": 300}),
        ({"data": 20, "python": 20}, "mixed", {"data": 100, "python": 100}),
    ],
)
def test_the_parts_of_a_step_and_the_verdict(tmp_path, loop, verdict, expected):
    summary = training(steps=6, **loop).summary(tmp_path)
    assert parts(summary["breakdown"]) == {"compute": 100, "dispatch": 2.5, **expected}
    assert summary["verdict"] == verdict
    assert summary["steps"]["count"] == 6
    assert summary["steps"]["median_ms"] == 20.5 + sum(loop.values())
    assert parts(summary["steps"]["warmup"])["compute"] == 60


def test_a_loop_that_never_waits_on_a_saturated_engine_is_compute_bound(tmp_path):
    trace = Builder().process()
    for index in range(10):
        trace.span("dispatch", "CachedOp", 2 * index, 2, step=index).step(index, 2 * index, 2)
        trace.operator("dot", 1 + 30 * index, 30, layer="net", step=index)
    summary = trace.wait(20, 281, "a.py:9", name="waitall").summary(tmp_path)
    assert (summary["verdict"], kinds(summary)) == ("compute-bound", [])
    assert parts(summary["breakdown"]) == {"compute": 270.9}
    steps = summary["steps"]
    assert (steps["queueing_ms"], steps["median_ms"], steps["sustained_ms"]) == (2, 30.1, 30.1)
    assert "Python ran ahead" in summary["notes"][0]


@pytest.mark.parametrize("after_the_loop", [0, 20])
def test_a_last_step_that_never_ran_changes_no_other(tmp_path, after_the_loop):
    trace = Builder().process(skipped_operators=3 + after_the_loop)
    for index in range(8):
        now = 50 * index
        trace.span("dispatch", "CachedOp", now + 49, 1).step(index, now, 50, thread=100)
        for number in range(1 if index == 7 else 4):
            trace.operator("dot", now + 50 + number, 1, queued=1000 * number + 500)
    steps = trace.summary(tmp_path)["steps"]
    assert (steps["count"], steps["measured"]) == (8, 6)
    assert [group["max_ms"] for group in steps["series"]] == [50] * 6


def test_a_loop_that_never_waits_on_saturated_communication_is_bound_by_it(tmp_path):
    trace = Builder().process()
    for index in range(10):
        trace.span("dispatch", "CachedOp", 2 * index, 2, step=index).step(index, 2 * index, 2)
        trace.async_operator("KVStoreDistDefaultPush", 1 + 30 * index, 30, step=index)
    assert trace.summary(tmp_path)["verdict"] == "communication-bound"


def test_a_loader_that_runs_operators_is_still_the_loader(tmp_path):
    trace = Builder().process()
    for index in range(5):
        now = 50 * index
        trace.span("dispatch", "resize", now + 1, 1).operator("resize", now + 2, 46, step=index)
        trace.wait(now + 2, 46, "a.py:1").span("data", "DataLoader", now, 49, src="a.py:3")
        trace.span("dispatch", "CachedOp", now + 49, 1).step(index, now, 50)
    assert parts(trace.summary(tmp_path)["breakdown"]) == {"data": 196, "dispatch": 4}


def test_nested_calls_go_to_the_innermost(tmp_path):
    trace = Builder().process().span("dispatch", "boolean_mask", 0, 10)
    trace.wait(1, 8, "a.py:1", ("dot", "a.py:0", 8), name="implicit_wait")
    trace.span("kvstore", "init", 10, 20).span("dispatch", "sgd_update", 12, 3)
    trace.wait(20, 5, "a.py:2", name="implicit_wait").operator("dot", 29, 1)
    expected = {"compute": 8, "dispatch": 5, "communication": 17}
    assert parts(trace.summary(tmp_path)["breakdown"]) == expected


def test_a_push_only_queues_its_traffic(tmp_path):
    trace = Builder().process().span("dispatch", "backward", 0, 1).span("kvstore", "pushpull", 1, 9)
    assert parts(trace.operator("dot", 9, 1).summary(tmp_path)["breakdown"]) == {"dispatch": 10}


def test_a_slow_loader_does_not_matter_while_the_optimizer_keeps_the_engine_busy(tmp_path):
    trace = Builder().process()
    for index in range(5):
        now = 50 * index
        trace.span("data", "DataLoader", now, 45, src="a.py:3")
        trace.span("dispatch", "CachedOp", now + 45, 5).step(index, now, 50)
        trace.operator("dot", now, 25, layer="net").operator("adam_update", now + 25, 24)
    summary = trace.summary(tmp_path)
    assert (summary["verdict"], kinds(summary)) == ("compute-bound", [])
    assert summary["largest_outside_layers"] == "adam_update"


def test_a_fetch_that_is_queued_behind_the_model_waits_for_compute(tmp_path):
    trace = Builder().process()
    for index in range(5):
        now = 50 * index
        behind = ("_backward_dot", "a.py:7", 30, "queued-behind")
        trace.wait(now + 1, 30, "a.py:3", behind, name="_sync_copyfrom")
        trace.span("data", "DataLoader", now, 40, src="a.py:3").operator("_backward_dot", now, 31)
        trace.span("dispatch", "CachedOp", now + 40, 10).step(index, now, 50)
    expected = {"compute": 120, "data": 40, "dispatch": 40}
    assert parts(trace.summary(tmp_path)["breakdown"]) == expected


def test_a_fetch_with_hundreds_of_calls_is_still_a_fetch(tmp_path, monkeypatch):
    monkeypatch.setattr("mxprof.trace.source.CHUNK_BYTES", 4096)
    trace = Builder().process()
    for index in range(4):
        now = 100 * index
        for sample in range(800):
            trace.span("dispatch", "resize", now + 1 + sample / 10, 0.09)
        trace.span("data", "DataLoader", now, 90, src="a.py:3")
        trace.span("dispatch", "CachedOp", now + 90, 10).step(index, now, 100)
    assert parts(trace.summary(tmp_path)["breakdown"]) == {"data": 270, "dispatch": 30}


def test_a_busier_loader_thread_is_not_taken_for_the_training_thread(tmp_path):
    trace = training(data=60)
    for number in range(300):
        trace.span("dispatch", "resize", number * 1.5, 1.4, tid=555)
    assert trace.summary(tmp_path)["verdict"] == "input-bound"


def test_training_steps_outrank_inference_steps(tmp_path):
    trace = training(steps=3).step(0, 200, 5, "inference", 3).step(1, 205, 5, "inference", 4)
    steps = trace.summary(tmp_path)["steps"]
    assert (steps["count"], steps["kind"], steps["median_ms"]) == (3, "train", 20.5)


def test_a_long_run_is_grouped_without_losing_time(tmp_path):
    summary = training(steps=1001, data=1).summary(tmp_path)
    series = summary["steps"]["series"]
    assert len(series) <= timing.MAX_STEP_GROUPS
    assert sum(group["count"] for group in series) == 1000
    assert summary["breakdown"]["wall_ms"] == approx(21_500)


def tiny_operators(steps, calls, **args):
    trace = Builder().process()
    for number in range(max(steps, 1) * calls):
        now = number * 0.1
        trace.span("dispatch", "add", now, 0.04, src="a.py:4", **args)
        trace.operator("add", now + 0.04, 0.005, src="a.py:4", step=number // calls, **args)
    for index in range(steps):
        trace.step(index, index * calls * 0.1, calls * 0.1)
    return trace


@seeded
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["dispatch", "blocking", "data", "kvstore", "operator", "step"]),
            st.floats(0, 50),
            st.floats(0, 20),
        )
    )
)
def test_the_parts_add_up_whatever_the_spans(tmp_path_factory, spans):
    trace = Builder().process()
    for index, (category, start, duration) in enumerate(spans):
        trace.span(category, category, start, duration, index=index)
    breakdown = trace.summary(tmp_path_factory.getbasetemp())["breakdown"]
    assert len(parts(breakdown)) <= len(PARTS)


def test_the_memory_peak_and_its_owners(tmp_path):
    owners = [
        {"src": "a.py:1", "layer": "net/a", "bytes": 30},
        {"src": "a.py:2", "bytes": 50},
        {"src": "a.py:1", "layer": "net/b", "bytes": 40},
    ]
    trace = Builder().process(memory={"cpu/0": {"peak_bytes": 120, "at_peak": owners}})
    use = trace.memory(1, 70).memory(2, 120).memory(3, 70).summary(tmp_path)["memory"]["cpu/0"]
    assert (use["peak_bytes"], use["typical_bytes"]) == (120, 70)
    assert [(o["src"], o["bytes"]) for o in use["at_peak"]] == [("a.py:1", 70), ("a.py:2", 50)]


def test_the_counter_gives_the_peak_where_the_tail_is_lost(tmp_path):
    trace = training()
    trace.stays.clear()
    assert trace.summary(tmp_path)["memory"]["cpu/0"]["peak_bytes"] == 5_000_000


def test_the_slow_rank_is_named_though_all_steps_take_as_long(tmp_path):
    trace = Builder()
    for rank, data in enumerate([0, 30, 0]):
        training(trace.process(10 + rank, "worker", rank), data=data, communication=35 - data)
    summary = trace.process(20, "server", 0).operator("sgd_update", 0, 900).summary(tmp_path)
    assert [p["rank"] for p in summary["processes"] if p["straggler"]] == [1]
    assert "Rank 1 on alpha (pid 11) is a straggler" in summary["notes"][0]
    assert (summary["main_pid"], summary["steps"]["count"]) == (10, 6)
    assert summary["findings"][0]["message"].startswith("On rank 1: The loop at train.py:3 waits")


def test_a_healthy_run_has_no_findings(tmp_path):
    summary = training(steps=20, data=1).summary(tmp_path)
    assert (summary["findings"], summary["notes"]) == ([], [])


def test_a_slow_wake_up_is_no_reason_to_remove_a_sync(tmp_path):
    trace = Builder().process()
    for index in range(9):
        now = 30 * index
        trace.span("dispatch", "CachedOp", now, 1).operator("dot", now + 1, 20, step=index)
        trace.wait(now + 1, 29, "a.py:2", ("dot", "a.py:1", 20)).step(index, now, 30)
    assert kinds(trace.summary(tmp_path)) == []


def test_findings_are_ranked_by_the_time_at_stake(tmp_path):
    found = training(data=70, python=50).summary(tmp_path)["findings"]
    assert [(f["kind"], f["src"], f["at_stake_ms"]) for f in found] == [
        ("starved-loader", "train.py:3", 350),
        ("slow-python", "train.py:5", 250),
        ("sync-every-step", "train.py:8", 100),
    ]
    assert all(finding["evidence"] and finding["remedy"] for finding in found)


def test_dispatch_bound_code_gets_the_remedy_that_fits(tmp_path):
    network = tiny_operators(5, 100, layer="net/dense0").summary(tmp_path)
    loop = tiny_operators(0, 1000).summary(tmp_path)
    assert network["verdict"] == loop["verdict"] == "dispatch-bound"
    assert (kinds(network), kinds(loop)) == (["not-hybridized"], ["tiny-operators"])


@pytest.mark.parametrize(
    ("level", "expected"),
    [(lambda step: step * 10**6, ["memory-growth"]), (lambda step: (step > 5) * 10**8, [])],
    ids=["steady rise", "one jump"],
)
def test_memory_growth(tmp_path, level, expected):
    trace = training(steps=14)
    for counter in (event for event in trace.body if event["ph"] == "C"):
        counter["args"]["bytes"] += level(int(counter["ts"] // 20_500))
    assert kinds(trace.summary(tmp_path)) == expected


@pytest.mark.parametrize(("python_ms", "expected"), [(15, ["slow-custom-op"]), (2, [])])
def test_python_in_a_custom_op(tmp_path, python_ms, expected):
    trace = training()
    for step in range(6):
        trace.span("Custom Operator", "Lag::pure_python", 20 * step, python_ms, CUSTOM_THREAD)
    assert kinds(trace.summary(tmp_path)) == expected


def test_a_custom_op_without_samples_has_the_stack_of_its_longest_call(tmp_path):
    trace = training()
    short, long = (trace.stack(f"forward lag.py:3:{line}") for line in (4, 5))
    for step in range(6):
        at = 20 * step
        trace.span("Custom Operator", "Lag::pure_python", at, 15, CUSTOM_THREAD, src="lag.py:3")
        trace.span("dispatch", "sin", at + 1, 0.1, CUSTOM_THREAD, custom="Lag", stack=short)
        trace.span("dispatch", "dot", at + 2, 0.2, CUSTOM_THREAD, custom="Lag", stack=long)
    (finding,) = trace.summary(tmp_path)["findings"]
    assert (finding["src"], finding["stack"]) == ("lag.py:3", ["forward (lag.py:5)"])


@pytest.mark.parametrize(("reorder_ms", "expected"), [(60, ["onednn-reorders"]), (12, [])])
def test_time_lost_to_reorders(tmp_path, reorder_ms, expected):
    trace = training().span("mkldnn", "reorder", 1, reorder_ms, 900, phase="exec")
    assert kinds(trace.summary(tmp_path)) == expected


def test_a_bulk_is_explained_by_its_operators_wherever_the_header_stands(tmp_path):
    trace = Builder().process().operator("dot", 1, 8).span("bulk", "ImperativeBulk", 0, 10)
    expected = trace.summary(tmp_path)
    path = tmp_path / "header-last.json"
    path.write_text(json.dumps(dict(reversed(trace.document().items()))))
    found = summary_of(path)
    assert found["other_spans"] == [] and found["breakdown"]["wall_ms"] == 8
    assert {**found, "run": None} == {**expected, "run": None}


def test_a_queue_from_before_a_window_is_no_part_of_its_steps(tmp_path):
    trace = Builder().process(ended="window", status=None)
    trace.head.append(trace._metadata("mxprof_paused", **{"from": 0, "until": 1}))
    trace.operator("dot", 0.002, 1000, queued=0)
    for turn in range(10):
        start, run = 1 + 2 * turn, 1001 + 10 * turn
        trace.span("dispatch", "dot", start, 1, src="train.py:2", step=40 + turn)
        trace.step(40 + turn, start, 2, thread=trace.pid, src="train.py:1")
        trace.operator("dot", run, 10, queued=1000 * (run - start - 0.5), step=40 + turn)
    steps = trace.summary(tmp_path)["steps"]
    assert (steps["median_ms"], steps["p99_ms"]) == pytest.approx((10, 10))
