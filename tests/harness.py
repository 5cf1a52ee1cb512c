"""Runs real programs under the agent, in subprocesses, and loads what they leave."""

import collections
import contextlib
import gzip
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = ROOT / "tests" / "scripts"
TIMEOUT = 240

# A shell starts background jobs with SIGINT ignored, and their children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def mxnet_release():
    return tuple(int(part) for part in metadata.version("mxnet").split(".")[:2])


def clean_env(**variables):
    """This environment without profiler settings, plus `variables` (None unsets)."""
    # Unbuffered output would hide lost output, and compiling each import triples the tests' time.
    ours = ("MXPROF_", "MXNET_", "DMLC_", "PYTEST_", "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE")
    env = {key: value for key, value in os.environ.items() if not key.startswith(ours)}
    env.update(variables)
    return {key: str(value) for key, value in env.items() if value is not None}


def profiled_env(**variables):
    return clean_env(**{"MXNET_PROFILER_AUTOSTART": "1", **variables})


def script_in(folder, script):
    """Put a file of tests/scripts (a name ending .py), or source text, in `folder`."""
    if script.endswith(".py"):
        path, text = folder / Path(script).name, (SCRIPTS / script).read_text()
    else:
        path, text = folder / "script.py", textwrap.dedent(script).lstrip("\n")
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

    def only(self, cat, name=None):
        (span,) = self.spans(cat, name)
        return span

    def roles(self):
        """The last word on each process's role, by pid."""
        return {info["pid"]: info["args"]["role"] for info in self.metadata("mxprof_info")}

    def stays(self):
        return [event["args"] for event in self.metadata("mxprof_process")]

    def metadata(self, name):
        return [e for e in self.events if e["ph"] == "M" and e["name"] == name]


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
    command = [sys.executable, script_in(folder, script).name, *arguments]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    env = profiled_env(**variables)
    with subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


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


def profile(folder, script, *arguments, status=0, **variables):
    """Run `script` in `folder` with the agent on, and check its status (None accepts any)."""
    path = script_in(folder, script)
    command = [sys.executable, path.name, *arguments]
    run = Run(folder, path, run_command(folder, command, profiled_env(**variables)))
    assert status in (None, run.status), f"status {run.status}\n{run.stderr}"
    return run


def unprofiled(folder, script, *arguments, **options):
    return profile(folder, script, *arguments, **{"MXNET_PROFILER_AUTOSTART": None, **options})


def mxprof(folder, *arguments, **variables):
    """Run the mxprof command."""
    command = [sys.executable, "-m", "mxprof", *arguments]
    return run_command(folder, command, clean_env(**variables))
