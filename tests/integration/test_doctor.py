"""`mxprof doctor`."""

import json

import pytest

from harness import PYTHON, mxprof


def checks(done):
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


@pytest.mark.core
def test_every_hook_attaches(tmp_path):
    done = mxprof(tmp_path, "doctor", "--format", "json", python=PYTHON, MXNET_PROFILER_AUTOSTART=1)
    assert done.returncode == 0, done.stdout
    found = checks(done)
    found["native hooks"]["detail"] = found["native hooks"]["detail"].split(", ")
    assert {check["status"] for check in found.values()} == {"ok"}
    assert {"engine", "memory", "segments"} <= set(found["native hooks"]["detail"])
    assert "mxprof.pth" in found["start-up hook"]["detail"] and not list(tmp_path.iterdir())


def test_a_numpy_without_the_old_aliases_gets_its_fix(tmp_path):
    # The real MXNet, on this NumPy made to look as 1.24 does to it.
    (tmp_path / "sitecustomize.py").write_text(
        "import numpy\nnumpy.__version__ = '1.24.4'\ndel numpy.__deprecated_attrs__['bool']\n"
    )
    done = mxprof(tmp_path, "doctor", PYTHONPATH=tmp_path, MXPROF_STEP="1:")
    assert done.returncode == 2
    assert 'pip install "numpy<1.24"' in done.stdout and "Did you mean MXPROF_STEPS" in done.stdout
