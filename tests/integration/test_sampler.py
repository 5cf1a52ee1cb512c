"""The sampler finds where each thread is and what it does, and the program cannot feel it."""

import pytest
from synthetic import summary_of

from harness import OFF, attached, profile

pytestmark = pytest.mark.core

# A script goes on once the trace has what it waits for, so no test depends on luck.
AWAIT_SAMPLES = """
import json, os, sys, threading, time
def sampled():
    try:
        events = json.load(open("profile.json"))["traceEvents"]
    except (OSError, ValueError):
        return set()
    own = [event for event in events if event["pid"] == os.getpid()]
    names = {e["args"]["id"]: e["args"]["function"] for e in own if e["name"] == "mxprof_frame"}
    samples = [event["args"] for event in own if event["name"] == "mxprof_sample"]
    return {(names.get(sample.get("stack")), sample["state"]) for sample in samples}
def await_samples(**states):
    while not set(states.items()) <= sampled():
        time.sleep(0.02)
def start(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()
"""


def run_script(folder, script, **variables):
    return attached(folder, AWAIT_SAMPLES + script, MXPROF_SAMPLE_RATE=1000, **variables)


def samples_in(trace, function):
    samples = trace.metadata("mxprof_sample")
    return [s for s in samples if [f["function"] for f in trace.frames_of(s)[-1:]] == [function]]


def test_threads_that_run_are_told_from_those_that_wait(tmp_path):
    script = """
import hashlib
def sleeps():
    time.sleep(1000)  # sleeps
def reads():
    os.read(os.pipe()[0], 1)  # reads
def locks():
    lock = threading.Lock()
    lock.acquire(); lock.acquire()  # locks
def releases_the_gil():
    hashlib.pbkdf2_hmac("sha1", b"", b"", 2**31 - 1)  # releases
def holds_the_gil():
    while not done: sum(range(100_000))  # holds
def wants_the_gil():
    while not done: time.sleep(0.001)  # wants
done = False
for function in (sleeps, reads, locks, releases_the_gil, holds_the_gil, wants_the_gil):
    start(function)
await_samples(sleeps="asleep", reads="asleep", locks="asleep", releases_the_gil="running",
              holds_the_gil="running", wants_the_gil="gil")
os._exit(0)
"""
    run = run_script(tmp_path, script)
    trace = run.trace
    for function in ("sleeps", "reads", "locks", "releases_the_gil"):
        last = samples_in(trace, function)[-1]
        assert trace.lines_of(last) == [(function, run.src(f"# {function.split('_')[0]}"))]
        assert last["args"]["state"] == ("running" if "gil" in function else "asleep")
    assert not run.warnings


def test_the_sampler_and_the_hooks_agree_on_a_stack(tmp_path):
    # Long jumps and many lines take each form of a table of lines.
    padding = "    x = (x +\n 1)\n" * 100 + "\n" * 300
    script = f"""
from mxnet import nd
def batches(x):
{padding}
    for _ in range(2):
        yield [größe(
            x,
        ) for _ in "x"]
def größe(x):
    nd.ones(3); time.sleep(1000)
class Model:
    def __call__(self):
        try:
            raise ValueError
        except ValueError:
            return list(batches(0))
start(Model())
await_samples(größe="asleep")
"""
    trace = run_script(tmp_path, script).trace
    sampled = trace.frames_of(samples_in(trace, "größe")[-1])
    assert sampled == trace.frames_of(trace.only("dispatch"))[: len(sampled)]
    assert len(sampled) >= 6


def test_a_threads_samples_follow_one_another_and_end_with_it(tmp_path):
    script = """
from mxnet import nd
def spins():
    while not done: pass
done = False
thread = threading.Thread(target=spins)
thread.start()
await_samples(spins="running")
done = True
thread.join()
def afterwards():
    time.sleep(1000)
start(afterwards)
await_samples(afterwards="asleep")
nd.ones(3)
"""
    trace = run_script(tmp_path, script).trace
    tid = samples_in(trace, "spins")[0]["tid"]
    samples = [event["args"] for event in trace.metadata("mxprof_sample") if event["tid"] == tid]
    ends = [sample["from"] + sample["us"] for sample in samples]
    assert ends[:-1] == pytest.approx([sample["from"] for sample in samples[1:]], abs=0.01)
    assert ends[-1] < trace.only("dispatch")["ts"]


def test_code_that_takes_the_address_of_freed_code_is_named_as_itself(tmp_path):
    script = """
import runpy
def has_sampled(path):
    time.sleep(0.02)
    return f'"path":"{path}"' in open("profile.json").read()
for name in "abcdef":
    with open(os.path.abspath(f"{name}.py"), "w") as file:
        file.write("while not has_sampled(path): pass")
    runpy.run_path(file.name, {"has_sampled": has_sampled, "path": f"{name}.py"})
"""
    trace = run_script(tmp_path, script).trace
    paths = [f.get("path") for s in trace.metadata("mxprof_sample") for f in trace.frames_of(s)]
    assert {f"{name}.py" for name in "abcdef"} <= set(paths)


def test_a_short_function_does_not_get_the_time_of_the_one_before_it(tmp_path):
    script = """
def heavy():
    return sum(range(200))
def light():
    return 1
while open("profile.json").read().count("mxprof_sample") < 1000:
    for _ in range(20_000):
        heavy()
        light()
        sum(range(300))
"""
    trace = run_script(tmp_path, script).trace
    assert len(samples_in(trace, "heavy")) > 4 * len(samples_in(trace, "light"))


def test_a_generator_that_native_code_drives_is_sampled(tmp_path):
    script = """
import _thread
def batches():
    yield time.sleep(1000)
_thread.start_new_thread(list, (batches(),))
await_samples(batches="asleep")
"""
    trace = run_script(tmp_path, script).trace
    assert len(trace.frames_of(samples_in(trace, "batches")[-1])) == 1


@pytest.mark.slow
def test_a_stopped_process_does_not_count_as_running(tmp_path):
    script = """
import hashlib, subprocess
def works():
    hashlib.pbkdf2_hmac("sha1", b"", b"", 2**31 - 1)
start(works)
await_samples(works="running")
subprocess.run(f"kill -STOP {os.getpid()}; sleep 1; kill -CONT {os.getpid()}", shell=True)
def afterwards():
    time.sleep(1000)
start(afterwards)
await_samples(afterwards="asleep")
os._exit(0)
"""
    samples = samples_in(run_script(tmp_path, script).trace, "works")
    assert max(sample["args"]["us"] for sample in samples) < 900_000


def test_a_loaders_workers_are_sampled(tmp_path):
    script = """
import numpy
from mxnet import gluon
def transform(x):
    start(spins)
    await_samples(spins="running")
    return x
def spins():
    while True: pass
data = gluon.data.SimpleDataset(numpy.ones((1, 2), "float32")).transform(transform)
list(gluon.data.DataLoader(data, 1, num_workers=1, timeout=1000))
"""
    trace = run_script(tmp_path, script).trace
    assert {trace.roles()[s["pid"]] for s in samples_in(trace, "spins")} == {"DataLoader worker"}


def test_under_a_small_size_limit_samples_leave_room_for_the_spans(tmp_path):
    script = """
from mxnet import nd
def descend(depth):
    if depth:
        return descend(depth - 1)
    def is_stackless(line):
        return "mxprof_sample" in line and '"running"' in line and '"stack"' not in line
    while not any(map(is_stackless, open("profile.json"))):
        sum(range(100_000))
descend(300)
nd.ones(3).wait_to_read()
"""
    run = attached(tmp_path, script, MXPROF_MAX_SIZE="300kB")
    assert run.trace.only("operator") and "have no stack" in " ".join(summary_of(run.path)["notes"])


def test_nothing_is_sampled_while_capture_is_paused(tmp_path):
    script = """
import mxnet as mx
def unseen():
    time.sleep(0.1)
def seen():
    time.sleep(1000)
mx.profiler.pause()
unseen()
mx.profiler.resume()
start(seen)
await_samples(seen="asleep")
"""
    trace = run_script(tmp_path, script).trace
    (pause,) = (event["args"] for event in trace.metadata("mxprof_paused"))
    assert not samples_in(trace, "unseen")
    for sample in (event["args"] for event in trace.metadata("mxprof_sample")):
        end = sample["from"] + sample["us"]
        assert end <= pause["from"] + 0.01 or sample["from"] >= pause["until"] - 0.01


def test_it_takes_no_signal_or_timer_and_interrupts_no_call(tmp_path):
    script = """
import ctypes, gc, signal
import mxnet
def state():
    timers = map(signal.getitimer, (signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF))
    handlers = map(signal.getsignal, (signal.SIGPROF, signal.SIGALRM, signal.SIGVTALRM))
    hooks = sys.gettrace(), sys.getprofile(), sys.getswitchinterval()
    return [*timers, *handlers, *hooks, len(sys._current_frames())]
class Garbage:
    def __del__(self):
        print("finalized")
libc, garbage = ctypes.CDLL(None), Garbage()
garbage.itself = garbage
gc.disable()
del garbage
def naps():  # C does not try again after an interruption, as Python does
    return libc.usleep(100_000), libc.poll(None, 0, 100)
results = {naps()}
while sys.argv[1:] and ("naps", "asleep") not in sampled():
    results.add(naps())
print(results, state())
"""
    plain = profile(tmp_path, AWAIT_SAMPLES + script, **OFF)
    run = profile(tmp_path, AWAIT_SAMPLES + script, "sampled", MXPROF_SAMPLE_RATE=10_000)
    assert run.stdout == plain.stdout and run.stdout.startswith("{(0, 0)}")


@pytest.mark.slow
def test_it_survives_what_changes_under_it_and_invents_no_name(tmp_path):
    script = """
def descend(depth):
    return descend(depth - 1) if depth else time.sleep(0.001)
def counts():
    yield from range(50)
def makes_code():
    scope = {"secret": "not a name"}
    exec("def made(): return sum(range(500))", scope)
    scope.pop("made")()
def churn():
    threads = [threading.Thread(target=makes_code) for _ in range(5)]
    for thread in threads: thread.start()
    descend(3000), sum(counts()), makes_code()
    for thread in threads: thread.join()
def at_the_end():  # starts no threads: as Python 3.11.2 ends, that crashes it even unprofiled
    while True: descend(3000), sum(counts()), makes_code()
sys.setrecursionlimit(5000)
for number in range(300):
    churn()
    if number % 50 == 0:
        if not os.fork():
            churn()
            os._exit(0)
        assert os.wait()[1] == 0
start(at_the_end)
await_samples(descend="asleep")
"""
    run = attached(tmp_path, AWAIT_SAMPLES + script, MXPROF_SAMPLE_RATE=10_000)
    trace, source = run.trace, run.script.read_text()
    frames = [event["args"] for event in trace.metadata("mxprof_frame")]
    for frame in (frame for frame in frames if frame.get("path") == "script.py"):
        assert frame["function"][0] == "<" or f"def {frame['function']}(" in source
    deepest = max(map(trace.frames_of, samples_in(trace, "descend")), key=len)
    assert len(deepest) == 1025 and deepest[0]["function"] == "(outer frames)"
    assert "not a name" not in run.path.read_text() and not run.warnings


def test_an_unknown_python_has_one_note_and_still_has_stacks(tmp_path):
    script = """
        import mxprof.capture.python_layouts as layouts
        layouts.LAYOUTS.clear()
        from mxnet import nd
        def work():
            nd.ones(3).wait_to_read()  # queues
        work()  # calls
    """
    run = profile(tmp_path, script)
    trace = run.trace
    assert run.stderr.count("Python is not sampled") == 1 and not trace.metadata("mxprof_sample")
    assert trace.metadata("mxprof_info")[-1]["args"]["sample_rate"] == 0
    lines = [("<module>", run.src("# calls")), ("work", run.src("# queues"))]
    assert trace.lines_of(trace.only("operator")) == lines
