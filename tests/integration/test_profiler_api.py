"""mx.profiler drives the agent."""

import json
import re

import pytest

from harness import OFF, Trace, attached, encloses, forked, mxnet_release, profile


def test_the_whole_tutorial_in_one_process(tmp_path):
    run = profile(tmp_path, "tutorial.py")
    named = Trace(tmp_path / "profile_output.json")
    assert named.counts()["Convolution"] == named.counts()["_backward_Convolution"] == 4
    assert named.spans("MXNET_C_API", "MXImperativeInvokeEx")
    custom = run.trace.counts("Custom Operator")
    assert run.trace.counts()["dot"] == 1, "the file is continued, not truncated"
    assert custom["MyAddOne::pure_python"] == custom["MyAddOne::_plus_scalar"] == 2
    assert run.stdout.count("Profile Statistics") == 3 and not run.warnings


@pytest.mark.core
def test_a_file_for_each_epoch(tmp_path):
    run = forked(
        tmp_path,
        """
        import json
        from mxnet import nd, profiler
        for name in ("a.json", "b.json", "c.json", "a.json"):
            profiler.set_config(profile_all=True, filename=name)
            profiler.set_state("run")
            nd.exp(nd.ones(10))
            nd.waitall()
            profiler.set_state("stop")
            nd.exp(nd.ones(10)).wait_to_read()
            profiler.dump(finished=name == "b.json")
            with open(name) as file:
                events = json.load(file)["traceEvents"]
            print(sum(e.get("cat") == "operator" and e["name"] == "exp" for e in events))
        """,
    )
    assert run.stdout.split() == ["1", "1", "1", "2"] and not run.warnings
    assert [Trace(tmp_path / f"{name}.json").counts()["exp"] for name in "abc"] == [2, 1, 1]


STATISTICS = """
import json, time
from mxnet import nd, profiler
nd.ones(1).wait_to_read()
profiler.set_config(profile_all=True, aggregate_stats=True, filename="stats.json")
profiler.set_state("run")
x = nd.ones((300, 300))
nd.dot(x, x), nd.exp(x), nd.exp(x)
nd.waitall()
profiler.set_state("stop")
orders = [(key, up) for key in ("total", "avg", "min", "max", "count") for up in (False, True)]
sorted_ways = [json.loads(profiler.dumps(False, "json", *order)) for order in orders]
print(json.dumps([orders, sorted_ways, profiler.dumps(reset=True), profiler.dumps(format="json")]))
"""


@pytest.mark.core
def test_dumps_has_the_built_in_layouts_and_agrees_with_the_trace(tmp_path):
    _, (their_json, *_), their_table, _ = json.loads(forked(tmp_path, STATISTICS, **OFF).stdout)
    orders, sorted_ways, table, after_reset = json.loads(forked(tmp_path, STATISTICS).stdout)

    def layout(text, category, row):
        block = next(part for part in text.split("\n\n") if f"{category}\n====" in part)
        lines = block[block.index(f"{category}\n====") :].splitlines()
        (found,) = [line for line in lines if line.startswith(f"{row} ")]
        return lines[:4], [number.end() for number in re.finditer(r" \d+(\.\d{4})?", found)]

    assert table.splitlines()[:3] == their_table.splitlines()[:3]
    for place in (("operator", "dot"), ("Device Storage", "Memory: cpu/0")):
        assert layout(table, *place) == layout(their_table, *place)
    ours = sorted_ways[0]
    assert ours["Unit"] == their_json["Unit"] and ours["Time"].keys() == their_json["Time"].keys()
    assert list(ours["Time"]["operator"]["exp"]) == list(their_json["Time"]["operator"]["exp"])

    for (key, ascending), statistics in zip(orders, sorted_ways):
        values = [row[key.title()] for row in statistics["Time"]["operator"].values()]
        assert values == sorted(values, reverse=not ascending)
    trace = Trace(tmp_path / "stats.json")
    for name, row in ours["Time"]["operator"].items():
        durations = [span["dur"] / 1000 for span in trace.spans("operator", name)]
        assert (row["Count"], row["Total"]) == (len(durations), pytest.approx(sum(durations)))
    assert ours["Time"]["operator"]["exp"]["Count"] == 2
    assert json.loads(after_reset)["Time"] == {}


@pytest.mark.core
def test_memory_is_right_when_recording_starts_late_and_its_average_is_real(tmp_path):
    run = profile(
        tmp_path,
        """
        import json, time
        from mxnet import nd, profiler
        resident = nd.ones(10_000_000)
        nd.waitall()
        profiler.set_config(aggregate_stats=True)
        profiler.set_state("run")
        began = time.monotonic()
        spike = nd.ones(25_000_000)
        nd.waitall()
        del spike
        nd.waitall()
        time.sleep(3 * (time.monotonic() - began) + 0.2)
        print(json.dumps(json.loads(profiler.dumps(format="json"))["Memory"]["Device Storage"]))
        """,
        MXPROF_START="paused",
    )
    use = json.loads(run.stdout)["Memory: cpu/0"]
    assert (use["Min"], use["Max"]) == (40_000, 140_000) and 40_000 < use["Avg"] < 66_000
    peak = run.trace.recordings()[0]["memory"]["cpu/0"]
    assert {owner.get("src"): owner["bytes"] for owner in peak["at_peak"]} == {
        run.src("spike = "): 100_000_000,
        None: 40_000_000,  # no line is looked up while nothing is recorded
    }


EACH_KIND = """
import mxnet as mx
from mxnet import nd, profiler
def work():
    x = nd.exp(nd.ones(4))
    mx.sym.sqrt(mx.sym.var("x")).bind(mx.cpu(), {"x": x}).forward()
    nd.waitall()
"""


def kinds_in(trace):
    present = {
        "symbolic": "sqrt" in trace.counts(),
        "imperative": "exp" in trace.counts(),
        "api": trace.spans("MXNET_C_API"),
        "memory": any(event.get("cat") == "Device Storage" for event in trace.events),
    }
    return {kind for kind, is_there in present.items() if is_there}


def test_each_flag_switches_its_kind(tmp_path):
    kinds = ("symbolic", "imperative", "api", "memory")
    code = f"""
for wanted in {kinds}:
    flags = {{"profile_" + kind: kind == wanted for kind in {kinds}}}
    profiler.set_config(filename=wanted, **flags)
    profiler.resume()
    work()
    profiler.pause()
"""
    run = attached(tmp_path, EACH_KIND + code, MXPROF_START="paused")
    assert [kinds_in(Trace(tmp_path / kind)) for kind in kinds] == [{kind} for kind in kinds]
    assert not run.path.exists() and "never called" not in run.stderr


def test_a_run_that_stays_paused_says_why_it_is_empty(tmp_path):
    run = attached(tmp_path, EACH_KIND + "work()", MXPROF_START="paused")
    assert not run.trace.spans() and "MXPROF_START=paused is set" in run.stderr


@pytest.mark.parametrize(
    "mode, kinds",
    [
        (None, {"symbolic", "imperative", "memory"}),
        (0, {"symbolic"}),
        (1, {"symbolic", "imperative"}),
        (14, {"imperative", "api", "memory"}),
    ],
)
def test_the_mode_variable(tmp_path, mode, kinds):
    assert (
        kinds_in(attached(tmp_path, EACH_KIND + "work()", MXNET_PROFILER_MODE=mode).trace) == kinds
    )


@pytest.mark.core
def test_domains_tasks_frames_events_counters_and_markers(tmp_path):
    run = forked(
        tmp_path,
        """
        import threading
        from mxnet import profiler
        domain = profiler.Domain('my "domain"')
        task, frame = domain.new_task("task"), domain.new_frame("frame")
        event = profiler.Event("it")
        task.start(), frame.start(), event.start()
        task.stop(), event.stop(), task.stop()
        elsewhere = threading.Thread(target=frame.stop)
        elsewhere.start(), elsewhere.join()
        counter = domain.new_counter("items", 5)
        counter += 2
        counter.decrement()
        domain.new_marker("here").mark("global")
        if hasattr(profiler, "scope"):
            with profiler.scope("outer"), profiler.scope("inner") as name:
                assert name == "outer:inner:"
        print(profiler.dumps(format="json"))
        """,
    )
    trace, domain = run.trace, 'my "domain"'
    task, frame = trace.only(domain, "task"), trace.only(domain, "frame")
    assert (task["args"]["user"], frame["args"]["user"]) == ("Task", "Frame")
    assert task["tid"] != frame["tid"], "they overlap, so they cannot share a track"
    assert trace.only("event")["name"] == "it"
    ours = [event for event in trace.events if event.get("cat") == domain]
    assert [event["args"]["value"] for event in ours if event["ph"] == "C"] == [5, 7, 6]
    assert [(event["name"], event["s"]) for event in ours if event["ph"] == "i"] == [("here", "g")]
    assert set(json.loads(run.stdout)["Time"][domain]) == {"task", "frame", "items"}
    scopes = ["outer:inner", "outer"] if mxnet_release() >= (2, 0) else []
    assert [span["name"] for span in trace.spans("scope")] == scopes and not run.warnings


def test_deprecated_aliases_and_wrong_arguments_behave_as_before(tmp_path):
    script = """
        import warnings
        from mxnet import MXNetError, nd, profiler
        for wrong in (
            lambda: profiler.set_config(profile_everything=True),
            lambda: profiler.set_config(profile_all="sure"),
            lambda: profiler.set_config(dump_period="often"),
            lambda: profiler.set_config(profile_process="client"),
            lambda: profiler.set_state("run", profile_process="server"),
            lambda: profiler.set_state("go"),
            lambda: profiler.Domain("d").new_marker("m").mark("planet"),
        ):
            try:
                wrong()
            except (MXNetError, KeyError) as error:
                print(type(error).__name__)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            profiler.profiler_set_config("all", "old.json")
            profiler.profiler_set_state("run")
            nd.exp(nd.ones(1)).wait_to_read()
            profiler.dump_profile()
        print(len(caught))
        """
    assert forked(tmp_path, script, **OFF).stdout == forked(tmp_path, script).stdout
    assert Trace(tmp_path / "old.json").counts()["exp"] == 1


def test_asking_for_aggregates_leaves_bulking_on(tmp_path):
    trace = forked(
        tmp_path,
        """
        from mxnet import gluon, nd, profiler
        profiler.set_config(aggregate_stats=True)
        net = gluon.nn.Dense(2, activation="relu")
        net.initialize()
        net.hybridize()
        net(nd.ones((1, 2))).wait_to_read()
        """,
    ).trace
    assert encloses(trace.only("bulk"), trace.only("operator", "Activation"))


def test_toggling_while_other_threads_work(tmp_path):
    run = forked(
        tmp_path,
        """
        import threading
        from mxnet import nd, profiler
        is_done = False
        def work():
            while not is_done:
                (nd.ones(4) + 1).asnumpy()
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for turn in range(60):
            profiler.set_config(filename=f"{turn % 3}.json", profile_api=turn % 2 == 0)
            profiler.set_state("run")
            nd.exp(nd.ones(1)).wait_to_read()
            profiler.dumps(reset=True)
            profiler.pause()
            profiler.dump(finished=turn % 5 == 0)
        is_done = True
        for thread in threads:
            thread.join()
        """,
    )
    for name in "012":
        trace = Trace(tmp_path / f"{name}.json")
        assert trace.counts()["exp"] == 20
        assert not [span for span in trace.spans() if span["args"].get("unfinished")]
    assert not run.warnings
