"""`mxprof merge` on what the agent really writes."""

import collections

import pytest
from synthetic import row, summary_of

from harness import Trace, attached, mxprof

SCRIPT = """
    from mxnet import nd
    for _ in range(300):
        nd.ones(10).exp().wait_to_read()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has two runs, one after the other."""
    folder = tmp_path_factory.mktemp("runs")
    for name in ("first.json", "second.json.gz"):
        attached(folder, SCRIPT, MXPROF_OUTPUT=name)
    return folder


def merged(folder, *traces):
    done = mxprof(folder, "merge", *traces, "-o", "merged.json")
    assert done.returncode == 0, done.stderr
    return Trace(folder / "merged.json"), done.stdout


def test_two_runs_are_joined_in_their_true_order(folder):
    first, second = Trace(folder / "first.json"), Trace(folder / "second.json.gz")
    joined, said = merged(folder, "second.json.gz", "first.json")
    assert "by the wall clock of the same host" in said
    assert len(joined.events) == len(first.events) + len(second.events)
    assert row(summary_of(joined.path)["operators"], "exp")["count"] == 600
    later_us = (second.other["origin_unix_ns"] - first.other["origin_unix_ns"]) / 1000
    expected = [span["ts"] + later_us for span in second.spans("operator")]
    expected += [span["ts"] for span in first.spans("operator")]
    assert [span["ts"] for span in joined.spans("operator")] == pytest.approx(expected, abs=0.002)
    ends = collections.Counter((e["id"], e["pid"]) for e in joined.events if e["ph"] in "sf")
    assert set(ends.values()) == {2}
    assert len({flow for flow, _ in ends}) == len(ends)


@pytest.mark.parametrize("name", ["first.json", "second.json.gz"])
def test_a_torn_copy_is_read_and_repaired(folder, name):
    data = (folder / name).read_bytes().rstrip()
    (folder / "torn").write_bytes(data[: len(data) * 2 // 3])
    torn = summary_of(folder / "torn")
    repaired, said = merged(folder, "torn")
    assert "torn" in said
    assert "cut short" in torn["notes"][0]
    assert 100 < repaired.counts()["exp"] == row(torn["operators"], "exp")["count"] < 300
    assert repaired.events == Trace(folder / name).events[: len(repaired.events)]


def test_a_phase_is_cut_out_with_the_operators_that_it_queued(tmp_path):
    script = """
        from mxnet import autograd, gluon, nd
        net, batch = gluon.nn.Dense(64, in_units=64), nd.ones((64, 64))
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        for epoch in range(2):
            for _ in range(5):
                with autograd.record():
                    loss = net(batch)
                loss.backward()
                trainer.step(1)
            for _ in range(4):
                net(batch).asnumpy()
    """
    attached(tmp_path, script)
    for phase, count in (("train", 10), ("inference", 8)):
        cut = summary_of(merged(tmp_path, "profile.json", "--phase", phase)[0].path)
        assert (cut["steps"]["kind"], cut["steps"]["count"]) == (phase, count)
        assert row(cut["operators"], "FullyConnected")["count"] == count
        assert any("backward" in op["name"] for op in cut["operators"]) == (phase == "train")
