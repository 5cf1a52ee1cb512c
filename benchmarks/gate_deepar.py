"""Has GluonTS train DeepAR and predict. The loops, the loader and the model are all GluonTS's."""

from __future__ import annotations

import argparse

import mxnet as mx
import numpy as np
from gluonts.dataset.common import ListDataset
from gluonts.mx import DeepAREstimator, Trainer
from gluonts.mx.trainer.callback import Callback


class EachBatch(Callback):
    def on_train_batch_end(self, training_network: mx.gluon.Block) -> bool:
        return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("series", 96), ("epochs", 3), ("layers", 2), ("cells", 40), ("batch", 32)):
        parser.add_argument(f"--{name}", type=int, default=usual)
    parser.add_argument("--dtype", type=np.dtype, default="float32")
    parser.add_argument("--eager", action="store_true")
    args = parser.parse_args()
    np.random.seed(0)
    mx.random.seed(0)
    entries = [{"start": "2020-01-01", "target": row} for row in np.random.rand(args.series, 200)]
    series = ListDataset(entries, "D")
    trainer = Trainer(
        epochs=args.epochs,
        num_batches_per_epoch=8,
        hybridize=not args.eager,
        callbacks=[EachBatch()],
    )
    estimator = DeepAREstimator(
        "D",
        prediction_length=7,
        trainer=trainer,
        num_layers=args.layers,
        num_cells=args.cells,
        batch_size=args.batch,
        num_parallel_samples=10,
        dtype=args.dtype.type,
    )
    predictor = estimator.train(series)
    print(sum(forecast.mean.sum() for forecast in predictor.predict(series)))
    mx.nd.waitall()


if __name__ == "__main__":
    main()
