"""`mxprof merge` on what the agent really writes."""

import collections
import json
import socket
import subprocess
import sys

import pytest
from synthetic import row, summary_of

from harness import TIMEOUT, Trace, mxprof, profile, profiled_env, script_in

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
        profile(folder, SCRIPT, MXPROF_OUTPUT=name)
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


DISTRIBUTED = """
    import time
    import mxnet as mx

    store = mx.kv.create("dist_sync")
    net = mx.gluon.nn.Dense(4, in_units=4)
    net.initialize()
    trainer = mx.gluon.Trainer(net.collect_params(), "sgd", kvstore=store)
    for _ in range(6):
        time.sleep(0.3 * store.rank)
        with mx.autograd.record():
            loss = net(mx.nd.ones((2, 4))).sum()
        loss.backward()
        trainer.step(2)
        net.weight.data().wait_to_read()
    mx.nd.waitall()
"""


def run_cluster(folder):
    """Each process writes a file of its own, as it would on a host of its own."""
    script = script_in(folder, DISTRIBUTED)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    cluster = {"DMLC_PS_ROOT_URI": "127.0.0.1", "DMLC_NODE_HOST": "127.0.0.1"}
    cluster.update(DMLC_PS_ROOT_PORT=port, DMLC_NUM_SERVER=1, DMLC_NUM_WORKER=2, OMP_NUM_THREADS=1)
    processes = [
        subprocess.Popen(
            [sys.executable, script.name],
            cwd=folder,
            env=profiled_env(DMLC_ROLE=role, MXPROF_OUTPUT=f"{number}.json", **cluster),
        )
        for number, role in enumerate(["worker", "worker", "server", "scheduler"])
    ]
    try:
        assert [process.wait(TIMEOUT) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()


def test_communication_corrects_a_wrong_clock_and_the_straggler_is_named(tmp_path):
    run_cluster(tmp_path)
    first, second = Trace(tmp_path / "0.json"), Trace(tmp_path / "1.json")
    true_ms = (second.other["origin_unix_ns"] - first.other["origin_unix_ns"]) / 1e6
    second.other["host"] = "an-hour-ahead"
    second.other["origin_unix_ns"] += 3600 * 10**9
    second.path.write_text(json.dumps({"otherData": second.other, "traceEvents": second.events}))
    options = ["--align", "communication", "--format", "json"]
    done = mxprof(tmp_path, "merge", "0.json", "1.json", "2.json", *options)
    shifts = [part["shift_ms"] for part in json.loads(done.stdout)["inputs"]]
    assert shifts[1] - shifts[0] == pytest.approx(true_ms, abs=150)
    summary = summary_of(tmp_path / "merged.json")
    assert summary["verdict"] == "communication-bound"
    assert [process["rank"] for process in summary["processes"] if process["straggler"]] == [1]
    assert summary["findings"][0]["message"].startswith("On rank 1: Python code")
