"""`mxprof merge` with a window. tests/integration/test_merge.py has a real program."""

import json

import pytest
from folded import exported
from synthetic import Builder, training

import harness
from mxprof.commands import main

TABLES = ("operators", "layers", "lines", "waits", "other_spans", "operator_ms")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(line):
        status, printed = main([*line.split(), "--format", "json"]), capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run_command


@pytest.mark.parametrize(
    "window", ["--steps 2:5", "--steps 0:3", "--steps 1::2", "--phase train", "--time 0.1:0.3"]
)
def test_the_cut_file_reads_as_the_window_does(run, tmp_path, window):
    training(steps=8, data=10).write(tmp_path / "whole.json")
    assert run(f"merge whole.json {window} -o cut.json")["window"] == window
    wanted, cut = run(f"summary whole.json {window}"), run("summary cut.json")
    assert wanted["operators"]
    for key in (*TABLES, "verdict", "breakdown"):
        assert cut[key] == wanted[key], key
    for key in ("count", "measured", "median_ms", "p95_ms"):
        assert cut["steps"][key] == wanted["steps"][key], key


def test_pauses_say_what_was_cut_and_arrows_stay_whole(run, tmp_path):
    training().write(tmp_path / "whole.json")  # a step of 60.5 ms, and then steps of 20.5 ms
    run("merge whole.json --steps 2:4 -o cut.json")
    events = harness.Trace(tmp_path / "cut.json").events
    assert [event["args"] for event in events if event["name"] == "mxprof_paused"] == [
        {"from": 0, "until": 81_000},
        {"from": 122_000, "until": None},
    ]
    arrows = [(event["id"], event["ph"]) for event in events if event.get("cat") == "flow"]
    assert sorted(arrows) == [(3, "f"), (3, "s"), (4, "f"), (4, "s")]


def test_figures_from_outside_the_window_are_not_kept(run, tmp_path):
    peak = {"cpu/0": {"peak_bytes": 9_000_000, "peak_ts": 10.0}}
    trace = Builder().process(memory=peak, truncated=True).memory(1, 7_000).memory(50, 1_000)
    trace.operator("dot", 0, 5).operator("dot", 20, 5).operator("dot", 60, 5)
    trace.totals("operator", "dot", 100, 500).write(tmp_path / "whole.json")
    run("merge whole.json --time 0.01:0.04 -o cut.json")
    cut = run("summary cut.json")
    assert (cut["operator_ms"], cut["run"]["truncated"]) == (5, False)
    assert cut["memory"]["cpu/0"]["peak_bytes"] == 7_000


def test_a_window_over_several_files_is_on_their_common_clock(run, tmp_path):
    origin = Builder().other_data["origin_unix_ns"]
    for name, later_ms in (("a", 0), ("b", 1000)):
        trace = Builder(run=name, origin_unix_ns=origin + later_ms * 10**6).process()
        trace.head.append(trace._metadata("mxprof_paused", **{"from": 20_000, "until": 30_000}))
        trace.operator(name, 10, 5).operator(name, 40, 5).write(tmp_path / f"{name}.json")
    run("merge a.json b.json --time 0.035:1.02 -o cut.json")
    counts = {row["name"]: row["count"] for row in run("summary cut.json")["operators"]}
    assert counts == {"a": 1, "b": 1}
    events = harness.Trace(tmp_path / "cut.json").events
    assert {"from": 1_020_000, "until": 1_030_000} in [event.get("args") for event in events]


def test_a_trace_of_the_built_in_profiler_can_be_cut(run, tmp_path):
    span = {"name": "dot", "cat": "operator", "pid": 0, "tid": 1}
    events = [
        {**span, "ph": phase, "ts": 1_700_000_000_000_000 + start + offset}
        for start in (0, 100_000, 200_000)
        for phase, offset in (("B", 0), ("E", 5000))
    ]
    (tmp_path / "whole.json").write_text(json.dumps({"traceEvents": events}))
    run("merge whole.json --time 0.05: -o cut.json")
    wanted, cut = run("summary whole.json --time 0.05:"), run("summary cut.json")
    assert cut["operator_ms"] == wanted["operator_ms"] == 10
    assert cut["notes"] == wanted["notes"]


def test_a_cut_never_replaces_its_input_and_an_empty_one_writes_nothing(run, tmp_path):
    text = training().write(tmp_path / "whole.json").read_text()
    assert "name another output" in run("merge whole.json --steps 1:2 -o whole.json")
    assert "whole.json: --steps 9: chooses nothing" in run("merge whole.json --steps 9:")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("whole.json", text)]


@pytest.mark.parametrize("window", ["--steps 1::2", "--time 0.0833:0.1111"])
def test_a_cut_has_the_windows_samples_and_only_the_stacks_that_it_needs(run, tmp_path, window):
    trace = training()
    early, always, asleep = (
        trace.stack("<module> a.py:1", f"{name} a.py:2") for name in ("early", "always", "asleep")
    )
    trace.operator("zeros", 1, 1, stack=early).sample(None, 50, early)
    for start in range(0, 160, 5):
        trace.operator("dot", start, 1, stack=always, queued=0).sample(start, 5, always)
    trace.sample(0, 101, asleep, "asleep", tid=7).sample(101, 60, asleep, "gil", tid=7)
    whole, cut = trace.show_stacks().write(tmp_path / "whole.json"), tmp_path / "cut.json"
    run(f"merge whole.json {window} -o cut.json")
    assert run("summary cut.json")["functions"] == run(f"summary whole.json {window}")["functions"]
    for weight in ("operators", "python", "wall"):
        wanted = exported(whole, "--weight", weight, *window.split())
        assert exported(cut, "--weight", weight) == wanted
    assert "early" not in cut.read_text()
    events = harness.Trace(cut).events
    (text,) = [event for event in events if event["ph"] == "i"]
    span = events[events.index(text) + 1]
    assert (text["name"], text["ts"]) == (f"stack {span['args']['stack']}:", span["ts"])
