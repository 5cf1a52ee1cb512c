"""The table of functions, and the functions that findings name, on traces with known samples."""

import pytest
from phased_traces import killed_in_python, sampled_loop
from synthetic import Builder, row, summary_of, training

from mxprof.commands import main


def times(summary):
    return {f["name"]: (f["self_ms"], f["total_ms"]) for f in summary["functions"]}


def test_functions_add_up_all_processes_and_count_a_recursion_once(tmp_path):
    trace = training()
    trace.sample(0, 10, trace.stack("main a.py:2", "walk a.py:5:6", "walk a.py:5:6", "f a.py:9:9"))
    trace.sample(10, 20, trace.stack("main a.py:2", "walk a.py:5:7"))
    trace.process(200).sample(0, 40, trace.stack("work b.py:1", "f a.py:9:10"))
    summary = trace.summary(tmp_path)
    assert list(times(summary).items()) == [
        ("f", (50, 50)),
        ("work", (0, 40)),
        ("walk", (20, 30)),
        ("main", (0, 30)),
    ]
    f = row(summary["functions"], "f")
    assert (f["src"], f["busiest_line"], f["owner"]) == ("a.py:9", "a.py:10", "user")


def test_waiting_is_beside_the_running_time(tmp_path):
    trace = training()
    stack = trace.stack("main a.py:2", "f a.py:5")
    trace.sample(0, 10, stack).sample(10, 20, stack, "asleep").sample(30, 40, stack, "gil")
    for function in trace.summary(tmp_path)["functions"]:
        assert (function["total_ms"], function["asleep_ms"], function["gil_ms"]) == (10, 20, 40)


def test_a_window_chooses_the_samples(tmp_path):
    trace = sampled_loop("decode train.py:40")
    trace.sample(1000, 30, trace.stack("report train.py:50")).operator("sum", 1030, 1)
    path = trace.write(tmp_path / "profile.json")
    assert times(summary_of(path))["report"] == (30, 30)
    assert times(summary_of(path, steps=range(2, 5))) == {"decode": (60, 60), "main": (0, 60)}
    assert times(summary_of(path, time=(0.9, 2))) == {"report": (30, 30)}
    assert "report" not in times(summary_of(path, phase="train"))


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_the_table_leaves_out_functions_that_only_pass_time_on(tmp_path, capsys, form):
    wrappers = (f"wrapper{n} train.py:{n}:{n}" for n in range(20, 40))
    path = sampled_loop(*wrappers, "decode train.py:50", "sort lib/b.py:3").write(tmp_path / "p")
    command = ["summary", str(path), "--format", form, "--only", "functions"]
    assert main(command) == 0
    table = capsys.readouterr().out.partition("Python functions")[2]
    assert "decode" in table and "sort" in table and "wrapper" not in table
    assert main([*command, "--filter", "wrapper25"]) == 0
    assert "wrapper25" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("steps", "every", "function", "is_hedged"),
    [(10, 5, "decode", False), (7, 20, "decode", True), (4, 20, None, True)],
)
def test_few_samples_name_a_function_with_care(tmp_path, steps, every, function, is_hedged):
    trace = sampled_loop("decode train.py:40", steps=steps, every=every)
    (finding,) = trace.summary(tmp_path)["findings"]
    assert (finding["kind"], finding["function"]) == ("slow-python", function)
    assert ("MXPROF_SAMPLE_RATE" in finding["evidence"]) == is_hedged


def test_a_comprehension_counts_for_its_function(tmp_path):
    trace = sampled_loop("decode train.py:40:41", "<listcomp> train.py:41:42")
    (finding,) = trace.summary(tmp_path)["findings"]
    assert (finding["function"], finding["function_src"]) == ("decode", "train.py:42")


def test_many_small_helpers_count_for_their_caller(tmp_path):
    trace = sampled_loop("augment train.py:40")
    samples = [event for event in trace.body if event["name"] == "mxprof_sample"]
    for place, sample in enumerate(samples):
        helper = f"helper{place % 5} train.py:{50 + place % 5}"
        sample["args"]["stack"] = trace.stack("main train.py:11", "augment train.py:40", helper)
    (finding,) = trace.summary(tmp_path)["findings"]
    assert finding["function"] == "augment"


@pytest.mark.parametrize(("line", "kind"), [(10, "starved-loader"), (11, "slow-python")])
def test_only_the_header_of_a_for_draws_from_a_plain_function(tmp_path, line, kind):
    (finding,) = sampled_loop("decode train.py:40", at=line).summary(tmp_path)["findings"]
    assert finding["kind"] == kind
    assert finding["stack"] == [f"main (train.py:{line})", "decode (train.py:40)"]


def test_a_wait_has_the_stack_that_waited_longest(tmp_path):
    trace = Builder().process()
    often, long = (trace.stack(f"main a.py:{line}", "read a.py:9") for line in (1, 2))
    for start in range(3):
        trace.wait(start, 1, "a.py:9", stack=often)
    (wait,) = trace.wait(10, 5, "a.py:9", stack=long).summary(tmp_path)["waits"]
    assert wait["stack"] == ["main (a.py:2)", "read (a.py:9)"]


def test_a_killed_job_says_where_it_was_last_seen(tmp_path):
    trace = killed_in_python()
    trace.sample(130, 4900, trace.stack("main train.py:20", "upload train.py:30"), "asleep")
    summary = trace.summary(tmp_path)
    assert summary["last_calls"][0]["stack"] == ["main (train.py:20)", "upload (train.py:30)"]
    assert any("last seen in upload (train.py:30)" in note for note in summary["notes"])


def test_a_full_tree_of_frames_has_a_note(tmp_path):
    (note,) = training(Builder().process(lost_stacks=True)).summary(tmp_path)["notes"]
    assert "(too many stacks)" in note
