"""Operator times from MXNet's own profiler, where the tap cannot attach."""

import pytest

from harness import encloses, mxprof, profile

PRODUCTS = """
import os
from mxnet import nd
x = nd.ones((500, 500))
for _ in range(3):
    nd.dot(x, x)
if not os.fork():
    nd.exp(nd.ones(1)).wait_to_read()
    os._exit(0)
os.wait()
nd.sqrt(x).wait_to_read()
"""
UNKNOWN_RELEASE = "from mxprof.capture import versions\nversions.LAYOUTS.clear()\n"
# The tap finds out only when the program first uses the engine.
UNKNOWN_ENGINE = """
from mxprof.capture import versions
for release, layout in versions.LAYOUTS.items():
    versions.LAYOUTS[release] = layout._replace(start_callback=not layout.start_callback)
"""


def check(run):
    trace = run.trace
    counts = trace.counts()
    assert (counts["dot"], counts["exp"], counts["sqrt"]) == (3, 1, 1)
    assert not {"DeleteVariable", "WaitForVar"} & set(counts)
    call, wait = trace.only("dispatch", "sqrt"), trace.spans("blocking")[-1]
    window = {"ts": call["ts"] - 500, "dur": wait["ts"] + wait["dur"] - call["ts"] + 1000}
    assert encloses(window, trace.only("operator", "sqrt")), "both sources are on one clock"
    info = trace.metadata("mxprof_info")[-1]["args"]
    assert info["engine"] == "builtin" and "no source line" in info["missing"][0]
    assert "built-in profiler" in run.stderr and "no source line" in run.stderr


@pytest.mark.core
def test_forced(tmp_path):
    private = tmp_path / "private"
    private.mkdir()
    run = profile(tmp_path, PRODUCTS, MXPROF_ENGINE="builtin", TMPDIR=private)
    check(run)
    assert not run.warnings and not list(private.iterdir())
    assert "no source line" in mxprof(tmp_path, "summary", "profile.json").stdout


@pytest.mark.parametrize("disguise", [UNKNOWN_RELEASE, UNKNOWN_ENGINE], ids=["release", "engine"])
def test_an_unknown_build(tmp_path, disguise):
    run = profile(tmp_path, disguise + PRODUCTS)
    check(run)
    (warning,) = run.warnings
    assert "does not know this build" in warning
