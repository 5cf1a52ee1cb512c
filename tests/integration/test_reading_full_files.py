"""The summary of real files that reached their size limit, whole or torn."""

import collections
import json

import pytest
from synthetic import row, summary_of

from harness import Trace, attached
from mxprof.commands import main

PAGE = 4096
SCRIPT = """
    import time
    import mxnet as mx
    from mxnet import autograd, gluon, nd

    def keep(name):
        while True:  # until a copy is of no write in progress
            mx.profiler.dump(finished=False)
            text = open("profile.json").read()
            if ' c"' in text.partition("\\n")[0] and text == open("profile.json").read():
                return open(name, "w").write(text)

    net, x = gluon.nn.Dense(4, in_units=4), nd.ones((2, 4))
    net.initialize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for step in range(240):  # trains
        with autograd.record():
            loss = net(x).sum()
        loss.backward()
        trainer.step(2)
        loss.asscalar()
        time.sleep(0.5 if step == 120 else 0.002)
        if step in (200, 230):
            keep(f"{step}.json")
    for step in range(40):  # validates
        net(x).asnumpy()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return attached(tmp_path_factory.mktemp("full"), SCRIPT, MXPROF_MAX_SIZE="300kB")


def test_phases_cover_the_whole_run(run):
    summary = summary_of(run.path)
    loops = {p["src"]: p["iterations"] for p in summary["phases"] if p["steps"]}
    assert loops == {run.src("# trains"): 240, run.src("# validates"): 40}
    assert summary["steps"]["measured"] == 239
    assert row(summary["operators"], "FullyConnected")["count"] == 280
    (recording,), trace = run.trace.recordings(), run.trace
    first = min(event["ts"] for event in trace.events if event["ph"] in "XC")
    wall_ms = sum(phase["wall_ms"] for phase in summary["phases"])
    assert wall_ms == pytest.approx((recording["last_ts"] - first) / 1000, abs=1)
    assert max(group["max_ms"] for group in summary["steps"]["series"]) >= 500


def test_the_flags_of_each_excerpt_show_it(run, capsys):
    excerpts = summary_of(run.path)["excerpts"]
    assert {"slow", "last"} <= {excerpt["why"] for excerpt in excerpts}
    for excerpt in excerpts:
        assert main(["summary", str(run.path), "--format=json", *excerpt["flags"].split()]) == 0
        shown = json.loads(capsys.readouterr().out)
        if "--steps" in excerpt["flags"]:
            assert shown["steps"]["median_ms"] == excerpt["length_ms"]
            assert row(shown["operators"], "FullyConnected")["count"] == 1


@pytest.mark.parametrize(
    ("name", "member"),
    [(b"mxprof_totals", b'"count":'), (b"mxprof_interval", b'"count":'), (b"mxprof_totals", b"")],
)
def test_two_lines_that_a_tear_joined_into_valid_json_do_not_count(run, tmp_path, name, member):
    text = (run.folder / "230.json").read_bytes().replace(b' c"', b' d"', 1)
    lines = [own for own in text.split(b"\n") if name in own and b'"count":' in own]
    line = next(own for own in lines if b'"operator"' in own or b'"loops"' in own)
    if member:
        joined = line.replace(member, member + b"9", 1)
    else:  # with the end of a line that has no check
        joined = line.partition(b'"count":')[0] + b'"count":999,"total_us":1}},'
    path = tmp_path / "torn.json"
    path.write_bytes(text.replace(line, line[:-9]))
    of_broken_line = summary_of(path)
    path.write_bytes(text.replace(line, joined))
    assert summary_of(path) == of_broken_line


def test_a_tear_at_any_page_keeps_the_history_and_counts_nothing_twice(run, tmp_path):
    old, new = ((run.folder / f"{step}.json").read_bytes() for step in (200, 230))
    most = summary_of(run.folder / "230.json")
    limits = collections.Counter({own["name"]: own["count"] for own in most["operators"]})
    (recording,) = Trace(run.folder / "230.json").recordings()
    tail = new.index(b'{"ph":"M","name":"mxprof_process"')
    new = new.replace(b' c"', b' d"', 1)  # as the writer marks a file before it writes
    path, counts = tmp_path / "torn.json", []
    for size in range(tail - tail % PAGE + PAGE, len(new), PAGE):
        path.write_bytes(new[:size] + old[size:])
        summary = summary_of(path)
        assert all(own["count"] <= limits[own["name"]] for own in summary["operators"]), size
        assert summary["steps"]["count"] <= most["steps"]["count"], size
        assert summary["run"]["timeline_ms"] <= recording["truncated_ts"] / 1000 + 0.001
        counts.append(summary["steps"]["count"])
    assert len(counts) > 10
    assert sorted(counts)[len(counts) // 2] > 200 and min(counts) > 100
    assert main(["merge", str(path), "-o", str(tmp_path / "repaired.json")]) == 0
    assert summary_of(tmp_path / "repaired.json")["steps"]["count"] == counts[-1]
