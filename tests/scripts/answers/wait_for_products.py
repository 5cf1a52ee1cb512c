"""The wait is at the last line, and its cause is the matrix products."""

from mxnet import nd

side = 700
matrix = nd.full((side, side), 1 / side)
for _ in range(3):
    matrix = nd.dot(matrix, matrix)  # the cause
total = matrix.sum()
total.asnumpy()  # the wait
