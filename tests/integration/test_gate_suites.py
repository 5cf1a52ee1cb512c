"""The gate on real pytest runs, test by test."""

import json
import sys
from xml.etree import ElementTree

import pytest

from harness import mxprof, program_env, run_command

SUITE = """\
import os
import pytest
from mxnet import autograd, gluon, nd

TRAITS = os.environ["TRAITS"].split()

@pytest.fixture
def x():
    return nd.ones((2, 4)) + sum(nd.ones(1).asscalar() for _ in TRAITS)

if "removed" not in TRAITS:
    def test_first():
        net = gluon.nn.Dense(4)
        net.initialize()
        net(nd.random.uniform(shape=(2, 4))).sum().asscalar()

def test_metric(x):
    for _ in range(1 + 100 * ("syncs" in TRAITS)):
        x.sum().asscalar()  # metric

def test_train(x):
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(21 if "wider" in TRAITS else 20), gluon.nn.Dense(2))
    net.initialize()
    net.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd")
    for _ in range(5):
        with autograd.record():
            loss = net(x).sum()
        loss.backward()
        trainer.step(2)
        loss.asscalar()

def test_memory():
    parts = []
    for _ in range(4):
        parts.append(nd.ones(100_000))
        parts = parts if "memory" in TRAITS else []

def test_error():
    with pytest.raises(Exception):
        (nd.random.normal(0, -1, shape=2) + 1).asnumpy()

if "added" in TRAITS:
    def test_new():
        nd.ones(10**6).asnumpy()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suite")
    (folder / ".git").mkdir()
    (folder / "test_it.py").write_text(SUITE)
    for name, traits, flags in (
        ("base", "", []),
        ("other", "added removed", ["-n2"]),
        ("worse", "syncs wider memory removed", []),
    ):
        env = program_env(TRAITS=traits, MXPROF_OUTPUT=f"{name}.json")
        done = run_command(folder, [sys.executable, "-m", "pytest", "--mxprof", *flags], env)
        assert done.returncode == 0, done.stdout
    assert mxprof(folder, "baseline", "--no-times", "base.json").returncode == 0
    return folder


def diff(folder, *arguments, status=0):
    done = mxprof(folder, "diff", *arguments, "--format=json")
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("base", ["base.json", "mxprof-baseline.json"])
def test_added_and_removed_tests_and_fixtures_do_not_fail(folder, base):
    found = diff(folder, base, "other.json")
    assert (found["per"], found["changes"], len(found["tests"])) == ("test", [], 4)
    assert all(any(test in note for note in found["notes"]) for test in ("test_new", "test_first"))


@pytest.mark.parametrize("base", ["base.json", "mxprof-baseline.json"])
def test_each_regression_names_its_test(folder, base):
    found = diff(folder, base, "worse.json", "--junit=junit.xml", status=1)
    named = {(c["test"].partition("::")[2], c["kind"]): c for c in found["regressions"]}
    assert {test for test, _ in named} == {"test_metric", "test_train", "test_memory"}
    assert {("test_train", "work"), ("test_memory", "memory")} <= set(named)
    assert named["test_memory", "memory"]["src"] == "test_it.py:37"
    syncs = named["test_metric", "syncs"]
    assert (syncs["base"], syncs["head"], syncs["src"]) == (1, 101, "test_it.py:19")
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    assert sum(case.find("failure") is not None for case in cases) == 3


def test_the_budgets_of_a_step_still_apply(folder):
    (broken,) = diff(folder, "--head", "other.json", "--max-syncs=0", status=1)["regressions"]
    assert (broken["name"], broken["phase"]) == ("max_syncs", "train")
