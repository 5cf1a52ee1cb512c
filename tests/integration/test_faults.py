"""Limits and faults: each is one warning, and the program runs on."""

import errno
import json
import os
import socket

import pytest

from harness import (
    AWAIT_TRACE,
    PYTHON,
    Trace,
    attached,
    forked,
    mxprof,
    profile,
    profiled_env,
    run_command,
)

ADD = """
import os, sys, time
from mxnet import nd, profiler
def add(count):
    x = nd.ones(1)
    for _ in range(count):
        x = x + 1
    print(int(x.asscalar()), flush=True)
"""


def additions(folder, name="profile.json"):
    done = mxprof(folder, "summary", name, "--format", "json")
    summary = json.loads(done.stdout)
    counts = {row["name"]: row["count"] for row in summary["operators"]}
    return counts["_plus_scalar"], summary["dropped_events"]


def test_unwritable_paths(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    first, *later = paths = ["/proc/absent/x.json", "script.py/x.json", "pipe", "x" * 5000]
    code = f"for name in {later}:\n    profiler.set_config(filename=name)\nadd(3)"
    run = attached(tmp_path, ADD + code, MXPROF_OUTPUT=first)
    causes = [os.strerror(errno.ENOENT), os.strerror(errno.ENOTDIR), "not a regular file", "xxx"]
    assert len(run.warnings) == len(paths)
    for warning, path, cause in zip(run.warnings, paths, causes):
        assert path[:100] in warning and cause in warning and "MXPROF_OUTPUT" in warning
    assert run.stdout == "4\n" and "_plus_scalar" in run.stderr and "no trace" in run.stderr


def test_a_run_that_starts_in_a_removed_folder_writes_nothing_elsewhere(tmp_path):
    from_root = str(tmp_path / "trace.json").lstrip("/")
    shell = f'mkdir gone; cd gone; rmdir ../gone; {PYTHON} -c "import mxnet"'
    done = run_command(tmp_path, ["sh", "-ec", shell], profiled_env(MXPROF_OUTPUT=from_root))
    assert done.returncode == 0 and "has been removed" in done.stderr and "no trace" in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("output", ["profile.json", "profile.json.gz"])
def test_a_full_disk_leaves_a_valid_file(tmp_path, output):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
    run = attached(
        tmp_path, ADD + limit + "add(5)\nprofiler.dump(False)\nadd(5000)", MXPROF_OUTPUT=output
    )
    (warning,) = run.warnings
    assert "cannot write" in warning and run.stdout == "6\n5001\n"
    trace = Trace(tmp_path / output)
    assert trace.counts()["_plus_scalar"] >= 5 and trace.recordings()[0]["dropped_events"] > 0


# Holding the writers' lock stalls them just as a disk that does not answer would.
STALL = """
import fcntl
held = open("profile.json", "r+")
fcntl.lockf(held, fcntl.LOCK_EX, 1)
"""


def test_a_stalled_disk_costs_events_but_not_totals(tmp_path):
    run = attached(tmp_path, ADD + STALL + "add(40_000)\nheld.close()")
    (warning,) = run.warnings
    assert "fallen behind" in warning
    count, dropped = additions(tmp_path)
    assert count == 40_000 and dropped > 0 and f"{dropped:,} events dropped" in run.stderr


def test_a_disk_that_never_answers_does_not_prevent_the_exit(tmp_path):
    run = attached(tmp_path, ADD + STALL + "keep = os.dup(held.fileno())\nadd(3)\nos._exit(0)")
    (warning,) = run.warnings
    assert "not answered" in warning and run.stdout == "4\n"
    assert run.trace.other["format"] == "mxprof"


def test_a_disk_that_is_stalled_from_the_start(tmp_path):
    (tmp_path / "profile.json").touch()
    answers = 'held.close()\nawait_trace(lambda text: "mxprof_info" in text)\nadd(3)'
    run = profile(tmp_path, AWAIT_TRACE + STALL + ADD + answers)
    (warning,) = run.warnings
    assert "could not be opened" in warning and run.trace.counts()["_plus_scalar"] == 3
    assert "opened in time" in run.trace.metadata("mxprof_info")[-1]["args"]["missing"][0]


def test_chdir(tmp_path):
    (tmp_path / "deep").mkdir()
    run = profile(tmp_path, "import os\nos.chdir('deep')\n" + ADD + "add(3)")
    assert run.trace.spans("operator", "_plus_scalar")[0]["args"]["src"] == run.src("x + 1")
    assert not list((tmp_path / "deep").iterdir())


def test_a_trace_that_is_removed_in_mid_run(tmp_path):
    run = attached(tmp_path, ADD + "os.remove('profile.json')\nadd(3)")
    (warning,) = run.warnings
    assert "removed" in warning and run.stdout == "4\n"


def test_placeholders_folders_and_gzip(tmp_path):
    run = attached(
        tmp_path,
        ADD + "add(3)\nprint(os.getpid())",
        MXPROF_OUTPUT=' "a b/{host}/{rank}-{pid}.json.gz" ',
        OMPI_COMM_WORLD_RANK=3,
    )
    path = tmp_path / "a b" / socket.gethostname() / f"3-{run.stdout.split()[1]}.json.gz"
    assert path.read_bytes()[:2] == b"\x1f\x8b" and Trace(path).counts()["_plus_scalar"] == 3


def test_totals_stay_exact_past_the_size_limit(tmp_path):
    run = attached(tmp_path, ADD + "add(5000)", MXPROF_MAX_SIZE="200,000 B")
    (warning,) = run.warnings
    assert "MXPROF_MAX_SIZE" in warning and run.path.stat().st_size <= 200_000
    assert 0 < run.trace.counts()["_plus_scalar"] < 5000
    assert additions(tmp_path) == (5000, 0)


def test_awkward_names_stay_text(tmp_path):
    folder = tmp_path / 'we"ird\\ \udcff'
    folder.mkdir()
    names = ['qu"ote\\', "line\nbreak\x1b[31m\x00", "lone\ud800", "é漢😀", "x" * 10_000]
    run = attached(
        folder,
        f"""
        from mxnet import gluon, nd
        class Same(gluon.Block):
            def forward(self, x):
                return x + 1
        for name in {names!a}:
            Same(prefix=name)(nd.ones(1)).wait_to_read()
        """,
        "\udcfe",
    )
    layers = [span["args"]["layer"] for span in run.trace.spans("operator", "_plus_scalar")]
    assert layers == [name.replace("\ud800", "\\ud800") for name in names] and not run.warnings
    assert mxprof(folder, "summary", "profile.json").returncode == 0


def test_many_threads_and_thousands_of_short_lived_ones(tmp_path):
    run = forked(
        tmp_path,
        """
        import threading
        from mxnet import nd
        x = nd.ones(1)
        def work(count):
            for _ in range(count):
                nd.exp(x)
        for threads, count in [(64, 100)] + [(10, 1)] * 500:
            batch = [threading.Thread(target=work, args=(count,)) for _ in range(threads)]
            for thread in batch:
                thread.start()
            for thread in batch:
                thread.join()
        nd.waitall()
        """,
    )
    trace = run.trace
    assert trace.counts()["exp"] == trace.counts("dispatch")["exp"] == 11_400
    assert trace.recordings()[0]["dropped_events"] == 0 and not run.warnings


@pytest.mark.core
def test_a_cpu_context_beyond_the_core_count(tmp_path):
    number = os.cpu_count() + 5
    script = f"import mxnet as mx\nmx.nd.ones(3, ctx=mx.cpu({number})).wait_to_read()\nprint('ok')"
    run = forked(tmp_path, script)
    assert run.stdout == "ok\n"
    assert run.trace.only("operator", "_ones")["args"]["device"] == f"cpu/{number}"


def test_a_flood_of_one_kind_of_name_costs_no_other_its_names(tmp_path):
    script = """
        from mxnet import autograd, gluon, nd, profiler
        domain = profiler.Domain("load")
        for number in range(1000):
            domain.new_marker(f"{number:010000}").mark()
        net = gluon.nn.Dense(2, in_units=2, prefix="late_")
        net.initialize()
        trainer = gluon.Trainer(net.collect_params(), "sgd")
        with autograd.record():
            loss = net(nd.ones((2, 2)))  # forward
        loss.backward()
        trainer.step(1)
        nd.waitall()
        profiler.Domain("other").new_counter("new", 1)
    """
    run = attached(tmp_path, script)
    trace, (warning,) = run.trace, run.warnings
    product = trace.only("operator", "FullyConnected")["args"]
    assert (product["src"], product["layer"]) == (run.src("# forward"), "late")
    assert len(trace.spans("step")) == len(trace.spans("blocking")) == 1
    lost = [event["cat"] for event in trace.events if event["name"] == "(too many names)"]
    assert set(lost) == {"load", "other"} and "distinct names" in warning
    summary = json.loads(mxprof(tmp_path, "summary", "--format", "json").stdout)
    assert summary["lost_names"] == len(lost) and f"{len(lost)} names lost" in run.stderr
    assert any("table of names" in note for note in summary["notes"])
