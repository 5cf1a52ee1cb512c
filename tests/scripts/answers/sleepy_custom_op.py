"""A CustomOp with 30 ms of Python forward and 60 ms backward. Forward also waits for a dot."""

import time

from mxnet import autograd, nd, operator


def keep_busy(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


class Sleepy(operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        keep_busy(0.03)
        square = nd.dot(in_data[0], in_data[0])  # the product
        square.wait_to_read()  # the wait
        self.assign(out_data[0], req[0], square)

    def backward(self, req, out_grad, in_data, out_data, in_grad, aux):
        keep_busy(0.06)
        self.assign(in_grad[0], req[0], out_grad[0] + 1)


@operator.register("Sleepy")
class SleepyProp(operator.CustomOpProp):
    def create_operator(self, ctx, shapes, dtypes):
        return Sleepy()


matrix = nd.ones((1000, 1000))
matrix.attach_grad()
for _ in range(3):
    with autograd.record():
        result = nd.Custom(matrix, op_type="Sleepy")
    result.backward()
    nd.waitall()
