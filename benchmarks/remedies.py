"""Shows, for each kind of finding, that mxprof reports it and that its remedy helps.

    python benchmarks/remedies.py [--repeats 5] [KIND ...]

Each example is profiled with and without the remedy, to see the finding come and go. The gain
is then measured with the profiler off. The exit status is 1 if a remedy did not do its job.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import measuring

from mxprof.analysis.summary import summarize
from mxprof.trace import Trace

PRELUDE = """
import resource, sys, time
import numpy
from mxnet import autograd, cpu, gluon, nd, operator
from mxnet.gluon import nn

REMEDIED = sys.argv[1] == "after"

def perceptron(width, depth, hybridize=True):
    net = nn.HybridSequential()
    net.add(*[nn.Dense(width, "relu", in_units=width) for _ in range(depth)])
    net.initialize()
    net.hybridize(hybridize, static_alloc=True)
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 1e-6})
    def step(batch):
        with autograd.record():
            loss = net(batch).sum()
        loss.backward()
        trainer.step(len(batch))
        return loss
    return net, step

def timed(loop):
    nd.waitall()
    start = time.perf_counter()
    loop()
    nd.waitall()
    print(1000 * (time.perf_counter() - start))
"""

# kind: (the remedy as applied, the unit of what the example prints, the example)
EXAMPLES = {
    "sync-every-step": (
        "Read the loss every 20 steps",
        "ms",
        """
_, step = perceptron(256, 4)
batch = nd.ones((256, 256))
def loop():
    total = nd.zeros(1)
    for number in range(60):
        time.sleep(0.008)  # Stands for logging and bookkeeping.
        total += step(batch)
        if not REMEDIED or number % 20 == 19:
            total.asscalar()
timed(loop)
""",
    ),
    "starved-loader": (
        "num_workers=4",
        "ms",
        """
def read_sample(number):
    time.sleep(0.0003)  # Stands for a read from slow storage.
    return numpy.ones(512, "float32")
_, step = perceptron(512, 4)
samples = gluon.data.SimpleDataset(range(64 * 30)).transform(read_sample)
loader = gluon.data.DataLoader(samples, 64, num_workers=4 * REMEDIED)
timed(lambda: [step(batch.as_in_context(cpu())).asscalar() for batch in loader])
""",
    ),
    "not-hybridized": (
        "hybridize(static_alloc=True)",
        "ms",
        """
net, _ = perceptron(16, 20, hybridize=REMEDIED)
batch = nd.ones((4, 16))
timed(lambda: [net(batch).wait_to_read() for _ in range(200)])
""",
    ),
    "tiny-operators": (
        "One operator on the whole array",
        "ms",
        """
rows = nd.ones((3000, 16))
timed(lambda: rows.norm(axis=1) if REMEDIED else nd.concat(*[row.norm() for row in rows], dim=0))
""",
    ),
    "slow-python": (
        "Vectorise the preparation with NumPy",
        "ms",
        """
_, step = perceptron(128, 2)
raw = numpy.random.rand(1024, 128).astype("float32")
def loop():
    for _ in range(15):
        scaled = raw / 255 if REMEDIED else [[value / 255 for value in row] for row in raw.tolist()]
        scaled = numpy.asarray(scaled, "float32")
        step(nd.array(scaled)).asscalar()
timed(loop)
""",
    ),
    "copies": (
        "Slice before asnumpy",
        "ms",
        """
net, _ = perceptron(16, 1)
table, batch = nd.ones((2000, 5000)), nd.ones((8, 16))
def loop():
    for _ in range(30):
        net(batch).asnumpy()
        table[:4].asnumpy() if REMEDIED else table.asnumpy()[:4]
timed(loop)
""",
    ),
    "checkpoints": (
        "Save once in 100 steps, not in 5",
        "ms",
        """
net, step = perceptron(1024, 4)
batch, table = nd.ones((8, 1024)), nd.ones(20_000_000)
def loop():
    for number in range(1, 101):
        step(batch).wait_to_read()
        if number % (100 if REMEDIED else 5) == 0:
            nd.save("table.params", table)
timed(loop)
""",
    ),
    "slow-custom-op": (
        "nd.softmax in place of a CustomOp",
        "ms",
        """
class Softmax(operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        rows = [numpy.exp(row) / numpy.exp(row).sum() for row in in_data[0].asnumpy()]
        self.assign(out_data[0], req[0], nd.array(numpy.stack(rows)))
@operator.register("row_softmax")
class SoftmaxProp(operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Softmax()
net, _ = perceptron(64, 2)
batch = nd.ones((2048, 64))
softmax = nd.softmax if REMEDIED else lambda x: nd.Custom(x, op_type="row_softmax")
timed(lambda: [softmax(net(batch)).wait_to_read() for _ in range(20)])
""",
    ),
    "memory-growth": (
        "Keep numbers, not arrays",
        "MB",
        """
net, _ = perceptron(256, 2)
history = []
for _ in range(40):
    output = net(nd.ones((4096, 256)))
    score = output.mean().asscalar()
    history.append(score if REMEDIED else output)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
""",
    ),
    "onednn-reorders": (
        "Activation('relu') in place of maximum(x, 0)",
        "ms",
        """
net = nn.HybridSequential()
for _ in range(6):
    net.add(nn.Conv2D(32, 3, padding=1, groups=32, in_channels=32))
    net.add(nn.Activation("relu") if REMEDIED else nn.HybridLambda(lambda F, x: F.maximum(x, 0)))
net.initialize()
net.hybridize(static_alloc=True)
images = nd.ones((8, 32, 112, 112))
timed(lambda: [net(images).wait_to_read() for _ in range(10)])
""",
    ),
}
STAGES = ("before", "after")
# Importing MXNet takes longer than any example, so the timed runs are forked after one import.
RUN_EACH_STAGE = """
import os, sys
import mxnet
for stage in sys.argv[1:]:
    if os.fork() == 0:
        sys.argv[1:] = [stage]
        exec(open("example.py").read())
        sys.exit()
    if os.wait()[1]:
        sys.exit("the example failed")
"""


def run(folder: Path, *arguments: str, **variables: str) -> str:
    # One thread for operators leaves a core for Python, even on a small machine.
    env = measuring.environment({"OMP_NUM_THREADS": "1", **variables})
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=env, text=True)


def is_reported(folder: Path, stage: str, kind: str) -> bool:
    verbose = "1" if kind.startswith("onednn") else "0"
    run(
        folder,
        "example.py",
        stage,
        MXNET_PROFILER_AUTOSTART="1",
        MXPROF_QUIET="1",
        DNNL_VERBOSE=verbose,
    )
    findings = summarize(Trace(folder / "profile.json")).findings
    return any(finding.kind == kind for finding in findings)


def try_remedy(folder: Path, kind: str, repeats: int) -> bool:
    remedy, unit, example = EXAMPLES[kind]
    (folder / "example.py").write_text(PRELUDE + example)
    found_before, found_after = (is_reported(folder, stage, kind) for stage in STAGES)
    figures = list(map(float, run(folder, "-c", RUN_EACH_STAGE, *STAGES * repeats).split()))
    before, after = statistics.median(figures[::2]), statistics.median(figures[1::2])
    print(
        f"| `{kind}` | {remedy} | {before:,.0f} {unit} | {after:,.0f} {unit} "
        f"| {'yes' if found_before else 'NO'} | {'NO' if found_after else 'yes'} |",
        flush=True,
    )
    return found_before and not found_after and after < before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kinds", metavar="KIND", nargs="*", help=", ".join(EXAMPLES))
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    for kind in set(args.kinds) - set(EXAMPLES):
        parser.error(f"{kind} is no kind of finding; choose from {', '.join(EXAMPLES)}")
    print("| Finding | Remedy | Before | After | Reported before | Gone after |")
    print("|---|---|--:|--:|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        helped = [try_remedy(Path(folder), kind, args.repeats) for kind in args.kinds or EXAMPLES]
    return 0 if all(helped) else 1


if __name__ == "__main__":
    sys.exit(main())
