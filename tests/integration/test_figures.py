"""The summary's figures equal a naive recount of the raw events, however a run was recorded."""

import subprocess

from pytest import approx
from recount import check_summary
from synthetic import row, summary_of

from harness import Run, attached, running, script_in, stop_when

SCRIPT = "answers/small_training.py"


def checked(run):
    summary = summary_of(run.path)
    check_summary(summary, run.trace)
    assert summary["steps"]["count"] == row(summary["custom_ops"], "Halve")["count"] == 12
    return summary


def test_training_with_loader_workers(tmp_path):
    summary = checked(attached(tmp_path, SCRIPT, 2))
    assert len(summary["processes"]) == 3
    assert row(summary["operators"], "sin")["count"] == 24


def test_a_run_past_the_size_limit(tmp_path):
    # A slow machine would fill the room with samples.
    run = attached(tmp_path, SCRIPT, 0, MXPROF_MAX_SIZE="300 KB", MXPROF_SAMPLE_RATE=0)
    summary = checked(run)
    assert summary["run"]["truncated"]
    assert row(summary["operators"], "Convolution")["count"] == 12


def test_a_killed_run(tmp_path):
    with running(tmp_path, SCRIPT, "0", "hang") as process:
        run = Run(tmp_path, script_in(tmp_path, SCRIPT), subprocess.CompletedProcess([], None))

        def shows_the_hang():
            return run.src("# hangs") in [s["args"].get("src") for s in run.trace.spans("blocking")]

        stop_when(process, shows_the_hang, "the wait that never ends")
    assert "killed without warning" in checked(run)["notes"][0]
    assert row(summary_of(run.path)["unfinished"], "wait_to_read")["src"] == run.src("# hangs")


def test_the_builtin_engine_has_its_bulks_counted_as_work(tmp_path):
    run = attached(tmp_path, SCRIPT, 0, MXPROF_ENGINE="builtin")
    summary = checked(run)
    bulks = run.trace.spans("bulk")
    listed = [span for span in summary["other_spans"] if span["category"] == "bulk"]
    assert sum(span["total_ms"] for span in listed) == approx(sum(b["dur"] for b in bulks) / 1000)
    assert any(f"in {len(bulks)} bulked segments" in note for note in summary["notes"])
    steps = [step for step in run.trace.spans("step") if step["args"]["index"]]
    start, end = steps[0]["ts"], steps[-1]["ts"] + steps[-1]["dur"]
    inside_us = sum(bulk["dur"] for bulk in bulks if start <= bulk["ts"] <= end - bulk["dur"])
    assert summary["breakdown"]["engine_busy_ms"] >= 0.9 * inside_us / 1000 > 0


def test_inference_with_onednn_primitives(tmp_path):
    script = """
        from mxnet import gluon, nd
        network = gluon.nn.Conv2D(16, 3, activation="relu")
        network.initialize()
        for _ in range(5):
            network(nd.ones((2, 8, 16, 16))).asnumpy()
    """
    run = attached(tmp_path, script, DNNL_VERBOSE=1)
    summary = summary_of(run.path)
    check_summary(summary, run.trace)
    assert (summary["steps"]["kind"], summary["steps"]["count"]) == ("inference", 5)
    (tmp_path / "verbose.log").write_text(run.stdout)
    traced, logged = (
        {primitive["name"]: primitive["exec_count"] for primitive in result["onednn"]}
        for result in (summary, summary_of(tmp_path / "verbose.log"))
    )
    assert traced == logged
    assert traced["convolution"] == 5
