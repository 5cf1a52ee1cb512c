"""The agent's threads, handlers and messages leave the program as it is."""

import os
import pty
import termios

import pytest

from harness import attached, compile_c, forked, profile

START = """
import ctypes, os, signal, sys, threading, time
from unittest import mock
from mxnet import gluon, nd, profiler
x = nd.ones(1)
x.wait_to_read()
"""


@pytest.mark.parametrize("engine", ["tap", "builtin"])
def test_no_python_runs_behind_the_programs_back(tmp_path, engine):
    """A Python thread would take freed descriptors, call mocks, and run finalizers."""
    code = """
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(args[0]))
time.sleep(0.5)
print(opened, len(sys._current_frames()))
"""
    assert attached(tmp_path, START + code, MXPROF_ENGINE=engine).stdout == "[] 1\n"


def test_a_timeout_that_lands_in_the_agent_reaches_the_program(tmp_path):
    """Each signal is raised from a place that only the agent's code reaches."""
    code = """
class Timeout(Exception):
    pass
def on_alarm(*arguments):
    raise Timeout
def interrupt(*arguments):
    signal.raise_signal(signal.SIGALRM)
class Name(str):
    __str__ = interrupt
class Cache(dict):
    get = interrupt
signal.signal(signal.SIGALRM, on_alarm)
block = gluon.nn.Activation("relu")
block._name = Name("named")
def find_line():
    with mock.patch("linecache.cache", Cache()):
        nd.exp(x)
def choose_file():
    with mock.patch("mxprof.capture.output.current_folder", interrupt):
        profiler.set_config(filename="other.json")
for call in (lambda: block(x), find_line, choose_file):
    try:
        call()
    except Timeout:
        print("timeout")
print(signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    run = forked(tmp_path, START + code)
    assert run.stdout == "timeout\n" * 3 + "set()\n" and not run.warnings


def test_a_failure_in_advice_is_one_warning_and_the_call_goes_on(tmp_path):
    code = """
class Name(str):
    def __str__(self):
        raise LookupError("no name")
block = gluon.nn.Activation("relu")
block._name = Name("named")
print(block(x).asscalar(), block(x).asscalar())
"""
    run = forked(tmp_path, START + code)
    (warning,) = run.warnings
    assert "LookupError: no name" in warning and run.stdout == "1.0 1.0\n"


HANDLERS = """
#include <signal.h>
#include <stdio.h>
static void (*before)(int);
static void chain(int number) { if (before != SIG_DFL) before(number); }
static void say(int number) { puts("handled"); fflush(stdout); }
void install_chaining(void) { before = signal(SIGTERM, chain); }
void uninstall(void) { signal(SIGTERM, before); }
void install_if_free(void) {
    struct sigaction now;
    if (!sigaction(SIGHUP, NULL, &now) && now.sa_handler == SIG_DFL) signal(SIGHUP, say);
}
"""


def test_native_libraries_find_signals_at_their_defaults(tmp_path):
    code = """
library = ctypes.CDLL(sys.argv[1])
library.install_if_free(), library.install_chaining()
os.kill(os.getpid(), signal.SIGHUP), os.kill(os.getpid(), signal.SIGTERM)
print("alive", flush=True)
library.uninstall()
os.kill(os.getpid(), signal.SIGTERM)
"""
    run = forked(tmp_path, START + code, compile_c(tmp_path, HANDLERS), status=-15)
    assert run.stdout == "handled\nalive\n" and run.trace.recordings()[0]["ended"] == "signal"


def test_a_process_outlives_a_signal_that_it_sends_itself_and_waits_for(tmp_path):
    block = "import signal\nsignal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])"
    code = """
os.kill(os.getpid(), signal.SIGUSR1)
signal.sigwait([signal.SIGUSR1])
nd.exp(x).wait_to_read()
"""
    trace = profile(tmp_path, block + START + code).trace
    assert trace.counts()["exp"] == 1 and trace.recordings()[0]["ended"] == "exit"


CLEANS_UP = """
#include <signal.h>
#include <unistd.h>
static void (*before)(int);
static void clean_up(int number) {
    write(1, "cleaned", 7);
    if (before != SIG_DFL) return before(number);
    signal(number, SIG_DFL);
    kill(getpid(), number);
    _exit(1);
}
__attribute__((constructor)) static void install(void) { before = signal(SIGTERM, clean_up); }
void uninstall(void) { signal(SIGTERM, before); }
"""


def test_a_constructors_handler_still_ends_the_process(tmp_path):
    """The library is loaded twice, and so probably at an address that has been seen before."""
    code = """
import _ctypes
library = ctypes.CDLL(sys.argv[1])
library.uninstall()
_ctypes.dlclose(library._handle)
threading.Thread(target=time.sleep, args=[60], daemon=True).start()  # to receive the second signal
ctypes.CDLL(sys.argv[1])
nd.exp(x).wait_to_read()
signal.raise_signal(signal.SIGTERM)
"""
    run = forked(tmp_path, START + code, compile_c(tmp_path, CLEANS_UP), status=-15)
    assert run.stdout == "cleaned" and run.trace.counts()["exp"] == 1
    assert run.trace.recordings()[0]["ended"] == "signal"


def test_ncurses_restores_the_terminal_on_sigterm(tmp_path):
    code = """
import curses
terminal = os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY)
os.dup2(terminal, 0), os.dup2(terminal, 1)
os.environ["TERM"] = "xterm"
curses.initscr(), curses.noecho()
os.kill(os.getpid(), signal.SIGTERM)
"""
    ours, terminal = pty.openpty()
    with open(ours), open(terminal):
        forked(tmp_path, START + code, os.ttyname(terminal), status=1)
        assert termios.tcgetattr(terminal)[3] & termios.ECHO


def test_a_thread_that_kills_its_process_goes_no_further(tmp_path):
    code = """
def watchdog():
    os.kill(os.getpid(), signal.SIGTERM)
    os.write(1, b"ran on")
threading.Thread(target=watchdog).start()
"""
    run = forked(tmp_path, START + code, status=-15)
    assert run.stdout == "" and run.trace.recordings()[0]["ended"] == "signal"


def test_a_child_that_is_terminated_at_birth_leaves_a_valid_file(tmp_path):
    code = """
for _ in range(20):
    child = os.fork()
    if not child:
        time.sleep(100)
    os.kill(child, signal.SIGTERM)
    print(os.waitpid(child, 0)[1])
"""
    run = attached(tmp_path, START + code)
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
    assert run.trace.counts()["exp"] == 1 and run.trace.recordings()[0]["ended"] == "signal"
