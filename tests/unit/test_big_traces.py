"""Many files, full files, and traces that are too large for a viewer."""

import gzip
import json
import re
import resource
import shlex
import sys

import pytest
from synthetic import Builder, loop_sums, row, summary_of, training

import harness
from mxprof.analysis import viewing
from mxprof.commands import main

ORIGIN = Builder().other_data["origin_unix_ns"]


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*words):
    assert main(list(map(str, words))) == 0


def iterations(trace, first, count, start, each=10.0):
    for place in range(count):
        now = start + place * each
        trace.span("dispatch", "dot", now, 1).operator("dot", now + 1, each - 1, queued=500)
        trace.wait(now + 1, each - 1, "a.py:3").step(first + place, now, each, thread=trace.pid)
    return trace


def long_run():
    """Steps 0 to 9 are in the timeline, and 205 to 209 in an excerpt."""
    trace = iterations(Builder().process(), 0, 10, 0).full(100)
    trace.interval(100, 1000, loop_sums(10, 100, 10)).interval(1100, 2000, loop_sums(110, 100, 20))
    trace.totals("operator", "dot", 195, 2700).totals("step", "step", 195, 2900, kind="train")
    return iterations(trace.excerpt("last", 3000, 100), 205, 5, 3000, 20)


def lines_executed(*words):
    count = 0

    def on_event(frame, event, argument):
        nonlocal count
        count += 1
        return on_event

    before = sys.gettrace()
    sys.settrace(on_event)
    try:
        run(*words)
    finally:
        sys.settrace(before)
    return count


def ranks(folder, count, hosts):
    """Of one job, with one pid, and with clocks that differ."""
    for rank in range(count):
        origin = ORIGIN + rank * 5 * 10**6
        trace = Builder(host=f"h{rank % hosts}", run=str(rank), job="job", origin_unix_ns=origin)
        training(trace.process(7, "worker", rank), steps=3, communication=2)
        if hosts == 1:  # and full, too
            trace.full(200).interval(200, 300, loop_sums(3, 10, 30)).excerpt("last", 450, 50)
            trace.totals("operator", "dot", 9, 90).operator("dot", 460, 10)
        yield trace.write(folder / f"{rank}.json")


@pytest.mark.parametrize("hosts", [1, 1000])
def test_the_work_is_linear_in_the_files(tmp_path, hosts):
    def work(count):
        paths = list(ranks(tmp_path, count, hosts))
        return (
            lines_executed("merge", *paths),
            lines_executed("merge", *paths, "--steps", "1:2", "-o", "cut.json"),
            lines_executed("summary", "merged.json", "--format", "json"),
        )

    _, few, some, many = map(work, (2, 8, 16, 48))  # the first has the imports
    for first, second, third in zip(few, some, many):
        assert (third - second) / 32 < 1.02 * (second - first) / 8


def test_more_files_than_descriptors_or_spare_pids(tmp_path):
    paths = [
        Builder(run=str(n)).process(7).operator("dot", 0, 1).write(tmp_path / f"{n}.json")
        for n in range(300)
    ]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
    try:
        run("merge", *paths, "--time", ":1")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    pids = {span["pid"] for span in harness.Trace(tmp_path / "merged.json").spans("operator")}
    assert len(pids) == 300 and max(pids) < 2**31


def two_full_files(folder):
    for name, later_s in (("a", 0), ("b", 10)):
        trace = long_run().excerpt("stall", 2000, 10, at=2_001_000)
        trace.other_data.update(run=name, host=name, origin_unix_ns=ORIGIN + later_s * 10**9)
        trace.process(0, "others", processes=3).totals("operator", "crop", 5, 1)
        yield trace.write(folder / f"{name}.json")


def test_the_history_moves_with_its_clock(tmp_path):
    run("merge", *two_full_files(tmp_path))
    times = {100: [], 10_000_100: []}
    for event in harness.Trace(tmp_path / "merged.json").events:
        keys = {"from", "until", "at", "truncated_ts"} & event["args"].keys()
        times.get(event["pid"], []).extend(event["args"][key] for key in sorted(keys))
    assert len(times[100]) == 10 and times[10_000_100] == [time + 1e7 for time in times[100]]
    summary = summary_of(tmp_path / "merged.json")
    assert row(summary["operators"], "dot")["count"] == 420
    assert row(summary["processes"], 10_000_100, "pid")["steps"] == 210


def test_the_shared_pid_stays_shared_and_a_real_process_makes_way(tmp_path):
    real = Builder(run="c").process(0).operator("relu", 0, 1).write(tmp_path / "c.json")
    run("merge", real, *two_full_files(tmp_path))
    processes = summary_of(tmp_path / "merged.json")["processes"]
    shared = row(processes, "others", "role")
    assert (shared["pid"], shared["operators"], len(processes)) == (0, 10, 4)


@pytest.mark.parametrize(
    ("window", "steps", "median"),
    [("--time 2:", 5, 20), ("--steps 206:209", 3, 20), ("--phase train", 15, 10)],
)
def test_a_window_past_the_limit_is_an_ordinary_trace(tmp_path, window, steps, median):
    trace = long_run().memory(50, 7000).step(204, 2980, 20, thread=100)
    run("merge", trace.write(tmp_path / "full.json"), *window.split())
    summary = summary_of(tmp_path / "merged.json")
    assert (summary["steps"]["count"], summary["steps"]["median_ms"]) == (steps, median)
    assert row(summary["operators"], "dot")["count"] == steps
    assert not summary["run"]["truncated"]
    assert bool(summary["memory"]) == (steps > 5), "a level from before the gap is unknown after it"


@pytest.mark.parametrize("window", ["--time 1:2", "--steps 50:60"])
def test_a_window_between_excerpts_says_what_was_kept(tmp_path, capsys, window):
    assert main(["merge", str(long_run().write(tmp_path / "full.json")), *window.split()])
    assert "has detail only for --time 0.0:0.1, 3.0:3.1" in capsys.readouterr().err


def with_slow_step():
    trace = iterations(Builder().process(), 0, 70, 0)
    return iterations(iterations(trace, 70, 1, 700, each=100), 71, 29, 800)


def without_steps():
    trace = Builder().process()
    for number in range(500):
        trace.operator("dot", 6e8 + number / 10, 0.05)  # after a week
    return trace


@pytest.mark.parametrize(
    ("build", "name", "chosen"),
    [
        (lambda: iterations(Builder().process(), 0, 100, 0), "a b's.json.gz", "typical steps"),
        (with_slow_step, "-$x.json", "around the slowest"),
        (without_steps, "profile.json", "--time 600000.0"),
        (lambda: training(steps=3), "profile.json", "--time"),  # a step is too large
    ],
)
def test_the_summary_gives_the_command_for_a_window(tmp_path, monkeypatch, build, name, chosen):
    text = build().text().encode()
    (tmp_path / name).write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
    monkeypatch.setattr(viewing, "TOO_LARGE_BYTES", len(text))
    monkeypatch.setattr(viewing, "WINDOW_BYTES", len(text) // 5)
    assert "Perfetto" not in json.dumps(summary_of(name)["notes"])
    monkeypatch.setattr(viewing, "TOO_LARGE_BYTES", len(text) - 1)
    (note,) = [note for note in summary_of(name)["notes"] if "Perfetto" in note]
    assert chosen in note
    words = shlex.split(re.search("`mxprof (.*)`", note)[1])
    run(*words)
    whole, cut = (summary_of(path) for path in (name, words[-1]))
    counts = [sum(own["count"] for own in side["operators"]) for side in (whole, cut)]
    assert counts[0] / 20 < counts[1] <= counts[0] / 4
    durations = [span["dur"] for span in harness.Trace(tmp_path / words[-1]).spans("step")]
    assert ("slowest" in chosen) == (100_000 in durations)
