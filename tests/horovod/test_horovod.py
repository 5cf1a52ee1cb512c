"""Horovod under mpirun, over loopback. `make test-horovod` builds it and runs this."""

import sys

from harness import Trace, profiled_env, run_command, script_in

MPIRUN = [
    *("mpirun", "--allow-run-as-root", "--oversubscribe", "--host", "localhost:2", "-np", "2"),
    *("--mca", "oob_tcp_if_include", "lo", "--mca", "btl", "self,vader"),
]
TRAINING = """
import time
import horovod.mxnet as hvd
from mxnet import autograd, gluon, nd
hvd.init()
net = gluon.nn.Dense(4, in_units=4, use_bias=False)
net.initialize()
hvd.broadcast_parameters(net.collect_params(), root_rank=0)
trainer = hvd.DistributedTrainer(net.collect_params(), "sgd")
for _ in range(4):
    time.sleep(0.3 * hvd.rank())
    with autograd.record():
        out = net(nd.ones((2, 4)))
    out.backward()
    trainer.step(2)
    nd.waitall()
"""


def test_both_ranks_are_in_one_file_and_an_allreduce_ends_at_completion(tmp_path):
    script = script_in(tmp_path, TRAINING)
    done = run_command(tmp_path, [*MPIRUN, sys.executable, script.name], profiled_env())
    assert done.returncode == 0 and "mxprof: warning" not in done.stderr, done.stderr
    trace = Trace(tmp_path / "profile.json")
    pid_of = {info["args"]["rank"]: info["pid"] for info in trace.metadata("mxprof_info")}
    assert set(pid_of) == {0, 1}
    assert trace.counts("kvstore")["allreduce"] == trace.counts("step")["step"] == 8
    reductions = trace.spans("operator", "horovod_allreduce")
    assert len(reductions) == 8 and all(span["args"]["async"] for span in reductions)
    assert min(span["dur"] for span in reductions if span["pid"] == pid_of[0]) > 100_000
