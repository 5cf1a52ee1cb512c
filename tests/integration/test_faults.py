"""Limits and faults: each is one warning, and the program runs on."""

import json
import os
import socket

import pytest

from harness import Trace, mxprof, profile

ADD = """
import os, sys, time
from mxnet import nd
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


@pytest.mark.parametrize("output", ["/proc/absent/x.json", "script.py/x.json", "pipe"])
def test_an_unwritable_path(tmp_path, output):
    os.mkfifo(tmp_path / "pipe")
    run = profile(tmp_path, ADD + "add(3)", MXPROF_OUTPUT=output)
    (warning,) = run.warnings
    assert output in warning and "MXPROF_OUTPUT" in warning
    assert run.stdout == "4\n" and "_plus_scalar" in run.stderr and "no trace" in run.stderr


@pytest.mark.parametrize("output", ["profile.json", "profile.json.gz"])
def test_a_full_disk_leaves_a_valid_file(tmp_path, output):
    limit = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))\n"
    run = profile(
        tmp_path, ADD + limit + "add(5)\ntime.sleep(0.5)\nadd(5000)", MXPROF_OUTPUT=output
    )
    (warning,) = run.warnings
    assert "cannot write" in warning and run.stdout == "6\n5001\n"
    trace = Trace(tmp_path / output)
    assert trace.counts()["_plus_scalar"] >= 5 and trace.stays()[0]["dropped_events"] > 0


# Holding the writers' lock stalls them just as a disk that does not answer would.
STALL = """
import fcntl
held = open("profile.json", "r+")
fcntl.lockf(held, fcntl.LOCK_EX, 1)
"""


def test_a_stalled_disk_costs_events_but_not_totals(tmp_path):
    run = profile(tmp_path, ADD + STALL + "add(40_000)\nheld.close()")
    (warning,) = run.warnings
    assert "fallen behind" in warning
    count, dropped = additions(tmp_path)
    assert count == 40_000 and dropped > 0 and f"{dropped:,} events dropped" in run.stderr


def test_a_disk_that_never_answers_does_not_prevent_the_exit(tmp_path):
    run = profile(tmp_path, ADD + STALL + "keep = os.dup(held.fileno())\nadd(3)\nos._exit(0)")
    (warning,) = run.warnings
    assert "not answered" in warning and run.stdout == "4\n"
    assert run.trace.other["format"] == "mxprof"


def test_a_disk_that_is_stalled_from_the_start(tmp_path):
    (tmp_path / "profile.json").touch()
    run = profile(tmp_path, STALL + ADD + "held.close()\ntime.sleep(1)\nadd(3)")
    (warning,) = run.warnings
    assert "could not be opened" in warning and run.trace.counts()["_plus_scalar"] == 3


def test_chdir(tmp_path):
    (tmp_path / "deep").mkdir()
    run = profile(tmp_path, "import os\nos.chdir('deep')\n" + ADD + "add(3)")
    assert run.trace.spans("operator", "_plus_scalar")[0]["args"]["src"] == run.src("x + 1")
    assert not list((tmp_path / "deep").iterdir())


def test_a_program_that_closes_every_descriptor_keeps_its_files_to_itself(tmp_path):
    code = """
add(3)
sys.stdout.flush()
os.closerange(0, 2000)
files = [open(f"data{number}", "w") for number in range(900)]
x = nd.exp(nd.ones(1)).wait_to_read()
time.sleep(0.5)
"""
    run = profile(tmp_path, ADD + code)
    assert not [file for file in tmp_path.glob("data*") if file.stat().st_size]
    assert run.trace.counts()["exp"] == 1 and run.trace.stays()[0]["ended"] == "exit"


def test_a_trace_that_is_removed_in_mid_run(tmp_path):
    run = profile(tmp_path, ADD + "os.remove('profile.json')\nadd(3)")
    (warning,) = run.warnings
    assert "removed" in warning and run.stdout == "4\n"


def test_placeholders_folders_and_gzip(tmp_path):
    run = profile(
        tmp_path,
        ADD + "add(3)\nprint(os.getpid())",
        MXPROF_OUTPUT=' "a b/{host}/{rank}-{pid}.json.gz" ',
        OMPI_COMM_WORLD_RANK=3,
    )
    path = tmp_path / "a b" / socket.gethostname() / f"3-{run.stdout.split()[1]}.json.gz"
    assert path.read_bytes()[:2] == b"\x1f\x8b" and Trace(path).counts()["_plus_scalar"] == 3


def test_totals_stay_exact_past_the_size_limit(tmp_path):
    run = profile(tmp_path, ADD + "add(5000)", MXPROF_MAX_SIZE="200,000 B")
    (warning,) = run.warnings
    assert "MXPROF_MAX_SIZE" in warning and run.path.stat().st_size <= 200_000
    assert 0 < run.trace.counts()["_plus_scalar"] < 5000
    assert additions(tmp_path) == (5000, 0)


def test_awkward_names_stay_text(tmp_path):
    folder = tmp_path / 'we"ird\\ \udcff'
    folder.mkdir()
    names = ['qu"ote\\', "line\nbreak\x1b[31m\x00", "lone\ud800", "é漢😀", "x" * 10_000]
    run = profile(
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
    run = profile(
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
    assert trace.stays()[0]["dropped_events"] == 0 and not run.warnings


@pytest.mark.core
def test_a_cpu_context_beyond_the_core_count(tmp_path):
    number = os.cpu_count() + 5
    script = f"import mxnet as mx\nmx.nd.ones(3, ctx=mx.cpu({number})).wait_to_read()\nprint('ok')"
    run = profile(tmp_path, script)
    assert run.stdout == "ok\n"
    assert run.trace.only("operator", "_ones")["args"]["device"] == f"cpu/{number}"
