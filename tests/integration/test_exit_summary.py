"""The summary at exit covers a process and its children, and agrees with `mxprof summary`."""

import ctypes
import os
import re
import signal
from pathlib import Path

import pytest
from synthetic import row, summary_of

from harness import attached, profile, wait_until

WORK = """
import multiprocessing, os, signal, subprocess, sys, time
import mxnet as mx
from mxnet import nd

def work(turns=5):
    x = nd.ones(4)
    for _ in range(turns):
        nd.exp(x).wait_to_read()
"""
SUBPROCESS = """
if sys.argv[1:]:
    work()
else:
    work(1)
    subprocess.run([sys.executable, __file__, "child"], check=True, env={env})
"""


def figures(run, pattern):
    """The numbers that stand for each # in `pattern`. Durations are in milliseconds."""
    match = re.search(pattern.replace("#", r"([\d,.]+)( s\b| ms\b|)"), run.stderr)
    assert match, run.stderr
    pairs = zip(match.groups()[::2], match.groups()[1::2])
    return [float(text.replace(",", "")) * (1000 if unit == " s" else 1) for text, unit in pairs]


def count_of(run, operator):
    return figures(run, rf"mxprof:   {operator} .* x#")[0]


def as_shown(ms):
    return pytest.approx(ms, rel=0.006, abs=0.002)


def assert_agrees_with_the_trace(run):
    summary = summary_of(run.path)
    count = sum(operator["count"] for operator in summary["operators"])
    assert figures(run, "# operators? ran for #") == [count, as_shown(summary["operator_ms"])]
    waits = [sum(wait[key] for wait in summary["waits"]) for key in ("total_ms", "count")]
    assert figures(run, "blocked for # in # call") == [as_shown(waits[0]), waits[1]]
    assert run.stderr.count("mxprof: wrote") == 1 and not run.warnings
    return summary


@pytest.mark.parametrize("method", [pytest.param("fork", marks=pytest.mark.core), "spawn"])
def test_a_pool_whose_workers_exit_or_are_terminated(tmp_path, method):
    script = f"""
if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    with context.Pool(2, maxtasksperchild=1) as pool:
        pool.map(work, [10, 200], 1)
    pool = context.Pool(1)
    pool.apply(work, [3000])  # and it is terminated at exit
"""
    run = profile(tmp_path, WORK + script)
    assert count_of(run, "exp") == 3210 and "and its children" in run.stderr
    assert_agrees_with_the_trace(run)


@pytest.mark.parametrize(
    "ending", ["os._exit(0)", "os.kill(os.getpid(), signal.SIGTERM)", "os.execlp('true', 'true')"]
)
def test_a_grandchild_that_ends_without_atexit(tmp_path, ending):
    script = f"""
work(1)
for generation in range(2):
    if os.fork():
        os.wait()
        break
    work()
if generation:
    {ending}
"""
    run = attached(tmp_path, WORK + script)
    assert count_of(run, "exp") == 11 and "still running" not in run.stderr
    assert_agrees_with_the_trace(run)


@pytest.mark.parametrize("output", ["{pid}.json", os.devnull])
def test_a_subprocess_counts_whatever_it_writes_and_nothing_stays_behind(tmp_path, output):
    script = WORK + SUBPROCESS.format(env=None) + "    print(os.environ['MXPROF_TOTALS'])"
    run = attached(tmp_path, script, MXPROF_OUTPUT=output)
    assert count_of(run, "exp") == 6 and "still running" not in run.stderr
    segments = Path("/proc/sysvipc/shm").read_text().splitlines()
    assert int(run.stdout) >= 0 and run.stdout.strip() not in [row.split()[1] for row in segments]


def test_a_subprocess_with_a_run_of_its_own_is_left_out(tmp_path):
    env = "dict(os.environ, MXPROF_RUN='', MXPROF_OUTPUT='own.json')"
    run = attached(tmp_path, WORK + SUBPROCESS.format(env=env))
    assert count_of(run, "exp") == 1 and "children" not in run.stderr
    assert row(summary_of(tmp_path / "own.json")["operators"], "exp")["count"] == 5


def test_a_stale_id_leaves_other_shared_memory_alone(tmp_path):
    libc, size, remove = ctypes.CDLL(None), 1 << 20, 0
    libc.shmat.restype = ctypes.c_void_p
    segment = libc.shmget(0, ctypes.c_size_t(size), 0o600)
    address = libc.shmat(segment, None, 0)
    assert libc.shmctl(segment, remove, None) == 0
    env = f"dict(os.environ, MXPROF_TOTALS='{segment}')"
    run = attached(tmp_path, WORK + SUBPROCESS.format(env=env))
    assert ctypes.string_at(address, size) == bytes(size)
    libc.shmdt(ctypes.c_void_p(address))
    assert count_of(run, "exp") == 1 and "children" not in run.stderr and not run.warnings


@pytest.mark.parametrize("is_killed", [False, True], ids=["running", "killed"])
def test_a_child_that_has_not_ended_counts_as_far_as_it_came(tmp_path, is_killed):
    script = f"""
reader, writer = os.pipe()
child = os.fork()
if not child:
    work()
    try:
        os.execv("/absent", ["absent"])  # which is no ending
    except OSError:
        os.write(writer, b".")
    time.sleep(600)
os.read(reader, 1)
print(child)
if {is_killed}:
    os.kill(child, signal.SIGKILL)
    os.wait()
"""
    run = attached(tmp_path, WORK + script)
    if not is_killed:
        os.kill(int(run.stdout), signal.SIGTERM)
        ending = '"ended":"signal"'
        wait_until(lambda: ending in run.path.read_text(), "the child to end as usual")
    assert count_of(run, "exp") == 5
    assert "1 child is still running or was killed" in run.stderr


def test_what_only_a_child_did_is_not_denied(tmp_path):
    script = """
if not os.fork():
    mx.profiler.set_state("run")
    work()
    bad = nd.random.normal(0, -1, (2,))
    try:
        nd.exp(bad).asnumpy()
    except mx.MXNetError:
        os._exit(0)
os.wait()
"""
    run = attached(tmp_path, WORK + script, MXPROF_START="paused")
    assert count_of(run, "exp") == 5 and "never called" not in run.stderr
    skipped = sum(recording["skipped_operators"] for recording in run.trace.recordings())
    assert figures(run, "# operators? skipped") == [skipped]


@pytest.mark.core
@pytest.mark.parametrize("engine", [None, "NaiveEngine"])
def test_a_custom_op_has_the_same_times_as_in_the_summary(tmp_path, engine):
    script = """
class Slow(mx.operator.CustomOp):
    def forward(self, *_, **__):
        time.sleep(0.05)
        x = nd.ones((500, 500))
        nd.dot(x, x).wait_to_read()
@mx.operator.register("Slow")
class SlowProp(mx.operator.CustomOpProp):
    def create_operator(self, *_):
        return Slow()
for _ in range(2):
    nd.Custom(nd.ones(1), op_type="Slow").wait_to_read()
nd.waitall()
"""
    run = profile(tmp_path, WORK + script, MXNET_ENGINE_TYPE=engine)
    summary = assert_agrees_with_the_trace(run)
    whole, body = row(summary["operators"], "Custom"), row(summary["custom_ops"], "Slow")
    assert figures(run, "  Custom +# .* x#") == [as_shown(whole["total_ms"]), 2]
    assert figures(run, "ran CustomOps for # in # calls") == [as_shown(body["python_ms"]), 2]
    assert "Slow::dot" not in run.stderr
