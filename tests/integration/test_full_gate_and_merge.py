"""The gate and `merge` on real files that reached their size limit."""

import functools
import json

import pytest
from synthetic import row, summary_of

from harness import attached
from mxprof.commands import main
from perfetto_check import PROBLEMS, query

SCRIPT = """
    import sys, time
    import mxnet as mx

    net, x, kept = mx.gluon.nn.Dense(4), mx.nd.ones((8, 4)), []
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
    for step in range(400):
        with mx.autograd.record():
            loss = net(x).sum()
        loss.backward()
        trainer.step(8)
        if step >= 200 and "leak" in sys.argv:
            kept.append(mx.nd.ones(5000))  # the leak
            time.sleep(0.008)  # A leak shows in intervals, which are of time.
        loss.asscalar()
    for _ in range(20):
        net(x).asnumpy()
"""


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    @functools.lru_cache(maxsize=None)
    def run(limit, *words):
        done = attached(tmp_path_factory.mktemp("run"), SCRIPT, *words, MXPROF_MAX_SIZE=limit)
        assert done.trace.recordings()[0]["truncated"] == (limit != "1GB")
        return done

    return run


def diff(capfd, base, head):
    capfd.readouterr()
    status = main(["diff", str(base.path), str(head.path), "--format=json"])
    printed = capfd.readouterr()
    assert status < 2, printed.err
    return json.loads(printed.out)


def test_a_full_file_has_the_counts_of_a_whole_one(record, capfd):
    whole, full = record("1GB"), record("1MB")
    for result in (diff(capfd, whole, full), diff(capfd, full, whole)):
        assert not result["regressions"]
        assert result["base"]["steps"] == result["head"]["steps"] == [399]
        exact = [own for own in result["measures"] if own["unit"] != "ms" and own["base"]]
        assert len(exact) >= 5 and all(own["base"] == own["head"] for own in exact)


def test_a_leak_after_the_limit_fails_at_its_line(record, capfd):
    head = record("1MB", "leak")
    (leak,) = diff(capfd, record("1MB"), head)["regressions"]
    lines = enumerate(SCRIPT.strip().splitlines(), 1)
    assert leak["kind"] == "leak" and leak["head"] == pytest.approx(20_000, rel=0.1)
    assert leak["src"].endswith(f":{next(n for n, text in lines if '# the leak' in text)}")


def test_perfetto_and_the_summary_read_the_excerpts(record, tmp_path):
    cut, full = tmp_path / "cut.json", record("1MB")
    limit_s = full.trace.recordings()[0]["truncated_ts"] / 1e6
    assert main(["merge", str(full.path), "--time", f"{limit_s:.6f}:", "-o", str(cut)]) == 0
    problems, (reads,) = query(cut, PROBLEMS, "select count(*) n from slice where name = 'asnumpy'")
    summary = summary_of(cut)
    assert not problems and not summary["run"]["truncated"]
    assert reads["n"] == sum(own["count"] for own in summary["waits"]) > 0
    assert row(summary["operators"], "FullyConnected")["count"] < 400


def test_a_torn_file_keeps_its_history_through_a_merge(record, tmp_path):
    text = record("1MB").path.read_bytes()
    torn, merged = tmp_path / "torn.json", tmp_path / "merged.json"
    torn.write_bytes(text[: text.index(b'"mxprof_excerpt"') + 2000])
    for paths in ([torn], [torn, record("1MB", "leak").path]):
        assert main(["merge", *map(str, paths), "-o", str(merged)]) == 0
        summary = summary_of(merged)
        assert not summary["run"]["torn"]
        assert [own["steps"] for own in summary["processes"]] == [400] * len(paths)
