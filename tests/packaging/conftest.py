"""Builds the distributions once, from a copy of the checkout, and makes fresh environments."""

import fcntl
import importlib.metadata
import os
import shutil
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from harness import ROOT, Run, clean_env, run_command, script_in

THIS_PYTHON = "{}.{}".format(*sys.version_info)
OUTSIDE_PYTHON = {"PYTHONPATH": None, "VIRTUAL_ENV": None, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}

MAIN_JOB = """
    import mxnet as mx
    x = mx.nd.ones((200, 200))
    print(mx.nd.dot(x, x).asnumpy()[0, 0])
"""


def succeed(folder, *command, **variables):
    done = run_command(folder, command, clean_env(**{**OUTSIDE_PYTHON, **variables}))
    assert done.returncode == 0, f"{command}: status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def find_python(version):
    return succeed(ROOT, ROOT / "tools" / "find-python", version).stdout.strip()


def link_distribution(name, folder):
    """Link this environment's copy of `name`, and of all that it needs but NumPy, in `folder`."""
    distribution = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    for needed in map(Requirement, distribution.requires or ()):
        if needed.marker is None and needed.name != "numpy":
            link_distribution(needed.name, folder)


class Environment:
    """A fresh virtual environment, and a folder to work in.

    It borrows the pip of another interpreter, since installing one takes longer than the test.
    Without a `pip_owner` it gets its own.
    """

    def __init__(self, root, python, pip_owner):
        self.prefix, self.folder = root / "venv", root / "work"
        self.folder.mkdir()
        succeed(root, python, "-m", "venv", *["--without-pip"] * bool(pip_owner), self.prefix)
        own = self.prefix / "bin" / "python"
        borrowed = [pip_owner, "-m", "pip", "--python", own]
        self.pip_command = borrowed if pip_owner else [own, "-m", "pip"]
        (self.site_packages,) = self.prefix.glob("lib/python*/site-packages")

    def run(self, program, *arguments, **variables):
        return succeed(self.folder, self.prefix / "bin" / program, *arguments, **variables)

    def install(self, *arguments, **variables):
        succeed(self.folder, *self.pip_command, "install", "--no-compile", *arguments, **variables)

    def uninstall(self, name):
        succeed(self.folder, *self.pip_command, "uninstall", "--yes", name)

    def add_mxnet(self):
        """Reach the MXNet that runs these tests through a path entry: it is 200 MB to install."""
        links = self.prefix.with_name("mxnet-links")
        links.mkdir()
        link_distribution("mxnet", links)
        if self.site_packages.parent.name == f"python{THIS_PYTHON}":
            link_distribution("numpy", links)
        else:
            # The rest is pure Python, but may be too new for this interpreter.
            self.install("numpy<1.24", "requests")
        (self.site_packages / "mxnet-links.pth").write_text(f"{links}\n")

    def run_main_job(self, **variables):
        script = script_in(self.folder, MAIN_JOB)
        done = self.run("python", script.name, MXNET_PROFILER_AUTOSTART="1", **variables)
        assert done.stdout == "200.0\n"
        return Run(self.folder, script, done)

    def check_main_job(self, **variables):
        """Profile an unmodified script, check the trace, and return its path."""
        run = self.run_main_job(**variables)
        assert run.warnings == []
        assert run.trace.metadata("mxprof_info")[-1]["args"]["engine"] == "tap"
        (dot,) = run.trace.spans("operator", "dot")
        assert dot["args"]["src"] == run.src("mx.nd.dot")
        return run.path


@pytest.fixture(scope="session")
def new_environment(tmp_path_factory):
    """Makes an Environment on a Python, given by its version or its path."""

    def make(python=sys.executable):
        root = tmp_path_factory.mktemp("environment")
        if os.sep in python:
            assert Path(python).exists(), f"{python} is missing: install it"
            return Environment(root, python, pip_owner=sys.executable)
        interpreter = find_python(python)
        # The pip of 3.7 cannot install in another environment.
        return Environment(root, interpreter, pip_owner=python != "3.7" and interpreter)

    return make


@pytest.fixture(scope="session")
def quick_compiler(tmp_path_factory):
    """Variables with which the core builds sooner. The wheel is built without them."""
    compiler = tmp_path_factory.mktemp("compiler") / "cc"
    compiler.write_text(f'#!/bin/sh\nexec {shutil.which("cc")} "$@" -O0 -g0\n')
    compiler.chmod(0o755)
    return {"CC": compiler}


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """A git repository of the checkout as it stands, uncommitted changes included."""
    copy = tmp_path_factory.mktemp("repository")
    listing = succeed(ROOT, "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    for name in listing.stdout.split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    succeed(copy, "git", "init")
    succeed(copy, "git", "add", ".")
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    succeed(copy, "git", *author, "commit", "--no-verify", "--no-gpg-sign", "-m", "Snapshot")
    return copy


@pytest.fixture(scope="session")
def new_checkout(tmp_path_factory, repository):
    def clone():
        folder = tmp_path_factory.mktemp("checkout")
        succeed(folder, "git", "clone", repository, ".")
        return folder

    return clone


@pytest.fixture(scope="session")
def distributions(new_checkout, tmp_path_factory, worker_id):
    """The folder of the sdist, and of the wheel that is built from it. xdist's workers share it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base if worker_id == "master" else base.parent) / "dist"
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not list(folder.glob("*.whl")):
            succeed(new_checkout(), sys.executable, "-m", "build", "--outdir", folder)
    return folder


@pytest.fixture(scope="session")
def sdist(distributions):
    (path,) = distributions.glob("*.tar.gz")
    return path


@pytest.fixture(scope="session")
def wheel(distributions):
    (path,) = distributions.glob("*.whl")
    return path


@pytest.fixture(scope="session")
def installed(new_environment, wheel):
    """An environment with the wheel and MXNet, for tests that leave it as it is."""
    environment = new_environment()
    environment.install(wheel)
    environment.add_mxnet()
    return environment


@pytest.fixture(scope="session")
def trace(installed, tmp_path_factory):
    return shutil.copy(installed.check_main_job(), tmp_path_factory.mktemp("trace"))


@pytest.fixture(scope="session")
def check_commands(trace):
    """Checks that an environment's commands read a trace that was made elsewhere."""

    def check(environment):
        assert '"dot"' in environment.run("mxprof", "summary", trace, "--format", "json").stdout
        assert "dot" in environment.run("python", "-m", "mxprof", "summary", trace).stdout
        assert environment.run("mxprof", "diff", trace, trace).stdout
        environment.run("mxprof", "report", trace, "-o", "report.html")
        assert "dot" in (environment.folder / "report.html").read_text(encoding="utf-8")

    return check
