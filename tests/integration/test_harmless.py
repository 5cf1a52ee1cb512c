"""The agent's threads, handlers and messages leave the program as it is."""

import subprocess

from harness import profile, running

START = """
import ctypes, gc, os, signal, sys, threading, time
from mxnet import gluon, nd, profiler
x = nd.ones(1)
x.wait_to_read()
"""


def test_no_python_runs_behind_the_programs_back(tmp_path):
    """A Python thread would take freed descriptors, call mocks, and run finalizers."""
    code = """
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
time.sleep(0.5)
print(opened, len(sys._current_frames()))
"""
    assert profile(tmp_path, START + code).stdout == "[] 1\n"


def test_a_timeout_that_lands_in_the_agent_reaches_the_program(tmp_path):
    code = """
class Timeout(Exception):
    pass
def on_alarm(*arguments):
    raise Timeout
signal.signal(signal.SIGALRM, on_alarm)
block = gluon.nn.Activation("relu")
for inside, call in [
    ("place_of", lambda: block(x)),
    ("describe", lambda: nd.exp(x)),
    ("set_running", profiler.resume),
    ("start_hidden", lambda: profiler.set_config(filename="other.json")),
]:
    def interrupt(frame, event, argument):
        if frame.f_code.co_name == inside:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGALRM)
    try:
        sys.setprofile(interrupt)
        call()
    except Timeout:
        print(inside)
print(signal.pthread_sigmask(signal.SIG_BLOCK, []), gc.isenabled())
"""
    run = profile(tmp_path, START + code)
    assert run.stdout == "place_of\ndescribe\nset_running\nstart_hidden\nset() True\n"
    assert not run.warnings


def test_a_native_handler_that_chains_still_saves_the_program(tmp_path):
    (tmp_path / "chain.c").write_text(
        """
        #include <signal.h>
        static void (*before)(int);
        static void handle(int number) { if (before != SIG_DFL) before(number); }
        void install(void) { before = signal(SIGTERM, handle); }
        """
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "chain.c", "-o", "chain.so"], cwd=tmp_path, check=True
    )
    code = (
        "ctypes.CDLL('./chain.so').install()\nos.kill(os.getpid(), signal.SIGTERM)\nprint('alive')"
    )
    assert profile(tmp_path, START + code).stdout == "alive\n"


def test_a_thread_that_kills_its_process_goes_no_further(tmp_path):
    code = """
def watchdog():
    os.kill(os.getpid(), signal.SIGTERM)
    os.write(1, b"ran on")
threading.Thread(target=watchdog).start()
"""
    run = profile(tmp_path, START + code, status=-15)
    assert run.stdout == "" and run.trace.stays()[0]["ended"] == "signal"


def test_the_summary_does_not_die_of_a_closed_pipe(tmp_path):
    code = "signal.signal(signal.SIGPIPE, signal.SIG_DFL)\nsys.stdin.read()"
    with running(tmp_path, START + code) as process:
        process.stderr.close()
        process.stdin.close()
        assert process.wait(120) == 0


def test_a_child_that_is_terminated_at_birth_leaves_a_valid_file(tmp_path):
    code = """
for _ in range(20):
    child = os.fork()
    if not child:
        time.sleep(100)
    os.kill(child, signal.SIGTERM)
    print(os.waitpid(child, 0)[1])
"""
    run = profile(tmp_path, START + code)
    assert run.stdout.split() == ["15"] * 20 and run.trace.counts()["_ones"] == 1


def test_a_signal_inside_malloc_does_not_stop_the_writer(tmp_path):
    """glibc aborts on this double free with its only arena locked."""
    code = """
nd.exp(x).wait_to_read()
libc = ctypes.PyDLL(None)
libc.malloc.restype = ctypes.c_void_p
block, guard = (ctypes.c_void_p(libc.malloc(5000)) for _ in range(2))
libc.free(block), libc.free(block)
"""
    run = profile(tmp_path, START + code, status=-6, MALLOC_ARENA_MAX=1)
    assert run.trace.counts()["exp"] == 1 and run.trace.stays()[0]["ended"] == "signal"
