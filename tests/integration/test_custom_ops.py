"""CustomOps and autograd.Function, under MXNet's own names."""

import pytest

from harness import OFF, encloses, forked, profile

pytestmark = pytest.mark.core

PRELUDE = """
import time
import mxnet as mx
from mxnet import autograd, nd

def legacy(array):  # 2.0 hands over mx.np arrays
    return array.as_nd_ndarray()

class Slow(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        time.sleep(0.03)
        x = legacy(in_data[0])
        if x.shape == (1,):
            raise ValueError("one is too few")
        host = nd.dot(x, x).asnumpy()  # inside
        self.assign(legacy(out_data[0]), req[0], nd.array(host))

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        time.sleep(0.06)
        self.assign(legacy(in_grad[0]), req[0], legacy(out_grad[0]) * 2)

@mx.operator.register("Twin")
@mx.operator.register("Slow")
class SlowProp(mx.operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Slow()

x = nd.ones((200, 200))
"""


@pytest.mark.parametrize("engine", [None, "NaiveEngine"])
def test_each_way_has_its_python_and_its_operators(tmp_path, engine):
    body = """
x.attach_grad()
for _ in range(3):
    with autograd.record():
        y = nd.Custom(x, op_type="Slow")
    y.backward()
    nd.waitall()
nd.Custom(x, op_type="Twin").wait_to_read()
"""
    run = profile(tmp_path, PRELUDE + body, MXNET_ENGINE_TYPE=engine)
    trace = run.trace
    counts = trace.counts("Custom Operator")
    for name in ("Slow::pure_python", "Slow::dot", "_backward_Slow::pure_python"):
        assert counts[name] == 3
    assert counts["_backward_Slow::_mul_scalar"] == 3
    assert counts["Twin::pure_python"] == counts["Twin::dot"] == 1
    assert "dot" not in trace.counts()
    bodies = trace.spans("Custom Operator", "Slow::pure_python")
    waits = [w for w in trace.spans("blocking", "asnumpy") if w["args"]["custom"] == "Slow"]
    for body, wait, operator in zip(bodies, waits, trace.spans("operator", "Custom")):
        assert body["dur"] - wait["dur"] >= 30_000
        assert encloses(body, wait) and encloses(operator, body) and operator["args"]["async"]
        assert (body["args"]["src"], wait["args"]["src"]) == (
            run.src("def forward"),
            run.src("# inside"),
        )
    assert len(waits) == 3 and not run.warnings


def test_in_a_bound_symbol(tmp_path):
    body = """
symbol = mx.sym.Custom(mx.sym.var("x"), op_type="Slow")
executor = (getattr(symbol, "_bind", None) or symbol.bind)(mx.cpu(), {"x": x}, {"x": x * 0})
executor.forward(is_train=True)
executor.backward(x)
nd.waitall()
"""
    counts = forked(tmp_path, PRELUDE + body).trace.counts("Custom Operator")
    assert counts["Slow::pure_python"] == counts["Slow::dot"] == 1
    assert counts["_backward_Slow::pure_python"] == counts["_backward_Slow::_mul_scalar"] == 1


@pytest.mark.slow
def test_the_real_exception_is_on_the_span_and_stdout_is_unchanged(tmp_path):
    body = """
try:
    nd.Custom(nd.ones(1), op_type="Slow").wait_to_read()
except mx.MXNetError:
    print("failed")
"""
    run = forked(tmp_path, PRELUDE + body)
    failed = run.trace.only("Custom Operator", "Slow::pure_python")
    assert failed["args"]["error"] == "ValueError: one is too few"
    assert run.stdout == forked(tmp_path, PRELUDE + body, **OFF).stdout
    assert run.stdout.endswith("failed\n")


def test_a_wait_is_followed_through_a_custom_op(tmp_path, cpu_clock):
    body = """
x = nd.ones((800, 800))
nd.waitall()
(nd.Custom(x, op_type="Slow") + 1).wait_to_read()
"""
    wait = forked(tmp_path, PRELUDE + body, **cpu_clock).trace.only("blocking", "wait_to_read")
    causes = {cause["name"]: cause for cause in wait["args"]["waited_for"]}
    assert causes["Slow::pure_python"]["why"] == causes["Slow::dot"]["why"] == "depends-on"
    assert sum(cause["us"] for cause in wait["args"]["waited_for"]) <= wait["dur"] + 0.01


def test_autograd_function(tmp_path):
    run = forked(
        tmp_path,
        """
        from mxnet import autograd, nd
        class Twice(autograd.Function):
            def forward(self, x):
                self.save_for_backward(x)
                return x * 2
            def backward(self, gradient):
                result = gradient.as_nd_ndarray() * 2 + 0 * self.saved_tensors[0]
                return result if type(result) is type(gradient) else result.as_np_ndarray()
        x = nd.ones(2)
        x.attach_grad()
        function = Twice()
        with autograd.record():
            y = function(x)
        y.backward()
        print(x.grad.asnumpy(), sorted(vars(function)))
        """,
    )
    counts = run.trace.counts("Custom Operator")
    assert counts["Twice::pure_python"] == counts["Twice::_mul_scalar"] == 1
    assert counts["_backward_Twice::pure_python"] == 1
    assert counts["_backward_Twice::_mul_scalar"] == 2
    assert run.stdout == "[2. 2.] ['_used', 'saved_tensors']\n"
