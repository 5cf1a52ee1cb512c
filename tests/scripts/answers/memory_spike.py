"""40 MB stay for the whole run, and 100 MB come and go."""

from mxnet import nd

FLOATS_IN_MEGABYTE = 250_000

table = nd.zeros(40 * FLOATS_IN_MEGABYTE)  # stays
scratch = nd.zeros(100 * FLOATS_IN_MEGABYTE)  # comes and goes
nd.waitall()
del scratch
for number in range(200):
    nd.full(10, number).exp().wait_to_read()
