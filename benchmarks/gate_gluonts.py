"""GluonTS's DeepAR. GluonTS comes without a script, so gate_deepar.py calls its estimator."""

from __future__ import annotations

from gate_edits import MARK, Edit, before, instead, mark, move, rename, slow_function
from gate_variants import FLOAT64, LEAK, NEW_SYNC, PEAK, SLOW_FUNCTION, Answer, Program, Variant

MAIN = "gate_deepar.py"
TOP, TRAIN = "class EachBatch", "predictor = "
WEIGHT = "next(iter(training_network.collect_params('.*h2h_weight').values())).data()"
HELPER = "def fitted(estimator, data):\n    return estimator.train(data)"


def each_batch(line: str) -> Edit:
    return before(MAIN, "return True", line)


PROGRAM = Program(
    title="GluonTS, DeepAR",
    source="benchmarks",
    files={MAIN: MAIN},
    command=MAIN,
    packages=("gluonts",),
    variants={
        "moved": Variant((move(MAIN),)),
        "renamed": Variant((rename(MAIN, "main", "run"), rename(MAIN, "estimator", "deepar"))),
        "helper": Variant(
            (
                instead(MAIN, TRAIN, "predictor = fitted(estimator, series)"),
                before(MAIN, TOP, HELPER),
            )
        ),
        "larger-data": Variant(flags="--series 192"),
        "more-epochs": Variant(flags="--epochs 5"),
        "smaller": Variant(flags="--cells 32"),
        "sync": Variant((each_batch(f"{WEIGHT}.asnumpy(){MARK}"),), answer=NEW_SYNC),
        "layer": Variant(flags="--layers 3", answer=Answer(("operators", "work"), "lstm2")),
        "wider": Variant(flags="--cells 41", answer=Answer(("work",), "lstm[01]")),
        "leak": Variant(
            (before(MAIN, TOP, "kept = []"), each_batch(f"kept.append({WEIGHT}.copy()){MARK}")),
            answer=LEAK,
        ),
        "memory": Variant(
            (before(MAIN, TRAIN, f"held = mx.nd.ones(1_000_000){MARK}"),), answer=PEAK
        ),
        # GluonTS converts inside this call.
        "float64": Variant((mark(MAIN, TRAIN),), "--dtype float64", FLOAT64),
        "eager": Variant(flags="--eager", answer=Answer(("hybridize",), "deepartrainingnetwork")),
        "batch": Variant(flags="--batch 4", answer=Answer(("batch",), sizes=(32, 4))),
        "python": Variant(
            (before(MAIN, TOP, slow_function(2_000_000)), each_batch("update_statistics()")),
            answer=SLOW_FUNCTION,
        ),
    },
)
