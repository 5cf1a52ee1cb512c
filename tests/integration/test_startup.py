"""The variables that switch the agent on and off, and the built-in profiler with it."""

import json

import pytest

from harness import (
    OFF,
    PYTHON,
    compile_c,
    forked,
    profile,
    profiled_env,
    program_env,
    run_command,
    unprofiled,
)

ONE_EXP = "from mxnet import nd\nnd.exp(nd.ones(1)).wait_to_read()\n"
SHOW_VARIABLE = "import os\nos.system('echo $MXNET_PROFILER_AUTOSTART')\n"
LOADS_LIBRARY = """
#include <dlfcn.h>
int main(int count, char **arguments) {
    return ((int (*)(void))dlsym(dlopen(arguments[1], RTLD_LAZY), "MXNDArrayWaitAll"))();
}
"""
CHILDREN = """
import os, subprocess, sys
import mxnet
print(repr(os.environ["MXNET_PROFILER_AUTOSTART"]))
tool = [sys.argv[1], mxnet.base._LIB._name]
python = [sys.executable, "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1]).MXNDArrayWaitAll()"]
print(
    os.system(" ".join(tool)),
    subprocess.call(tool, env=dict(os.environ, MORE="1")),
    os.waitpid(os.posix_spawn(tool[0], tool, os.environ), 0)[1]
    if sys.version_info >= (3, 8) else os.spawnve(os.P_WAIT, tool[0], tool, os.environ),
    subprocess.call([*python, tool[1]]),
)
"""


@pytest.mark.parametrize("value", [pytest.param("true", marks=pytest.mark.core), ' "ON"\r', "1"])
def test_it_is_on_but_not_for_a_child_that_loads_the_library_alone(tmp_path, value):
    tool = compile_c(tmp_path, LOADS_LIBRARY, "-ldl")
    run = profile(tmp_path, ONE_EXP + CHILDREN, tool, MXNET_PROFILER_AUTOSTART=value)
    assert run.stdout == f"{value!r}\n0 0 0 0\n"
    assert run.trace.counts()["exp"] == 1 and not run.warnings


def test_a_child_is_switched_by_the_variables_that_it_is_given(tmp_path):
    script = """
        import os, subprocess, sys
        code = (
            "import ctypes, os, mxprof.bootstrap as start; getenv = ctypes.CDLL(None).getenv;"
            "getenv.restype = ctypes.c_char_p; name = 'MXNET_PROFILER_AUTOSTART';"
            "print(start._is_on, os.environ.get(name), getenv(name.encode()))"
        )
        subprocess.run([sys.executable, "-c", code])
        os.environ["MXPROF_DISABLE"] = "On"
        subprocess.run([sys.executable, "-c", code])
        del os.environ["MXPROF_DISABLE"], os.environ["MXNET_PROFILER_AUTOSTART"]
        subprocess.run([sys.executable, "-c", code])
    """
    lines = profile(tmp_path, script).stdout.splitlines()
    assert lines == ["True 1 b'+00'", "False 1 b'1'", "False None None"]


@pytest.mark.parametrize("value, warnings", [("false", 0), ("0", 0), ("maybe", 1)])
def test_off_is_only_hidden_from_the_library(tmp_path, value, warnings):
    modules = ["wrapt", "mxprof.capture.hooks", "mxprof._native"]
    loaded = f"import sys\nprint(*(name in sys.modules for name in {modules}))"
    run = profile(tmp_path, ONE_EXP + SHOW_VARIABLE + loaded, MXNET_PROFILER_AUTOSTART=value)
    assert run.stdout == f"{value}\nFalse False False\n" and not run.path.exists()
    assert len(run.warnings) == warnings


@pytest.mark.parametrize(
    "first", [pytest.param("", marks=pytest.mark.core), "import wrapt"], ids=["later", "earlier"]
)
def test_the_programs_own_wrapt_is_whole(tmp_path, first):
    script = f"""
        {first}
        import sys
        from mxnet import nd
        print("wrapt" in sys.modules)
        import wrapt.wrappers
        doubled = lambda wrapped, instance, args, kwargs: 2 * wrapped(*args, **kwargs)
        wrapt.wrap_function_wrapper(nd.NDArray, "asnumpy", doubled)
        print(nd.ones(1).asnumpy(), wrapt.wrappers.__name__, wrapt.synchronized.__name__)
    """
    run = profile(tmp_path, script)
    assert run.stdout == f"{bool(first)}\n[2.] wrapt.wrappers synchronized\n"
    assert run.trace.counts("blocking") == {"asnumpy": 1} and not run.warnings


@pytest.mark.parametrize("library", ["wrapt", "psutil", "_cffi_backend"])
def test_a_broken_dependency_is_one_warning(tmp_path, library):
    (tmp_path / f"{library}.py").write_text("raise ImportError('half installed')")
    (warning,) = profile(tmp_path, ONE_EXP).warnings
    assert "the agent cannot load" in warning and "Install mxprof again" in warning


def test_without_mxnet_a_process_gains_a_run_id_and_nothing_else(tmp_path):
    code = (
        "import json, os, sys, importlib.util; importlib.util.find_spec('mxnet');"
        "print(json.dumps([[*os.environ], [*sys.modules], os.listdir('/proc/self/task')]))"
    )
    (on_env, on_modules, threads), (off_env, off_modules, _) = (
        json.loads(run_command(tmp_path, [PYTHON, "-c", code], env).stdout)
        for env in (profiled_env(), program_env())
    )
    assert set(on_env) - set(off_env) == {"MXNET_PROFILER_AUTOSTART", "MXPROF_RUN"}
    assert not [name for name in off_modules if name.startswith("mxprof")]
    ours = {f"mxprof.{name}" for name in ("bootstrap", "variables", "import_watch", "originals")}
    assert set(on_modules) - set(off_modules) - {"atexit"} == {"mxprof", *ours}
    assert len(threads) == 1 and not list(tmp_path.iterdir())


def test_disabled_leaves_the_built_in_profiler_alone(tmp_path):
    run = profile(tmp_path, ONE_EXP, MXPROF_DISABLE=1)
    assert "otherData" not in json.loads(run.path.read_text()) and "mxprof" not in run.stderr


@pytest.mark.parametrize("before", ["", "import mxnet\n"], ids=["in time", "late"])
def test_attach(tmp_path, before):
    run = unprofiled(
        tmp_path, before + "import mxprof\nmxprof.attach()\nmxprof.attach()\n" + ONE_EXP
    )
    assert run.trace.counts()["exp"] == run.trace.counts("dispatch")["exp"] == 1
    assert ("came after MXNet" in run.stderr) == bool(before) and not run.warnings


def test_each_bad_value_is_one_warning_and_the_default_applies(tmp_path):
    bad = {
        "MXNET_PROFILER_MODE": "all",
        "MXPROF_OUTPUT": "{date}.json",
        "MXPROF_START": "later",
        "MXPROF_STEPS": "-3:",
        "MXPROF_MAX_SIZE": "big",
        "MXPROF_QUIET": "hush",
        "MXPROF_DISABLE": "perhaps",
        "MXPROF_ENGINE": "steam",
        "MXPROF_OUPTUT": "x.json",
    }
    child = (
        "import subprocess, sys\nsubprocess.run([sys.executable, '-c', 'import mxnet'], check=True)"
    )
    run = profile(tmp_path, ONE_EXP + child, **bad)
    assert sorted(line.split()[2].split("=")[0] for line in run.warnings) == sorted(bad)
    assert "Did you mean MXPROF_OUTPUT?" in run.stderr
    assert run.trace.counts()["exp"] == 1


def test_settings_are_recorded_and_secrets_are_not(tmp_path):
    run = profile(
        tmp_path,
        "import os\nos.environ['MXNET_EXEC_BULK_EXEC_TRAIN'] = '0'\n" + ONE_EXP,
        *("--epochs", "3", "--api-key", "hush1", "--token=hush2", "s3://me:hush3@bucket"),
        DATABASE_PASSWORD="hush4",
        MXPROF_QUIET="yes",
    )
    (info,) = run.trace.metadata("mxprof_info")
    assert info["args"]["settings"] == {"MXNET_EXEC_BULK_EXEC_TRAIN": "0", "OMP_NUM_THREADS": "1"}
    assert info["args"]["engine"] == "tap" and info["args"]["command"][2:4] == ["--epochs", "3"]
    assert "hush" not in run.path.read_text() and run.stderr == ""


def test_capture_and_reading_share_no_dependencies(tmp_path):
    listing = (
        "import sys\nprint(*{name.partition('.')[0] for name, module in sys.modules.items()"
        " if 'site-packages' in str(getattr(module, '__file__', ''))})"
    )
    off = set(forked(tmp_path, listing, **OFF).stdout.split())
    on = set(profile(tmp_path, ONE_EXP + listing).stdout.split())
    assert {"psutil"} <= on - off <= {"mxprof", "wrapt", "psutil", "cffi", "_cffi_backend"}
    reading = (
        "import sys\nfrom mxprof.commands import main\n"
        "assert main(['report', 'profile.json', '-o', 'report.html']) == 0\n"
        "main(['diff', 'profile.json', 'profile.json'])\n"
        "print({'mxnet', 'numpy', 'mxprof._native'} & set(sys.modules))"
    )
    assert unprofiled(tmp_path, reading).stdout.endswith("set()\n")
