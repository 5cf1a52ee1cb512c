"""Whatever a program does to its descriptors, it never hangs, and its files stay its own."""

import signal

import pytest

from harness import AWAIT_TRACE, Trace, attached, compile_c, profile, running

START = """
import fcntl, os, signal, sys
from mxnet import nd, profiler, recordio
x = nd.ones(4)
def work(count):
    for _ in range(count):
        nd.exp(x).wait_to_read()
"""
SMALL = {"MXPROF_MAX_SIZE": "50kB"}  # the writer's thread has a warning to give

# As old kernels and containers' filters do.
REFUSING = """
#include <dlfcn.h>
#include <errno.h>
#include <sys/syscall.h>
long syscall(long number, long a, long b, long c, long d, long e, long f) {
    static long (*real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    return number == 436 ? errno = ENOSYS, -1 : real(number, a, b, c, d, e, f);
}
"""
KERNELS = {
    "close_range": "",
    "unshare": REFUSING,
    "neither": REFUSING + "int unshare(int flags) { return errno = EPERM, -1; }",
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_daemon_that_closes_every_descriptor(tmp_path, kernel):
    code = """
reader, writer = os.pipe()
if os.fork():
    os.close(writer)
    os.read(reader, 1)  # until nothing of the child holds the pipe open
    open("closed", "w")
    sys.exit(os.wait()[1])
work(3)
links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
print(any(link.endswith("profile.json") for link in links), flush=True)
profiler.pause(), profiler.dump(False)
os.closerange(0, 2000)
files = [open(f"data{number}", "w") for number in range(900)]
while not os.path.exists("closed"):
    time.sleep(0.01)
profiler.resume()
work(2)
"""
    preload = compile_c(tmp_path, KERNELS[kernel]) if KERNELS[kernel] else None
    run = profile(tmp_path, AWAIT_TRACE + START + code, LD_PRELOAD=preload)
    assert run.stdout == f"{kernel == 'neither'}\n", "the trace is out of the program's reach"
    assert not [file for file in tmp_path.glob("data*") if file.stat().st_size]
    assert run.trace.counts()["exp"] == 5
    assert [recording["ended"] for recording in run.trace.recordings()] == ["exit", "exit"]


def test_a_child_keeps_none_of_its_parents_locks_on_the_trace(tmp_path):
    """They belong to the open file, so a copy would hold them after the parent's death."""
    code = """
def show_copies():
    profiler.dump(False)
    links = [os.path.realpath(f"/proc/self/fd/{number}") for number in os.listdir("/proc/self/fd")]
    print(sum(link.endswith("profile.json") for link in links), flush=True)
def fork():
    if not os.fork():
        work(1)
        show_copies()
        os._exit(0)
    os.wait()
work(1)
fork()
os.closerange(3, 2000)
taken = [os.dup2(1, number) for number in range(700, 710)]  # so the trace gets another number
work(1)
show_copies()
fork()
"""
    run = profile(tmp_path, START + code, LD_PRELOAD=compile_c(tmp_path, KERNELS["neither"]))
    assert run.stdout.split() == ["1", "1", "1"]


def test_descriptors_that_are_reused_while_the_writer_is_at_work(tmp_path):
    code = """
for _ in range(15):
    os.closerange(3, 1024)
    for _ in range(1000):
        nd.exp(x)
    os.closerange(3, 1024)
    mine = os.open("mine", os.O_RDWR | os.O_CREAT)
    for _ in range(720):
        os.dup(mine)
nd.waitall()
"""
    run = attached(tmp_path, START + code, MXPROF_OUTPUT="trace.json.gz")
    assert (tmp_path / "mine").read_bytes() == b"" and not run.warnings
    assert Trace(tmp_path / "trace.json.gz").counts()["exp"] == 15_000


def test_a_full_stderr_holds_up_nothing(tmp_path):
    code = """
reader, pipe = os.pipe()
os.write(pipe, b"x" * fcntl.fcntl(pipe, 1032))  # F_GETPIPE_SZ
os.dup2(pipe, 2)
work(3000)
profiler.dumps(), profiler.dump(False)
print("done")
"""
    run = attached(tmp_path, START + code, **SMALL)
    assert run.stdout == "done\n" and run.trace.recordings()[0]["dropped_events"] == 0


def test_a_file_that_takes_the_number_of_stderr_gets_no_message(tmp_path):
    code = """
os.close(2)
records = recordio.MXRecordIO("data.rec", "w")  # by fopen, so without close-on-exec
print(os.path.basename(os.readlink("/proc/self/fd/2")))
work(500)
profiler.dump(False)
"""
    run = attached(tmp_path, START + code, **SMALL)
    assert run.stdout == "data.rec\n" and run.trace.recordings()[0]["truncated"]
    assert (tmp_path / "data.rec").read_bytes() == b""


def test_messages_follow_a_stderr_that_the_program_redirects(tmp_path):
    code = "os.dup2(os.open('log', os.O_WRONLY | os.O_CREAT), 2)\nwork(500)"
    assert attached(tmp_path, START + code, **SMALL).stderr == ""
    log = (tmp_path / "log").read_text()
    assert log.index("has reached MXPROF_MAX_SIZE") < log.index("mxprof: wrote")


def test_the_summary_does_not_die_of_a_closed_pipe(tmp_path):
    code = f"signal.signal({signal.SIGPIPE:d}, signal.SIG_DFL)\nsys.stdin.read()"
    with running(tmp_path, START + code) as process:
        process.stderr.close()
        process.stdin.close()
        assert process.wait(120) == 0
