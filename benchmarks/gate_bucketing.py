"""MXNet's lstm_bucketing.py. It shuffles without a seed, so each run has its own order of steps."""

from __future__ import annotations

import itertools
import random
from pathlib import Path

from gate_edits import MARK, Edit, after, before, mark, move, rename, slow_function
from gate_variants import FLOAT64, LEAK, NEW_SYNC, PEAK, SLOW_FUNCTION, Answer, Program, Variant

MAIN = "lstm_bucketing.py"
BATCH, WORDS = 16, 200
FIT_CALL = r"model\.fit\("
# Batches in the buckets of 10 to 60 words, by scale. The larger set has a slightly different mix.
TRAINING = {1: (3, 3, 2, 2, 1, 1), 2: (5, 6, 5, 4, 2, 2)}
VALIDATION = (1, 1, 1, 1, 0, 0)


def write_data(folder: Path, scale: int) -> None:
    chance = random.Random(0)
    words = itertools.cycle(f"w{number}" for number in range(WORDS))
    for part, batches in (("train", TRAINING[scale]), ("test", VALIDATION)):
        lengths = [
            10 * bucket + chance.randint(2, 8)
            for bucket, count in enumerate(batches)
            for _ in range(count * BATCH)
        ]
        lines = (" ".join(itertools.islice(words, length)) + " \n" for length in lengths)
        (folder / f"sherlockholmes.{part}.txt").write_text("".join(lines))


def each_batch(line: str) -> tuple[Edit, ...]:
    return (
        before(MAIN, FIT_CALL, f"kept = []\ndef on_batch(state):\n    {line}"),
        Edit(MAIN, r"(mx\.callback\.Speedometer.*)\)$", r"[\1, on_batch])"),
    )


HELPER = "def run_epochs(module, **options):\n    module.fit(**options)"

PROGRAM = Program(
    title="Bucketing LSTM",
    source="mxnet",
    files={MAIN: f"example/rnn/bucketing/{MAIN}"},
    command=f"{MAIN} --num-layers 1 --num-hidden 64 --num-embed 60 --batch-size {BATCH} "
    "--num-epochs 2 --disp-batches 5",
    write_data=write_data,
    variants={
        "moved": Variant((move(MAIN),)),
        "renamed": Variant((rename(MAIN, "model", "learner"), rename(MAIN, "stack", "cells"))),
        "helper": Variant(
            (before(MAIN, "def tokenize", HELPER), Edit(MAIN, FIT_CALL, "run_epochs(model,"))
        ),
        "larger-data": Variant(scale=2),
        "more-epochs": Variant(flags="--num-epochs 4"),
        "smaller": Variant(flags="--num-hidden 48"),
        "sync": Variant(each_batch(f"model.get_outputs()[0].asnumpy(){MARK}"), answer=NEW_SYNC),
        "layer": Variant(flags="--num-layers 2", answer=Answer(("operators", "work"), "lstm_l1")),
        "wider": Variant(flags="--num-embed 63", answer=Answer(("work",), "lstm_l0|embed")),
        "doubled": Variant(flags="--num-hidden 104", answer=Answer(("work",), "lstm_l0|pred")),
        "leak": Variant(
            each_batch(f"kept.append(model.get_outputs()[0].copy()){MARK}"), answer=LEAK
        ),
        "memory": Variant(
            (before(MAIN, FIT_CALL, f"held = mx.nd.ones(2_000_000){MARK}"),), answer=PEAK
        ),
        # A symbol's operators are queued by the line that runs the graph.
        "float64": Variant(
            (
                after(MAIN, r"pred = mx\.sym\.Resh", f"pred = mx.sym.Cast(pred, 'float64'){MARK}"),
                after(MAIN, r"pred = mx\.sym\.Fully", "pred = mx.sym.Cast(pred, 'float32')"),
                mark(MAIN, FIT_CALL),
            ),
            answer=FLOAT64,
        ),
        "batch": Variant(
            flags=f"--batch-size {BATCH // 8}", answer=Answer(("batch",), sizes=(BATCH, BATCH // 8))
        ),
        "python": Variant(
            (
                before(MAIN, "def tokenize", slow_function(1_200_000)),
                *each_batch("update_statistics()"),
            ),
            answer=SLOW_FUNCTION,
        ),
    },
)
