"""Where the extension cannot be built, traces are still read and MXNet profiles itself."""

import json
import shutil
import sys
import zipfile

from harness import clean_env, run_command


def build_wheel(folder, checkout, *launcher, **variables):
    """Return the name of the wheel, having checked that it lacks only the extension."""
    command = [*launcher, sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", folder]
    done = run_command(checkout, command, clean_env(**variables))
    assert done.returncode == 0, done.stdout + done.stderr
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {"mxprof.pth", "mxprof/bootstrap.py"} <= set(names)
    assert not [name for name in names if name.endswith(".so")]
    return wheel.name


def test_without_a_compiler(new_environment, sdist, check_commands):
    environment = new_environment()
    no_programs = {"PATH": environment.folder, "CC": None, "CXX": None}
    # pip would reuse the wheel that another test built from the same file.
    environment.install("--no-cache-dir", sdist, **no_programs)
    assert not list(environment.site_packages.glob("mxprof/_native*.so"))
    check_commands(environment)

    environment.add_mxnet()
    run = environment.run_main_job()
    (warning,) = run.warnings
    assert "compiler" in warning
    built_in = json.loads(run.path.read_text())
    assert built_in["traceEvents"] and "otherData" not in built_in


def test_with_a_c_compiler_but_none_for_cpp(tmp_path, new_checkout):
    compiler = tmp_path / "c-only"
    refuse_cpp = 'case "$*" in *.cc*|*.cpp*) echo "cannot execute cc1plus" >&2; exit 1;; esac'
    compiler.write_text(f'#!/bin/sh\n{refuse_cpp}\nexec {shutil.which("cc")} "$@" -O0 -g0\n')
    compiler.chmod(0o755)
    build_wheel(tmp_path, new_checkout(), CC=compiler, CXX=tmp_path / "absent")


def test_another_architecture_gets_a_pure_wheel(tmp_path, new_checkout):
    name = build_wheel(tmp_path, new_checkout(), "setarch", "i686")
    assert name.endswith("-py3-none-any.whl")
