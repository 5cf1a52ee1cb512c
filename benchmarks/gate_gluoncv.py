"""GluonCV's train_cifar10.py with its hybridized ResNet-20, and transforms in two workers.

MXNet's CIFAR10 downloads unless its files have the right digests, so each copy has a stand-in.
"""

from __future__ import annotations

from pathlib import Path

import numpy as np
from gate_edits import MARK, Edit, after, before, instead, mark, move, rename, slow_function
from gate_variants import FLOAT64, LEAK, NEW_SYNC, PEAK, SLOW_FUNCTION, Answer, Program, Variant

MAIN = "train_cifar10.py"
BATCH = 8
TOP, NET, STEP = r"def main\(", "net = get_model", r"trainer\.step"

STAND_IN = """
    def to_array(image):
        return nd.array(image, dtype='uint8')

    def stand_in(train):
        arrays = np.load('data/train.npz' if train else 'data/test.npz')
        pairs = gluon.data.ArrayDataset(arrays['images'], arrays['labels'])
        return pairs.transform_first(to_array)
"""
HELPER = """
    def losses_of(net, criterion, inputs, targets):
        scores = [net(part) for part in inputs]
        return scores, list(map(criterion, scores, targets))
"""
ACCUMULATION = (
    before(MAIN, "trainer = ", "net.collect_params().setattr('grad_req', 'add')"),
    after(MAIN, "trainer = .*\n", "learned = net.collect_params('.*(weight|bias|gamma|beta)')"),
    instead(MAIN, STEP, "if i % 2:\n    trainer.step(2 * batch_size)\n    learned.zero_grad()"),
)
BRIGHTEN = f"""
    def brighten(image):
        return nd.clip(image * 1.1, 0, 1){MARK}
"""
DENOISE = """
    def denoise(image):
        padded = np.pad(image, ((12, 12), (12, 12), (0, 0)), 'edge')
        windows = np.lib.stride_tricks.sliding_window_view(padded, (25, 25), (0, 1))
        return np.median(windows, (3, 4)).astype('uint8')
"""


def write_data(folder: Path, scale: int) -> None:
    random = np.random.RandomState(0)
    for part, count in (("train", 8 * BATCH * scale), ("test", 3 * BATCH * scale)):
        images = random.randint(0, 256, (count, 32, 32, 3), np.uint8)
        np.savez(folder / part, images=images, labels=random.randint(0, 10, count, np.int32))


def last_block(channels: int) -> Edit:
    """The channels between its two convolutions, which keep their names. The model has 64."""
    code = f"""
        body = net.features[4][2].body
        for place, channels in ((0, {channels}), (3, 64)):
            layer = nn.Conv2D(channels, 3, padding=1, use_bias=False, prefix=body[place].prefix)
            body.register_child(layer, str(place))
    """
    return after(MAIN, NET, code)


PROGRAM = Program(
    title="GluonCV, ResNet-20",
    source="gluoncv",
    files={MAIN: f"scripts/classification/cifar/{MAIN}"},
    command=f"{MAIN} --model cifar_resnet20_v1 --mode hybrid --batch-size {BATCH} -j 2 "
    "--num-epochs 3 --lr 0.01",
    write_data=write_data,
    edits=(before(MAIN, TOP, STAND_IN), Edit(MAIN, r"[\w.]+\.CIFAR10\(", "stand_in(", 2)),
    packages=("gluoncv",),
    variants={
        "moved": Variant((move(MAIN),)),
        "renamed": Variant(
            (
                rename(MAIN, "net", "network"),
                rename(MAIN, "output", "scores"),
                Edit(MAIN, r"(?<= )train\(", "run_epochs(", 2),
                Edit(MAIN, r"(?<= )test\(", "validate(", 2),
            )
        ),
        "helper": Variant(
            (
                instead(MAIN, "output = ", "output, loss = losses_of(net, loss_fn, data, label)"),
                instead(MAIN, r"loss = \[", "pass"),
                before(MAIN, TOP, HELPER),
            )
        ),
        "larger-data": Variant(scale=2),
        "more-epochs": Variant(flags="--num-epochs 4"),
        "accumulation": Variant(ACCUMULATION),
        "split-batch": Variant(
            ACCUMULATION,
            f"--batch-size {BATCH // 2}",
            Answer(("batch",), sizes=(BATCH, BATCH // 2)),
        ),
        "smaller": Variant((last_block(48),)),
        "sync": Variant((before(MAIN, STEP, f"output[0].asnumpy(){MARK}"),), answer=NEW_SYNC),
        "layer": Variant(
            (after(MAIN, NET, "net.features.add(nn.Dense(64, prefix='extra_'))"),),
            answer=Answer(("operators", "work"), "extra"),
        ),
        "wider": Variant((last_block(67),), answer=Answer(("work",), "stage3_conv[56]")),
        # The arrays are the program's own, so there is no new operator or allocation.
        "leak": Variant(
            (
                after(MAIN, NET, "kept = []"),
                after(MAIN, STEP, "kept.append(data)"),
                mark(MAIN, "data = ", below=r"enumerate\(train_data"),
            ),
            answer=LEAK,
        ),
        "memory": Variant((after(MAIN, NET, f"held = nd.ones(4_000_000){MARK}"),), answer=PEAK),
        "float64": Variant(
            (
                after(MAIN, NET, f"net.cast('float64'){MARK}"),
                Edit(MAIN, r"(batch\[0\])(.*)", rf"\1.astype('float64')\2{MARK}", 2),
            ),
            answer=FLOAT64,
        ),
        "eager": Variant(flags="--mode imperative", answer=Answer(("hybridize",), "cifarresnet")),
        "batch": Variant(
            flags=f"--batch-size {BATCH // 8}", answer=Answer(("batch",), sizes=(BATCH, BATCH // 8))
        ),
        "transform": Variant(
            (
                before(MAIN, TOP, BRIGHTEN),
                after(MAIN, r"transforms\.ToT", "nn.Lambda(brighten),", below="transform_train ="),
            ),
            answer=Answer(("operators",), marked=True),
        ),
        "python": Variant(
            (
                before(MAIN, TOP, slow_function(2_000_000)),
                after(MAIN, r"iteration \+=", "update_statistics()"),
            ),
            answer=SLOW_FUNCTION,
        ),
        "slow-transform": Variant(
            (
                before(MAIN, TOP, DENOISE),
                after(MAIN, "pairs = ", "if train:\n    pairs = pairs.transform_first(denoise)"),
            ),
            answer=Answer(("data", "python"), function="denoise"),
        ),
    },
)
