"""MXNet's train_mnist.py with LeNet, which trains through `Module.fit`."""

from __future__ import annotations

import gzip
import struct
from pathlib import Path

import numpy as np
from gate_edits import MARK, Edit, after, before, mark, move, rename, slow_function
from gate_variants import FLOAT64, LEAK, NEW_SYNC, PEAK, SLOW_FUNCTION, Answer, Program, Variant

MAIN, FIT, NET = "train_mnist.py", "common/fit.py", "symbols/lenet.py"
FILES = (MAIN, FIT, NET, "common/__init__.py", "common/find_mxnet.py", "common/util.py")
BATCH = 32
FIT_CALL = r"model\.fit\("


def write_data(folder: Path, scale: int) -> None:
    """Noise in MNIST's format. The script downloads nothing where these files exist."""
    random = np.random.RandomState(0)
    for part, count in (("train", 8 * BATCH * scale), ("t10k", 3 * BATCH * scale)):
        labels = random.randint(0, 10, count, np.uint8).tobytes()
        images = random.bytes(count * 28 * 28)
        for name, content in (
            ("labels-idx1", struct.pack(">II", 2049, count) + labels),
            ("images-idx3", struct.pack(">IIII", 2051, count, 28, 28) + images),
        ):
            (folder / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(content))


def each_batch(line: str) -> Edit:
    code = f"kept = []\ndef on_batch(state):\n    {line}\nbatch_end_callbacks.append(on_batch)"
    return before(FIT, FIT_CALL, code)


def hidden_units(count: int) -> Edit:
    return Edit(NET, r"=500\b", f"={count}")


EXTRA_LAYER = "tanh3 = mx.sym.FullyConnected(tanh3, num_hidden=500, name='extra')"
HELPER = "def run_epochs(module, *data, **options):\n    module.fit(*data, **options)"
POOL_FIRST = (
    Edit(NET, r"data=tanh1\b", "data=conv1"),
    Edit(NET, r"data=pool1\b", "data=mx.sym.Activation(pool1, act_type='tanh')"),
)

PROGRAM = Program(
    title="LeNet, `Module.fit`",
    source="mxnet",
    files={name: f"example/image-classification/{name}" for name in FILES},
    command=f"{MAIN} --network lenet --batch-size {BATCH} --num-epochs 3 --disp-batches 4",
    write_data=write_data,
    variants={
        "moved": Variant((move(MAIN), move(FIT), move(NET))),
        "renamed": Variant(
            (
                rename(FIT, "model", "learner"),
                Edit(FIT, r"^def fit\(", "def run_training("),
                Edit(MAIN, r"fit\.fit\(", "fit.run_training("),
                rename(MAIN, "get_mnist_iter", "load_digits"),
            )
        ),
        "helper": Variant(
            (before(FIT, r"def fit\(", HELPER), Edit(FIT, FIT_CALL, "run_epochs(model, "))
        ),
        "larger-data": Variant(scale=2),
        "more-epochs": Variant(flags="--num-epochs 5"),
        "swapped": Variant(POOL_FIRST),
        "smaller": Variant((hidden_units(400),)),
        "sync": Variant((each_batch(f"model.get_outputs()[0].asnumpy(){MARK}"),), answer=NEW_SYNC),
        "layer": Variant(
            (after(NET, "tanh3 =", EXTRA_LAYER),), answer=Answer(("operators", "work"), "extra")
        ),
        "wider": Variant((hidden_units(525),), answer=Answer(("work",), "fullyconnected0")),
        "leak": Variant(
            (each_batch(f"kept.append(state.locals['data_batch'].data[0].copy()){MARK}"),),
            answer=LEAK,
        ),
        "memory": Variant(
            (before(FIT, FIT_CALL, f"held = mx.nd.ones(2_000_000){MARK}"),), answer=PEAK
        ),
        # A symbol's operators are queued by the line that runs the graph.
        "float64": Variant(
            (
                before(NET, "conv1 =", f"data = mx.sym.Cast(data, dtype='float64'){MARK}"),
                after(NET, "fc2 =", "fc2 = mx.sym.Cast(fc2, dtype='float32')"),
                mark(FIT, FIT_CALL),
            ),
            answer=FLOAT64,
        ),
        "batch": Variant(
            flags=f"--batch-size {BATCH // 8}", answer=Answer(("batch",), sizes=(BATCH, BATCH // 8))
        ),
        "python": Variant(
            (
                before(FIT, r"def fit\(", slow_function(1_200_000)),
                each_batch("update_statistics()"),
            ),
            answer=SLOW_FUNCTION,
        ),
    },
)
