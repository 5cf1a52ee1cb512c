import collections
import gzip
import json

import pytest
from folded import exported
from synthetic import AWKWARD_TEXT, Builder, awkward, row, summary_of, training

import harness
from mxprof.commands import main

ORIGIN = Builder().other_data["origin_unix_ns"]


@pytest.fixture
def merge(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_merge(*arguments, status=0):
        assert main(["merge", *map(str, arguments)]) == status
        return capsys.readouterr()[bool(status)]

    return run_merge


def worker(folder, host, rank, started_ms=0, communication=0.0):
    """Both workers do the same at the same time, whatever their clocks say."""
    trace = Builder(host=host, run=host, job="job", origin_unix_ns=ORIGIN + started_ms * 10**6)
    trace.process(100, "worker", rank, last_ts=1000)
    return training(trace, communication=communication).write(folder / f"{host}{rank}.json")


def first_operators(path):
    """For each pid, when its first operator started, in milliseconds."""
    spans = harness.Trace(path).spans("operator")
    return {span["pid"]: span["ts"] / 1000 for span in reversed(spans)}


@pytest.mark.parametrize("output", ["merged.json", "new/merged.json.gz", "profile.json"])
def test_a_torn_file_is_written_out_valid(merge, tmp_path, output):
    trace = awkward()
    lines = trace.text().split("\n")
    (tmp_path / "profile.json").write_text("\n".join(lines[:-3]) + "\n" + lines[-3][:25])
    assert "torn" in merge("profile.json", "-o", output)
    repaired = harness.Trace(tmp_path / output)
    assert repaired.events == json.loads(
        json.dumps(trace.events()[:-2]).replace(r"\ud800", r"\\ud800")
    )
    name = AWKWARD_TEXT.replace("\ud800", r"\ud800")
    assert row(summary_of(repaired.path)["operators"], name)["count"] == 1
    assert not list(tmp_path.rglob("*.partial"))


def test_a_torn_gzip_is_written_out_valid(merge, tmp_path):
    trace = training(steps=200)
    packed = gzip.compress(trace.text().encode())
    (tmp_path / "profile.json.gz").write_bytes(packed[: len(packed) // 2])
    merge("profile.json.gz")
    events = harness.Trace(tmp_path / "merged.json").events
    assert len(events) > len(trace.events()) / 3
    assert events == trace.events()[: len(events)]


def test_damage_in_mid_file_costs_only_the_damaged_line(merge, tmp_path):
    trace = training()
    lines = trace.text().split("\n")
    lines[9] = lines[9][:20]
    (tmp_path / "profile.json").write_text("\n".join(lines))
    merge("profile.json")
    assert harness.Trace(tmp_path / "merged.json").events == trace.events()[:8] + trace.events()[9:]


def test_hosts_keep_their_processes_and_arrows_apart(merge, tmp_path):
    said = merge(worker(tmp_path, "alpha", 0, started_ms=250), worker(tmp_path, "beta", 1))
    assert "100 is now 10000100" in said
    assert "by its wall clock" in said
    merged = harness.Trace(tmp_path / "merged.json")
    assert first_operators(merged.path) == {100: 250.5, 10_000_100: 0.5}
    assert merged.other["origin_unix_ns"] == ORIGIN
    arrows = collections.defaultdict(list)
    for event in (event for event in merged.events if event["ph"] in "sf"):
        arrows[event["id"]].append((event["ph"], event["pid"]))
    assert len(arrows) == 12
    assert all(ends == [("s", ends[0][1]), ("f", ends[0][1])] for ends in arrows.values())
    names = [event["args"]["name"] for event in merged.metadata("process_name")]
    assert names == ["worker on alpha", "worker on beta"]
    assert [e["args"]["last_ts"] for e in merged.metadata("mxprof_process")] == [251_000, 1000]
    processes = summary_of(merged.path)["processes"]
    assert sorted((p["rank"], p["host"], p["steps"]) for p in processes) == [
        (0, "alpha", 6),
        (1, "beta", 6),
    ]


@pytest.mark.parametrize(
    ("method", "lag_ms", "said"),
    [
        ("auto", 0, "communication in 6 steps, which put its wall clock 3,000 ms ahead"),
        ("communication", 0, "communication in 6 steps"),
        ("wall", 3000, "by its wall clock"),
        ("start", 0, "by its start"),
    ],
)
def test_a_wrong_wall_clock(merge, tmp_path, method, lag_ms, said):
    alpha = worker(tmp_path, "alpha", 0, communication=5)
    beta = worker(tmp_path, "beta", 1, started_ms=3000, communication=5)
    result = json.loads(merge(alpha, beta, "--align", method, "--format", "json"))
    assert said in result["inputs"][1]["aligned"]
    assert first_operators(tmp_path / "merged.json") == {100: 0.5, 10_000_100: 0.5 + lag_ms}


def test_one_process_in_two_files_stays_one(merge, tmp_path):
    for name in ("epoch0.json", "epoch1.json"):
        training(Builder().process(dropped_events=2)).write(tmp_path / name)
    merge("epoch0.json", "epoch1.json")
    summary = summary_of(tmp_path / "merged.json")
    assert [process["pid"] for process in summary["processes"]] == [100]
    assert (summary["operators"][0]["count"], summary["dropped_events"]) == (12, 4)


def test_what_merge_refuses_leaves_no_file(merge, tmp_path):
    alpha, beta = worker(tmp_path, "alpha", 0), worker(tmp_path, "beta", 1)
    (tmp_path / "notes.txt").write_text("hello")
    assert "named twice" in merge(alpha, alpha, status=2)
    assert "one of the inputs" in merge(alpha, beta, "-o", beta, status=2)
    assert "not a trace" in merge(alpha, "notes.txt", status=2)
    assert "use --align wall" in merge(alpha, beta, "--align", "communication", status=2)
    assert {path.name for path in tmp_path.iterdir()} == {alpha.name, beta.name, "notes.txt"}


def with_stacks(path, function, **other_data):
    """The ids of its frames are the same whatever `function` is."""
    trace = Builder(**other_data).process()
    stack = trace.stack("<module> a.py:1", f"{function} a.py:2")
    trace.operator("dot", 1, 5, stack=stack).totals("operator", "dot", 1, 2, stack=stack)
    trace.sample(1, 4, stack).sample(None, 1, stack).show_stacks()
    peak = {
        "peak_bytes": len(function),
        "stacks_at_peak": [{"stack": stack, "bytes": len(function)}],
    }
    trace.stays[100]["args"]["memory"] = {"cpu/0": peak}
    return trace.write(path)


@pytest.mark.parametrize("host", ["alpha", "beta"], ids=["one process", "pids collide"])
def test_each_file_keeps_its_own_stacks(merge, tmp_path, host):
    later = {"host": host, "origin_unix_ns": ORIGIN + 10**9}
    merge(with_stacks(tmp_path / "a", "first"), with_stacks(tmp_path / "b", "second", **later))
    merged = harness.Trace(tmp_path / "merged.json")
    first, second = (("<module> (a.py:1)", f"{name} (a.py:2)") for name in ("first", "second"))
    assert exported(merged.path) == {(*first, "dot"): 7000, (*second, "dot"): 7000}
    assert exported(merged.path, "--weight", "python") == {first: 5000, second: 5000}
    assert exported(merged.path, "--weight", "python", "--time", "1:") == {second: 4000}
    assert exported(merged.path, "--weight", "memory") == {second: 6}
    texts = {e["name"]: tuple(e["args"]["frames"]) for e in merged.events if e["ph"] == "i"}
    assert [texts[f"stack {span['args']['stack']}:"] for span in merged.spans()] == [first, second]
