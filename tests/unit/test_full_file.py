"""A file that reached its size limit: the timeline, then intervals and excerpts."""

import pytest
from full_traces import LOOP, MB, VALIDATION, iterations, long_run
from synthetic import Builder, loop_sums, row, summary_of

from mxprof.analysis.loops import find_loops
from mxprof.analysis.scan import scan
from mxprof.commands import main
from mxprof.trace import Trace, TraceError


def walls(summary):
    return {(p["kind"], p["src"]): pytest.approx(p["wall_ms"]) for p in summary["phases"]}


def test_excerpts_are_a_run_of_their_own(tmp_path):
    run = scan(Trace(long_run().write(tmp_path / "profile.json")))
    timeline, later = run.processes[100], run.excerpts.processes[100]
    assert list(timeline.recorded) == [(0, 100_000)]
    assert list(later.recorded) == [(3_000_000, 3_100_000)]
    (loop,), (late_loop,) = find_loops(timeline), find_loops(later)
    assert (list(loop.numbers), list(late_loop.numbers)) == ([*range(10)], [*range(205, 210)])


def test_tables_count_each_span_once(tmp_path):
    summary = long_run().summary(tmp_path)
    dot = row(summary["operators"], "dot")
    assert (dot["count"], dot["total_ms"]) == (210, 110 * 9 + 100 * 19)
    assert [(error["message"], error["count"]) for error in summary["errors"]] == [("no good", 1)]


def test_the_figures_cover_the_run_to_its_end(tmp_path):
    summary = long_run().summary(tmp_path)
    steps, time = summary["steps"], summary["breakdown"]
    assert (steps["count"], steps["measured"]) == (210, 209)
    assert (steps["median_ms"], steps["p95_ms"]) == (10, 20)
    assert steps["sustained_ms"] == pytest.approx(3090 / 209)
    assert [(g["first"], g["mean_ms"]) for g in steps["series"][-3:]] == [
        (9, 10),
        (10, 10),
        (110, 20),
    ]
    assert (time["wall_ms"], time["dispatch_ms"]) == pytest.approx((3090, 209))
    assert walls(summary) == {("train", "train.py:4"): 3090, ("startup", None): 10}
    (process,) = summary["processes"]
    assert (process["steps"], process["peak_rss_bytes"]) == (210, 151 * MB)
    memory = summary["memory"]["cpu/0"]
    assert (memory["peak_bytes"], memory["typical_bytes"]) == (
        51 * MB,
        pytest.approx(50.5 * MB, 0.02),
    )
    assert memory["curve"][-1][0] == pytest.approx(3100, abs=10)
    assert summary["process_memory"]["growth_bytes"] == 49 * MB
    assert summary["core_use"]["used"] == pytest.approx((1000 + 0.4 * 2000) / 3090, abs=0.01)
    assert any("after 100 ms. Phases" in note for note in summary["notes"])


def test_late_phases_appear_and_add_up(tmp_path):
    """A step that outlasts an interval, a validation with an excerpt, and a checkpoint."""
    trace = iterations(Builder().process(), 0, 10, 0).full(104)
    trace.interval(104, 996, loop_sums(10, 100, 10, compute=9, **LOOP)).interval(1100, 2000)
    trace.interval(3100, 1000, loop_sums(110, 1, 3000, python=3000, **LOOP))
    trace.interval(4100, 1000, loop_sums(0, 20, 50, data=40, compute=9, entries=1, **VALIDATION))
    save = {"cat": "blocking", "name": "save", "src": "train.py:30", "count": 1, "us": 4e5}
    trace.interval(5100, 500, costs=[save])
    iterations(trace.excerpt("last", 4500, 1100), 8, 12, 4500, 50, VALIDATION, data=40)
    summary = trace.summary(tmp_path)
    assert walls(summary) == {
        ("train", "train.py:4"): 4090,
        ("inference", "train.py:20"): 1000,
        ("other", "train.py:30"): 500,
        ("startup", None): 10,
    }
    assert (summary["verdict"], summary["steps"]["count"]) == ("python-bound", 111)
    validation = row(summary["phases"], "inference", "kind")
    assert (validation["iterations"], validation["verdict"]) == (20, "input-bound")
    finding = row(summary["findings"], "starved-loader", "kind")
    assert finding["phase"] == "inference"
    assert finding["at_stake_ms"] == pytest.approx(19 * 40, rel=0.2)


def test_a_timeline_may_be_all_start_up(tmp_path):
    trace = Builder().process().span("dispatch", "zeros", 0, 50, src="train.py:1").full(100)
    trace.interval(100, 2000).interval(2100, 1200, loop_sums(0, 101, 10, compute=9, us=1e6, **LOOP))
    summary = trace.summary(tmp_path)
    assert walls(summary) == {("startup", None): 2300, ("train", "train.py:4"): 1000}
    assert (summary["steps"]["count"], summary["steps"]["sustained_ms"]) == (101, 10)
    startup = row(summary["phases"], "startup", "kind")
    assert sum(part["total_ms"] for part in startup["parts"]) == pytest.approx(2300)


def test_a_teacher_stays_part_of_the_iteration(tmp_path):
    trace, teacher = Builder().process().full(100), {**LOOP, "kind": "inference"}
    for index in range(10):
        iterations(trace, index, 1, 10 * index, 4, {**teacher, "model": "teacher"})
        iterations(trace, index, 1, 10 * index + 4, 6, {**LOOP, "model": "student"})
    parts = (loop_sums(10, 100, 4, compute=3, **teacher), loop_sums(10, 100, 6, compute=5, **LOOP))
    summary = trace.interval(100, 1000, *parts).summary(tmp_path)
    steps = summary["steps"]
    assert [phase["kind"] for phase in summary["phases"]] == ["train", "startup"]
    assert (steps["count"], steps["median_ms"], steps["estimated"]) == (110, 10, True)
    assert steps["series"][-1]["mean_ms"] == 10


def test_a_threaded_server_has_latencies_and_idle_time(tmp_path):
    trace = Builder().process().full(100)
    sums = loop_sums(
        0, 100, 40, latency=5, compute=4, dispatch=1, python=35, asleep=35, **VALIDATION
    )
    summary = trace.interval(100, 1000, {**sums, "threads": True}).summary(tmp_path)
    assert (summary["steps"]["serving"], summary["steps"]["median_ms"]) == (True, 5)
    assert summary["breakdown"]["idle_ms"] == pytest.approx(500)


@pytest.mark.parametrize(
    ("window", "count", "median", "operators"),
    [
        ({"time": (1.1, 9)}, 100, 20, 5),
        ({"time": (0.05, 3.05)}, 107, 10, 8),
        ({"steps": range(10, 110)}, 100, 10, 0),
        ({"steps": range(5, 208)}, 108, 10, 8),
        ({"steps": range(207, 208)}, 1, 20, 1),
        ({"phase": "train"}, 210, 10, 15),
    ],
)
def test_a_window_has_whole_intervals_and_excerpts(tmp_path, window, count, median, operators):
    summary = summary_of(long_run().write(tmp_path / "profile.json"), **window)
    assert (summary["steps"]["count"], summary["steps"]["median_ms"]) == (count, median)
    assert sum(own["count"] for own in summary["operators"]) == operators


@pytest.mark.parametrize(
    ("window", "way_out"),
    [
        ({"time": (1.5, 1.6)}, "only as part of --time 1.1:3.1"),
        ({"steps": range(50, 51)}, "only as part of --phase train --steps 10:110"),
        ({"steps": range(500, 501)}, "numbered from 0 to 209"),
        ({"time": (50, 60)}, "the run took 3,100 ms"),
    ],
)
def test_a_window_within_an_interval_names_one_that_works(tmp_path, window, way_out):
    with pytest.raises(TraceError, match=way_out):
        summary_of(long_run().write(tmp_path / "profile.json"), **window)


def test_the_flags_of_a_slow_step_show_it(tmp_path, capsys):
    trace = long_run().excerpt("slow", 1495, 330, kind="train", index=130, at=15e5, us=3e5)
    iterations(iterations(trace, 129, 1, 1480, 20), 130, 1, 1500, 300)
    path = str(iterations(trace, 131, 1, 1800, 20).write(tmp_path / "profile.json"))
    assert row(summary_of(path)["excerpts"], "slow", "why")["flags"] == "--steps 130:131"
    one = summary_of(path, steps=range(130, 131))
    assert (one["steps"]["median_ms"], one["operators"][0]["total_ms"]) == (300, 299)
    with pytest.raises(TraceError):  # the excerpt has only its end
        summary_of(path, steps=range(129, 130))
    for form in ("text", "markdown"):
        assert main(["summary", path, "--format", form]) == 0
        assert "Slow step 130, 300 ms" in capsys.readouterr().out
    assert main(["report", path, "-o", str(tmp_path / "report.html")]) == 0
    assert "Slow step 130" in (tmp_path / "report.html").read_text()


def test_the_last_call_of_a_killed_process_shows(tmp_path):
    trace = long_run(ended=None).excerpt("stall", 3100, 1500).interval(3100, 60_000)
    (call,) = trace.summary(tmp_path)["last_calls"]
    assert (call["src"], call["before_end_ms"]) == ("train.py:8", 60_000)
    more = {"cat": "dispatch", "name": "dot", "count": 1, "us": 5}
    assert trace.interval(63_100, 2000, costs=[more]).summary(tmp_path)["last_calls"] == []


def test_processes_that_share_a_row_are_not_killed(tmp_path):
    trace = long_run(shared_rows=True).process(200, role="subprocess").operator("exp", 1, 1)
    del trace.stays[200]
    trace.process(0, role="others", ended=None, truncated=True, processes=40)
    summary = trace.totals("operator", "dot", 9999, 1e6).summary(tmp_path)
    notes = " ".join(summary["notes"])
    assert summary["main_pid"] == 100
    assert "40 processes" in notes and "(others)" in notes
    assert "killed" not in notes and "timeline only" not in notes


@pytest.mark.parametrize("wrong", [{"us": 1e30}, {"count": -1}, {"times": {"bins": [[5, -2]]}}])
def test_an_interval_out_of_range_is_refused(tmp_path, wrong):
    trace = long_run().interval(3100, 10, {**loop_sums(210, 1, 10), **wrong})
    with pytest.raises(TraceError, match=r"mxprof_interval.*out of range"):
        trace.summary(tmp_path)
