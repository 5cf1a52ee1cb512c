"""These tests need a CUDA build of MXNet, as `make test-gpu` installs it."""

import sys
from pathlib import Path

import pytest
from gpu import simulated
from synthetic import summary_of

import harness


@pytest.fixture(scope="session")
def simulator():
    assert "-cu" in harness.mxnet_distribution().metadata["Name"], "run `make test-gpu`"
    return simulated.build(Path(sys.prefix) / "simulator")


@pytest.fixture(scope="session")
def on_gpu(simulator, tmp_path_factory):
    """Runs a script as `harness.profile` does. The run also has the device's `log`."""

    def run(script, *arguments, **variables):
        folder = tmp_path_factory.mktemp("gpu")
        path = folder / "device.log"
        device = {"LD_LIBRARY_PATH": simulator, "SIM_LOG": path}
        done = harness.profile(folder, script, *arguments, **device, **variables)
        assert "simulator:" not in done.stderr
        done.log = simulated.Log(path) if path.exists() else None
        done.summary = summary_of(done.path) if done.path.exists() else None
        return done

    return run
