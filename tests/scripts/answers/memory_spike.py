"""40 MB stay for the whole run, and 100 MB come and go. `late` starts recording between."""

import sys

from mxnet import nd, profiler

FLOATS_IN_MEGABYTE = 250_000

table = nd.zeros(40 * FLOATS_IN_MEGABYTE)  # stays
nd.waitall()
if sys.argv[1] == "late":
    profiler.set_state("run")
scratch = nd.zeros(100 * FLOATS_IN_MEGABYTE)  # comes and goes
nd.waitall()
del scratch
for number in range(200):
    nd.full(10, number).exp().wait_to_read()
