"""MXNet's own tests of autograd, of the Trainer, and some of Gluon, under pytest."""

from __future__ import annotations

from pathlib import Path

from gate_edits import MARK, Edit, after, before, instead, move, rename, slow_function
from gate_variants import FLOAT64, NEW_SYNC, PEAK, SLOW_FUNCTION, Answer, Program, Variant

AUTOGRAD, TRAINER, GLUON = (f"test_{name}.py" for name in ("autograd", "gluon_trainer", "gluon"))
OF_GLUON = (
    "basic",
    "constant",
    "embedding",
    "lambda",
    "flatten",
    "activations",
    "req",
    "zero_grad",
)
CHOSEN = (AUTOGRAD, TRAINER, *(f"{GLUON}::test_{name}" for name in OF_GLUON))
IN_BASIC, IN_LAMBDA = r"def test_basic\(", r"def test_lambda\("
BASIC, WAIT = r"test_gluon\.py::test_basic$", r"x\.wait_to_read"

REVERSE = "def pytest_collection_modifyitems(items):\n    items.reverse()\n"
NEW_TEST = """

def test_product():
    assert nd.dot(nd.ones((200, 200)), nd.ones((200, 200))).asnumpy().max() == 200
"""
HELPER = "def output_of(block):\n    return block(mx.nd.zeros((32, 2, 10)))"


def write_settings(data: Path, scale: int) -> None:
    """Makes the scratch folder pytest's root, so that node ids are the same in each copy."""
    (data.parent / "pytest.ini").write_text("[pytest]\nfilterwarnings = ignore\n")
    (data.parent / "conftest.py").write_text("")


def first_layer(units: int) -> tuple[Edit, ...]:
    """Of test_basic, where it has 128 units and the next layer twice as many inputs."""
    return (
        Edit(GLUON, rf"({IN_BASIC}(?s:.*?))\b128\b", rf"\g<1>{units}"),
        Edit(GLUON, rf"({IN_BASIC}(?s:.*?))\b256\b", rf"\g<1>{2 * units}"),
    )


def at_top(code: str) -> Edit:
    return after(GLUON, "import tempfile", code, below=r"\A")


PROGRAM = Program(
    title="MXNet's tests, pytest",
    source="mxnet",
    files={
        "models.py": "tests/python/common/models.py",
        **{n: f"tests/python/unittest/{n}" for n in ("common.py", AUTOGRAD, TRAINER, GLUON)},
    },
    command=f"-m pytest -q -p no:cacheprovider -p mxprof.pytest_plugin {' '.join(CHOSEN)}",
    write_data=write_settings,
    environment={
        "MXNET_TEST_SEED": "1",
        "MXNET_MODULE_SEED": "1",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    },
    packages=("pytest", "nose", "scipy"),
    variants={
        "moved": Variant((move(AUTOGRAD), move(TRAINER), move(GLUON))),
        "renamed": Variant(
            (rename(AUTOGRAD, "autograd_assert", "check_gradient"), rename(GLUON, "model", "stack"))
        ),
        "helper": Variant(
            (instead(GLUON, r"x = model\(", "x = output_of(model)", IN_BASIC), at_top(HELPER))
        ),
        "smaller": Variant(first_layer(96)),
        "reordered-tests": Variant((Edit("conftest.py", r"\A", REVERSE),)),
        "added-test": Variant((Edit(AUTOGRAD, r"\Z", NEW_TEST),)),
        "removed-tests": Variant(flags=f"--deselect {TRAINER}"),
        "sync": Variant(
            (after(GLUON, WAIT, f"x.asnumpy(){MARK}", IN_BASIC),),
            answer=NEW_SYNC._replace(test=BASIC),
        ),
        "layer": Variant(
            (
                before(
                    GLUON,
                    r"model\.collect_params",
                    "model.add(nn.Dense(32, prefix='extra_'))",
                    IN_BASIC,
                ),
            ),
            answer=Answer(("operators", "work"), "extra", test=BASIC),
        ),
        "wider": Variant(first_layer(134), answer=Answer(("work",), "dense", test=BASIC)),
        "memory": Variant(
            (before(GLUON, WAIT, f"held = mx.nd.ones(10_000_000){MARK}", IN_BASIC),), answer=PEAK
        ),
        "float64": Variant(
            (
                after(
                    GLUON,
                    "input_data = ",
                    f"input_data = input_data.astype('float64'){MARK}",
                    IN_LAMBDA,
                ),
            ),
            answer=FLOAT64._replace(test="::test_lambda$"),
        ),
        "eager": Variant(
            (instead(GLUON, r"embedding\.hybridize", "pass", r"def test_embedding\("),),
            answer=Answer(("hybridize",), "embedding", test="::test_embedding$"),
        ),
        "python": Variant(
            (at_top(slow_function(4_000_000)), after(GLUON, WAIT, "update_statistics()", IN_BASIC)),
            answer=SLOW_FUNCTION._replace(test=BASIC),
        ),
    },
)
