"""Following the program's loops takes bounded memory, whatever the shape of the program."""

from harness import forked

SETUP = """
import gc, resource, weakref
from mxnet import gluon, nd
net, x = gluon.nn.Activation("relu"), nd.ones(2)
def call(depth=0):
    return call(depth - 1) if depth else net(x)
"""


def test_code_that_is_made_for_each_iteration_is_let_go(tmp_path):
    script = """
made = []
for _ in range(400):
    code = compile("call(500)", "<made>", "exec")
    exec(code)
    made.append(weakref.ref(code))
gc.collect()
print(sum(code() is not None for code in made[:200]))
"""
    run = forked(tmp_path, SETUP + script)
    assert run.stdout == "0\n" and len(run.trace.spans("step")) == 400 and not run.warnings


def test_a_deep_recursion_through_loops_takes_little_memory(tmp_path):
    script = """
def visit(node):
    net(x).wait_to_read()
    for child in node:
        visit(child)
def peak_mb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
tree = []
for _ in range(600):
    tree = [tree]
visit([])
before = peak_mb()
visit(tree)
print(peak_mb() - before)
"""
    run = forked(tmp_path, SETUP + script)
    assert int(run.stdout) < 100 and not run.warnings
