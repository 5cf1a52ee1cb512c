"""Runs real programs under the agent, in subprocesses, and loads what they leave."""

import collections
import contextlib
import functools
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ROOT / "tests" / "scripts"
STARTUP = ROOT / "tests" / "startup"
TIMEOUT = 240
# What runs the profiled programs. It may be one that cannot run pytest or the reader.
PYTHON = os.path.abspath(os.environ.get("PROGRAM_PYTHON") or sys.executable)
OFF = {"MXNET_PROFILER_AUTOSTART": None}

# For a script that must not go on before the writer has caught up.
AWAIT_TRACE = """
import time
def await_trace(is_ready):
    while not is_ready(open("profile.json").read()):
        time.sleep(0.01)
"""

# nohup and a shell's background jobs ignore these. Children would inherit that, but not a handler.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


@functools.lru_cache(maxsize=None)
def mxnet_distribution():
    """Builds have names of their own, such as mxnet-mkl."""
    folders = [str(path) for path in Path(PYTHON).parents[1].glob("lib/python*/site-packages")]
    found = metadata.distributions(path=folders + sys.path)
    return next(d for d in found if d.metadata["Name"].startswith("mxnet"))


def mxnet_release():
    return tuple(int(part) for part in mxnet_distribution().version.split(".")[:2])


@functools.lru_cache(maxsize=None)
def python_release():
    code = "import sys; print(*sys.version_info[:2])"
    return tuple(map(int, subprocess.check_output([PYTHON, "-S", "-c", code]).split()))


def clean_env(**variables):
    """This environment without profiler settings, plus `variables` (None unsets)."""
    # Unbuffered output would hide lost output, and compiling each import triples the tests' time.
    ours = ("MXPROF_", "MXNET_", "DMLC_", "PYTEST_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    env.update(variables)
    return {key: str(value) for key, value in env.items() if value is not None}


def program_env(**variables):
    """For a program that imports MXNet, with what makes that quicker and steadier."""
    settings = {
        "PYTHONPATH": STARTUP,
        "SETUPTOOLS_USE_DISTUTILS": "stdlib",  # or MXNet's use of distutils imports setuptools
        "OMP_NUM_THREADS": 1,  # on a busy machine, OpenMP's threads spin while they wait
    }
    return clean_env(**{**settings, **variables})


def profiled_env(**variables):
    return program_env(**{"MXNET_PROFILER_AUTOSTART": "1", **variables})


def cache_generated_code():
    """Where that fails, the tests are only slower, or will say themselves what is wrong."""
    code = (
        "import os, sitecustomize as cache\n"
        "if not os.path.exists(cache.CACHE): import mxnet; cache.save()"
    )
    run_command(ROOT, [PYTHON, "-c", code], program_env())


def compile_c(folder, source, *flags):
    """Build a library, or with flags anything, from a file of tests/native or from source text."""
    path = ROOT / "tests" / "native" / source if source.endswith(".c") else folder / "source.c"
    if not source.endswith(".c"):
        path.write_text(source)
    output = folder / f"{path.stem}{'' if flags else '.so'}"
    command = ["cc", "-D_GNU_SOURCE", path, "-o", output, *(flags or ("-shared", "-fPIC"))]
    subprocess.run(command, check=True)
    return output


def script_in(folder, script):
    """Put a file of tests/scripts (a name ending .py), or source text, in `folder`."""
    if script.endswith(".py"):
        path, text = folder / Path(script).name, (SCRIPTS / script).read_text()
    else:
        path, text = folder / "script.py", textwrap.dedent(script).lstrip("\n")
    # Another process of the same test may be reading it.
    if not path.exists() or path.read_text(encoding="utf-8") != text:
        path.write_text(text, encoding="utf-8")
    return path


class Trace:
    """A trace loaded by the standard JSON parser, so that it must be valid."""

    def __init__(self, path):
        self.path = Path(path)
        raw = self.path.read_bytes()
        document = json.loads((gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw).decode())
        self.events = document["traceEvents"]
        self.other = document["otherData"]

    def spans(self, cat=None, name=None):
        return [
            event
            for event in self.events
            if event["ph"] == "X" and cat in (None, event["cat"]) and name in (None, event["name"])
        ]

    def counts(self, cat="operator"):
        return collections.Counter(span["name"] for span in self.spans(cat))

    def all_counts(self, cat="operator"):
        """Of the spans that ended, with those that are only in the totals."""
        counts = collections.Counter(
            span["name"] for span in self.spans(cat) if not span["args"].get("unfinished")
        )
        for total in (event["args"] for event in self.metadata("mxprof_totals")):
            counts[total["name"]] += total["count"] * (total["cat"] == cat)
        return +counts

    def only(self, cat, name=None):
        (span,) = self.spans(cat, name)
        return span

    def roles(self):
        """The last word on each process's role, by pid."""
        return {info["pid"]: info["args"]["role"] for info in self.metadata("mxprof_info")}

    def recordings(self):
        return [event["args"] for event in self.metadata("mxprof_process")]

    def metadata(self, name):
        return [e for e in self.events if e["ph"] == "M" and e["name"] == name]

    @functools.cached_property
    def _frames(self):
        return {(e["pid"], e["args"]["id"]): e["args"] for e in self.metadata("mxprof_frame")}

    def frames_of(self, event):
        """Outermost first."""
        frames, number = [], event["args"].get("stack")
        while number:
            frames.insert(0, self._frames[event["pid"], number])
            number = frames[0].get("parent")
        return frames

    def lines_of(self, event, path="script.py"):
        """The function and the `src` of each of the event's frames that is in `path`."""
        frames = [frame for frame in self.frames_of(event) if frame.get("path") == path]
        return [(frame["function"], f"{path}:{frame['line']}") for frame in frames]


class Run:
    def __init__(self, folder, script, completed):
        self.folder, self.script = folder, script
        self.status = completed.returncode
        self.stdout, self.stderr = completed.stdout, completed.stderr
        self.path = folder / "profile.json"

    @property
    def trace(self):
        return Trace(self.path)

    @property
    def warnings(self):
        return [line for line in self.stderr.splitlines() if line.startswith("mxprof: warning")]

    def src(self, marker):
        """The `src` of the script's one line that contains `marker`."""
        lines = self.script.read_text(encoding="utf-8").splitlines()
        (number,) = [n for n, line in enumerate(lines, 1) if marker in line]
        return f"{self.script.name}:{number}"


def warnings_of(summary):
    """Of a real run, without the one that only says that other tests ran beside it."""
    found = summary["findings"]
    return [f for f in found if f["severity"] == "warning" and f["kind"] != "cpu-starved"]


def end_of(span):
    return span["ts"] + span["dur"]


def encloses(outer, inner):
    """Times have three decimals, which floats round."""
    return outer["ts"] <= inner["ts"] + 1e-3 and end_of(inner) <= end_of(outer) + 1e-3


def wait_until(condition, what):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def running(folder, script, *arguments, **variables):
    """The profiled process, with pipes. It is killed if it outlives the block."""
    command = [PYTHON, script_in(folder, script).name, *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = profiled_env(**variables)
    with subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def stop_when(process, condition, what):
    """Stop the process at a moment when `condition` holds, so that a kill tears no write."""

    def holds():
        assert process.poll() is None, process.stderr.read()
        process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(OSError, ValueError):  # not there yet, or stopped in mid-write
            if condition():
                return True
        process.send_signal(signal.SIGCONT)
        return False

    wait_until(holds, what)


def run_command(folder, command, env):
    return subprocess.run(
        [str(part) for part in command],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=TIMEOUT,
    )


def profile(folder, script, *arguments, status=0, python=PYTHON, **variables):
    """Run `script` in `folder` with the agent on, and check its status (None accepts any)."""
    path = script_in(folder, script)
    command = [python, path.name, *arguments]
    run = Run(folder, path, run_command(folder, command, profiled_env(**variables)))
    assert status in (None, run.status), f"status {run.status}\n{run.stderr}"
    return run


def unprofiled(folder, script, *arguments, **options):
    return profile(folder, script, *arguments, **{**OFF, **options})


_fork_servers = {}


def _run_in_fork(folder, script, arguments, status, server_variables, child_variables):
    key = frozenset(server_variables.items())
    if key not in _fork_servers:
        home = Path(tempfile.mkdtemp(prefix="mxprof-test-"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command, env = [PYTHON, STARTUP / "fork_server.py"], program_env(**server_variables)
        _fork_servers[key] = home, subprocess.Popen(command, cwd=home, env=env, **pipes)
    home, server = _fork_servers[key]
    path = script_in(folder, script)
    shutil.copy(path, home)  # a line's name is relative to the folder in which the run began
    command = [path.name, *map(str, arguments)]
    request = json.dumps([str(folder), TIMEOUT, command, child_variables])
    print(request, file=server.stdin, flush=True)
    pid, code = map(int, server.stdout.readline().split())
    output = ((home / name).read_text(errors="replace") for name in ("stdout", "stderr"))
    run = Run(folder, path, subprocess.CompletedProcess(command, code, *output))
    if (home / f"{pid}.json").exists():
        shutil.move(home / f"{pid}.json", run.path)
    assert status in (None, run.status), f"status {run.status}\n{run.stderr}"
    return run


def forked(folder, script, *arguments, status=0, **variables):
    """As `profile`, in a fork of a profiled process that has only imported MXNet. For the hooks.

    The trace has this one process, whose role is `fork`, and there is no summary at exit. Each new
    set of `variables` costs an import.
    """
    on = {"MXNET_PROFILER_AUTOSTART": 1, "MXPROF_OUTPUT": "{pid}.json", "MXPROF_QUIET": 1}
    server_variables = {} if variables == OFF else {**on, **variables}
    return _run_in_fork(folder, script, arguments, status, server_variables, None)


def attached(folder, script, *arguments, status=0, **variables):
    """As `profile`, by `mxprof.attach()` in a fork of a process that has only imported MXNet.

    For the writer: it is a run of its own, and `variables` may be any of the agent's.
    """
    given = {name: str(value) for name, value in variables.items() if value is not None}
    return _run_in_fork(folder, script, arguments, status, {}, given)


def stop_fork_servers():
    for home, server in _fork_servers.values():
        server.communicate()
        shutil.rmtree(home)


def mxprof(folder, *arguments, python=sys.executable, **variables):
    """Run the mxprof command."""
    command = [python, "-m", "mxprof", *arguments]
    return run_command(folder, command, program_env(**variables))
