"""Each way to install gives a working profiler, and uninstalling takes all of it away."""

import configparser

import pytest
from packaging.requirements import Requirement

from harness import ROOT

DEBIAN_PYTHON = "/usr/bin/python3"


def lowest_requirements():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    lines = config["options"]["install_requires"].strip().splitlines()
    assert all(">=" in str(Requirement(line).specifier) for line in lines)
    return [line.replace(">=", "==", 1) for line in lines]


def check_uninstall(environment):
    environment.uninstall("mxprof")
    assert list(environment.prefix.rglob("*mxprof*")) == []
    after = environment.run("python", "-c", "print('fine')", MXNET_PROFILER_AUTOSTART="1")
    assert (after.stdout, after.stderr) == ("fine\n", "")


def test_sdist_and_git_url_on_the_oldest_python_with_the_oldest_dependencies(
    new_environment, sdist, repository, quick_compiler
):
    """The Python that runs these tests has built the wheel from the sdist too."""
    environment = new_environment("3.7")
    environment.add_mxnet()
    for source in (sdist, f"git+{repository.as_uri()}"):
        environment.install("--no-cache-dir", source, *lowest_requirements(), **quick_compiler)
        environment.check_main_job()
        check_uninstall(environment)


def test_editable(new_environment, new_checkout, quick_compiler):
    environment, checkout = new_environment(), new_checkout()
    environment.install("--editable", checkout, **quick_compiler)
    environment.add_mxnet()
    environment.check_main_job()
    where = environment.run("python", "-c", "import mxprof; print(mxprof.__file__)")
    assert where.stdout == f"{checkout / 'agent' / '__init__.py'}\n"
    check_uninstall(environment)


def test_wheel_beside_debians_sitecustomize(new_environment, wheel):
    environment = new_environment(DEBIAN_PYTHON)
    environment.install(wheel)
    environment.add_mxnet()
    environment.check_main_job()
    code = "import sys; print(sys.modules['sitecustomize'].__file__)"
    theirs = environment.run("python", "-c", code, MXNET_PROFILER_AUTOSTART="1")
    assert theirs.stdout.startswith("/usr/lib/python3")
    check_uninstall(environment)


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.11", "3.12", "3.13"])
def test_the_wheel_and_its_commands_on_each_python(new_environment, wheel, check_commands, version):
    environment = new_environment(version)
    environment.install(wheel, *(lowest_requirements() if version == "3.8" else ()))
    started = environment.run("python", "-c", "import mxprof._native", MXNET_PROFILER_AUTOSTART="1")
    assert started.stderr == ""
    check_commands(environment)
