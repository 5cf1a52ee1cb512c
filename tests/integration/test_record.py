"""`mxprof record`, on jobs that do what they are told. A test ends its window with Ctrl-C."""

import ast
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import (
    PYTHON,
    TIMEOUT,
    Trace,
    clean_env,
    mxprof,
    profiled_env,
    program_env,
    script_in,
    wait_until,
)

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
OTHER_USER = 54321


class Job:
    def __init__(self, folder, process):
        self.folder, self.process = folder, process
        self.pid = int(process.stdout.readline())

    def do(self, code):
        print(code, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline() or self.process.stderr.read())

    def is_captured(self):
        return self.do("__import__('mxprof._native')._native.lib.mxp_task_begin(0, 0, 0) > 0")

    def record(self, *arguments):
        return mxprof(self.folder, "record", self.process.pid, *arguments)

    @contextlib.contextmanager
    def window(self, name="window.json", *arguments):
        command = [sys.executable, "-m", "mxprof", "record", str(self.process.pid), "-o", name]
        command += ["--seconds", str(TIMEOUT), *arguments]
        options = {"cwd": self.folder, "env": program_env(), "text": True, **PIPES}
        with subprocess.Popen(command, **options) as client:
            try:
                assert client.stderr.readline().startswith("mxprof: recording process")
                yield client
                client.send_signal(signal.SIGINT)
                client.said = client.stderr.read()
                client.wait()
            finally:
                client.kill()

    def summary(self, name="window.json"):
        return json.loads(mxprof(self.folder, "summary", name, "--format", "json").stdout)


@contextlib.contextmanager
def started(folder, *launcher, **variables):
    command = [*launcher, PYTHON, script_in(folder, "obedient_job.py").name]
    env = profiled_env(**variables)
    with subprocess.Popen(command, cwd=folder, env=env, text=True, **PIPES) as process:
        try:
            yield Job(folder, process)
        finally:
            process.kill()


@pytest.fixture(scope="module")
def paused(tmp_path_factory):
    """Under a shell that stays."""
    shell = ("sh", "-c", '"$@"; true', "sh")
    with started(tmp_path_factory.mktemp("paused"), *shell, MXPROF_START="paused") as job:
        yield job


@pytest.mark.core
def test_a_paused_job_gives_its_window_and_keeps_its_own_trace_still(paused):
    paused.do("train(5) or globals().update(kept=nd.ones(1000)) or mx.profiler.dump()")
    own = paused.folder / "profile.json"
    before = own.read_bytes()
    with paused.window() as client:
        paused.do("train(4) or add(7)")
    assert client.returncode == 128 + signal.SIGINT and "warning" not in client.said
    window = Trace(paused.folder / "window.json")
    assert window.counts()["_plus_scalar"] == 7 and window.counts()["FullyConnected"] == 4
    (layer,) = {span["args"]["layer"] for span in window.spans("operator", "FullyConnected")}
    assert layer in ("sequential0/dense0", "sequential0/0")  # the second on MXNet 2.0
    assert window.lines_of(window.spans("operator", "_plus_scalar")[0], "obedient_job.py")
    # Step 5 began before the window.
    assert [span["args"]["index"] for span in window.spans("step")] == [6, 7, 8]
    summary = paused.summary()
    assert [note for note in summary["notes"] if "main loop" not in note] == []
    assert summary["memory"]["cpu/0"]["peak_bytes"] > 4000
    assert [p["iterations"] for p in summary["phases"] if p["kind"] == "train"] == [3]
    assert "startup" not in [phase["kind"] for phase in summary["phases"]]
    assert not paused.is_captured() and own.read_bytes() == before
    assert "_plus_scalar" not in paused.do("mx.profiler.dumps()")
    assert sorted(os.listdir(paused.folder)) == ["obedient_job.py", "profile.json", "window.json"]


def test_children_that_are_born_in_the_window_are_in_it(paused):
    with paused.window("new/window.json.gz") as client:
        paused.do("fork(11) or load() or start_program()")
    assert "warning" not in client.said
    window = Trace(paused.folder / "new" / "window.json.gz")
    roles = window.roles()
    assert sorted(roles.values()) == ["DataLoader worker", "main", "multiprocessing", "subprocess"]
    adders = [roles[span["pid"]] for span in window.spans("operator", "_plus_scalar")]
    assert sorted(adders) == ["multiprocessing"] * 11 + ["subprocess"] * 13
    assert len(window.spans("process", "batch")) == 2


def test_the_window_ends_by_itself_and_opens_nothing_that_the_program_sees(paused):
    done = paused.record("--seconds", "0.2s", "-o", "short.json")
    assert done.returncode == 0 and "0.2 s of 1 process" in done.stderr
    assert [end["ended"] for end in Trace(paused.folder / "short.json").recordings()] == ["window"]
    assert "socket" not in paused.do("subprocess.getoutput(f'ls -l /proc/{os.getpid()}/fd')")
    assert not paused.is_captured()


def test_a_second_client_is_refused_and_a_killed_one_ends_the_window(paused):
    before = os.listdir(paused.folder)
    with paused.window("killed.json") as client:
        second = paused.record("-o", "second.json")
        assert second.returncode == 2 and "another `mxprof record`" in second.stderr
        assert paused.is_captured()
        client.kill()
    wait_until(lambda: not paused.is_captured(), "the end of the window")
    wait_until(lambda: paused.record("--seconds", "0.01", "-o", os.devnull).returncode == 0, "room")
    assert os.listdir(paused.folder) == before


def test_a_window_obeys_its_own_limit_and_counts_all(paused):
    with paused.window("small.json", "--max-size", "200kB") as client:
        paused.do("add(2000)")
    assert "Raise --max-size" in client.said
    assert (paused.folder / "small.json").stat().st_size <= 200_000
    (row,) = paused.summary("small.json")["operators"]
    assert row["count"] == 2000


def test_a_stopped_job_is_named(paused):
    job = psutil.Process(paused.pid)

    def stop():
        job.suspend()
        wait_until(lambda: job.status() == psutil.STATUS_STOPPED, "the stop")

    try:
        with paused.window("stopped.json") as client:
            stop()
        refused = paused.record()
    finally:
        job.resume()
    assert f"kill -CONT {paused.pid}" in client.said
    assert refused.returncode == 2 and f"kill -CONT {paused.pid}" in refused.stderr
    wait_until(lambda: paused.record("--seconds", "0.01", "-o", os.devnull).returncode == 0, "room")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "profile.json"], "the trace of a running job"),
        (["-o", "obedient_job.py/window.json"], "cannot write"),
        (["-o", "."], "is a folder"),
        (["--seconds", "0"], "from 0.01 to 86400 seconds"),
        (["--seconds", "nan"], "from 0.01 to 86400 seconds"),
    ],
)
def test_bad_requests_name_their_cause(paused, arguments, cause):
    done = paused.record(*arguments)
    assert done.returncode == 2 and cause in done.stderr


def test_a_process_without_the_agent_gets_the_way_to_start_one(tmp_path):
    with subprocess.Popen(["cat"], env=clean_env(), **PIPES) as process:
        done = mxprof(tmp_path, "record", process.pid)
    assert done.returncode == 2 and "MXNET_PROFILER_AUTOSTART=1" in done.stderr
    assert "no process" in mxprof(tmp_path, "record", process.pid).stderr
    assert os.listdir(tmp_path) == []


@pytest.mark.core
def test_a_running_job_keeps_every_event_and_its_peak(tmp_path):
    with started(tmp_path) as job:
        job.do("nd.ones(10**6).wait_to_read() or add(3)")
        with job.window():
            job.do("add(5)")
            job.do("mx.profiler.pause() or add(7) or mx.profiler.resume()")
        job.do("add(11) or hang()")
        with job.window("hung.json") as client:
            wait_until(lambda: _has_sampled(client, "forward", "read"), "each thread's stack")
        with job.window("last.json") as client:
            job.do("release.set()")
            _, said = job.process.communicate()
            assert client.wait() == 0
    own, window = Trace(tmp_path / "profile.json"), Trace(tmp_path / "window.json")
    assert own.counts()["_plus_scalar"] == 3 + 5 + 11 and window.counts()["_plus_scalar"] == 5 + 7
    assert f" {sum(own.counts().values())} operators ran" in said and "warning" not in said
    peaks = [trace.recordings()[0]["memory"]["cpu/0"]["peak_bytes"] for trace in (own, window)]
    assert peaks[0] > 4 * 10**6 > 10**4 > peaks[1]
    assert len(own.metadata("mxprof_paused")) == 1

    hung = Trace(tmp_path / "hung.json")
    unfinished = {span["name"] for span in hung.spans() if span["args"].get("unfinished")}
    assert {"Custom", "stuck::pure_python"} <= unfinished
    assert [end["ended"] for end in Trace(tmp_path / "last.json").recordings()] == ["exit"]


def _has_sampled(client, *functions):
    """In the file that the client has open."""
    files = [path for path in Path(f"/proc/{client.pid}/fd").iterdir() if path.is_file()]
    text = b"".join(path.read_bytes() for path in files)
    return all(f'"function":"{function}"'.encode() in text for function in functions)


def test_a_paused_job_that_waits_shows_where(paused):
    assert paused.record("--seconds", "2.5", "-o", "idle.json").returncode == 0
    (stall,) = [
        found for found in paused.summary("idle.json")["findings"] if found["kind"] == "stall"
    ]
    assert stall["severity"] == "note" and stall["src"].startswith("obedient_job.py:")


def test_python_is_not_blamed_while_the_engine_is_at_operators_from_the_pause(paused):
    paused.do("hang()")
    with paused.window("behind.json") as client:
        paused.do("len([late + 1 for _ in range(500)])")
    paused.do("release.set() or nd.waitall()")
    assert "500 operators had not finished" in client.said
    summary = paused.summary("behind.json")
    assert summary["verdict"] == "mixed" and "during a pause" in summary["verdict_reason"]
    assert {finding["kind"] for finding in summary["findings"]} <= {"stall"}


def test_a_full_job_on_the_fallback_gives_a_detailed_window(tmp_path):
    with started(tmp_path, MXPROF_MAX_SIZE="10kB", MXPROF_ENGINE="builtin") as job:
        job.do("add(300)")
        with job.window():
            job.do("add(200)")
        job.process.communicate()
    assert Trace(tmp_path / "window.json").counts()["_plus_scalar"] == 200
    assert Trace(tmp_path / "profile.json").recordings()[0]["truncated"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_only_the_present_user_of_a_job_is_answered(tmp_path):
    with started(tmp_path, MXPROF_START="paused", MXPROF_OUTPUT=os.devnull) as job:
        job.do(f"os.setuid({OTHER_USER})")
        done = job.record()
        assert done.returncode == 2 and "sudo -u" in done.stderr

        def greeting():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as caller:
                caller.connect(f"\0{name}")
                return caller.recv(100).decode()

        names = (path.read_text() for path in Path(f"/proc/{job.pid}/task").glob("*/comm"))
        (name,) = [name.split("-")[2].strip() for name in names if name.startswith("mxprof-at-")]
        assert greeting() == "mxprof-1 foreign"
        os.seteuid(OTHER_USER)
        try:
            assert greeting().startswith("mxprof-1 ready")
        finally:
            os.seteuid(0)
