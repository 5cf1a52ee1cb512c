"""The .pth file and the sitecustomize module start the agent, and disturb nothing else."""

import pytest

OUR_MODULES = "import sys; print([name for name in sys.modules if 'mxprof' in name])"


@pytest.fixture(scope="module")
def elsewhere(new_environment, wheel):
    """An environment with mxprof in a folder whose .pth files Python does not read."""
    environment = new_environment()
    environment.install("--target", "libraries", wheel)
    environment.add_mxnet()
    return environment


def python_path(environment, *more):
    libraries = environment.folder / "libraries"
    return ":".join(map(str, [libraries / "mxprof" / "sitecustomize", libraries, *more]))


def their_sitecustomize(folder, text):
    (folder / "sitecustomize.py").write_text(text)
    return folder


def test_nothing_is_imported_while_the_variable_is_unset(installed, elsewhere):
    assert installed.run("python", "-c", OUR_MODULES).stdout == "[]\n"
    done = elsewhere.run("python", "-c", OUR_MODULES, PYTHONPATH=python_path(elsewhere))
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_pth_beside_a_sitecustomize(installed, tmp_path):
    theirs = their_sitecustomize(tmp_path, f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    installed.check_main_job(PYTHONPATH=theirs)
    assert (tmp_path / "ran").exists()


def test_sitecustomize_alone_starts_the_agent(elsewhere):
    elsewhere.check_main_job(PYTHONPATH=python_path(elsewhere))


def test_pth_and_sitecustomize_together_start_one_agent(installed):
    installed.check_main_job(PYTHONPATH=installed.site_packages / "mxprof" / "sitecustomize")


@pytest.mark.parametrize("variable", [None, "1"])
def test_the_shadowed_sitecustomize_runs_once_and_keeps_its_name(
    elsewhere, installed, tmp_path, variable
):
    theirs = their_sitecustomize(tmp_path, "import sys; print('ran'); sys.path.append('added')")
    second_copy = installed.site_packages / "mxprof" / "sitecustomize"
    path = python_path(elsewhere, second_copy, theirs)
    code = "import sitecustomize, sys; print(sitecustomize.__file__, *sys.path[1:5], sys.path[-1])"
    done = elsewhere.run("python", "-c", code, PYTHONPATH=path, MXNET_PROFILER_AUTOSTART=variable)
    assert done.stdout.split() == ["ran", f"{theirs}/sitecustomize.py", *path.split(":"), "added"]
    assert done.stderr == ""


def test_an_error_in_the_shadowed_sitecustomize_is_reported(elsewhere, tmp_path):
    path = python_path(elsewhere, their_sitecustomize(tmp_path, "import absent_module"))
    done = elsewhere.run("python", "-c", OUR_MODULES, PYTHONPATH=path, MXNET_PROFILER_AUTOSTART="1")
    assert "Error in sitecustomize" in done.stderr and "absent_module" in done.stderr
    assert "mxprof.bootstrap" in done.stdout


def test_sitecustomize_without_the_package_says_what_to_do(elsewhere, tmp_path):
    ours = python_path(elsewhere).split(":")[0]
    path = f"{ours}:{their_sitecustomize(tmp_path, 'print(1)')}"
    done = elsewhere.run("python", "-c", "print(2)", PYTHONPATH=path, MXNET_PROFILER_AUTOSTART="1")
    assert done.stdout == "1\n2\n"
    (warning,) = done.stderr.splitlines()
    assert warning.startswith("mxprof: warning:") and "PYTHONPATH" in warning
