"""The tree of frames and the samples, as the reading side holds them."""

import pytest
from synthetic import Builder, training

from mxprof.analysis import scan as scanning
from mxprof.analysis.run_phases import find_phases
from mxprof.analysis.samples import sampled
from mxprof.analysis.span_table import SpanTable
from mxprof.analysis.stacks import LOST_FRAMES, MAX_DEPTH
from mxprof.analysis.window import Window
from mxprof.trace import Trace, TraceError


def run_of(trace, folder):
    return scanning.scan(Trace(trace.write(folder / "profile.json")))


def test_equal_stacks_of_two_processes_are_one(tmp_path):
    trace = Builder()
    for pid in (100, 200):
        stack = trace.process(pid).stack("<module> a.py:9", "f a.py:3:4")
        trace.operator("dot", 1, 1, stack=stack).operator("dot", 2, 1)
    processes = run_of(trace, tmp_path).processes.values()
    first, second = ([p.stacks[n] for n in SpanTable(p.operators).stacks] for p in processes)
    assert first[0] is second[0] and first[1] is None
    assert first[0].labels() == ["<module> (a.py:9)", "f (a.py:4)"]
    assert first[0].function.src == "a.py:3"


def test_damaged_frames_give_bounded_stacks(tmp_path):
    trace = training().frame(1, "orphan", parent=7).frame(2, "a", parent=3).frame(3, "b", parent=2)
    for number in range(10, 5000):
        trace.frame(number, "deep", **({"parent": number - 1} if number > 10 else {}))
    stacks = run_of(trace, tmp_path).processes[100].stacks
    assert stacks[1].labels() == [LOST_FRAMES, "orphan"]
    assert stacks[2].labels() == [LOST_FRAMES, "b", "a"]
    assert stacks[4999].depth == len(stacks[4999].frames()) <= MAX_DEPTH
    assert stacks[77_000] is None


def test_an_id_out_of_range_is_a_plain_error(tmp_path):
    with pytest.raises(TraceError, match="out of range"):
        run_of(training().operator("dot", 1, 1, stack=2**70), tmp_path)


def test_stacks_take_no_room_from_sites(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_SITES", 20)
    trace = Builder().process()
    for line in range(100):
        trace.operator("dot", line, 1, src="a.py:1", stack=trace.stack(f"f lib/b.py:{line}"))
    (operator,) = trace.summary(tmp_path)["operators"]
    assert (operator["name"], operator["count"]) == ("dot", 100)


def test_samples_change_no_time(tmp_path):
    plain, trace = training().summary(tmp_path), training()
    trace.sample(-50, 9000, trace.stack("f lib/b.py:1"), "asleep", tid=7)
    with_samples = trace.summary(tmp_path)
    for key in ("phases", "breakdown", "steps", "processes"):
        assert with_samples[key] == plain[key]


def test_a_window_cuts_a_sleep_and_takes_other_samples_whole(tmp_path):
    trace = training()
    stack = trace.stack("f a.py:1")
    trace.sample(0, 150, stack, "asleep", tid=7).sample(None, 1000, stack)
    trace.sample(5, 10, stack).sample(15, 10, stack).sample(25, 10, stack, "gil")
    phases = find_phases(run_of(trace, tmp_path))

    def times(**window):
        rows = sampled(phases.selections(Window(**window))[100])
        return {(row.thread, row.state): round(row.us / 1000) for row in rows}

    assert times(time=(0.01, 0.02)) == {(7, "asleep"): 10, (100, "running"): 10}
    assert times() == {
        (7, "asleep"): 150,
        (100, "running"): 20,
        (100, "gil"): 10,
        (None, "running"): 1000,
    }
