"""oneDNN's verbose lines become spans, and still reach stdout."""

import pytest

from harness import encloses, mxnet_distribution, mxnet_release, profile

SCRIPT = """
from mxnet import nd
image, weight = nd.ones((1, 8, 32, 32)), nd.ones((8, 8, 3, 3))
nd.Convolution(image, weight, kernel=(3, 3), num_filter=8, no_bias=True).wait_to_read()
"""


@pytest.mark.core
def test_each_line_is_a_span_inside_its_operator(tmp_path):
    has_onednn = mxnet_release() > (1, 6) or mxnet_distribution().metadata["Name"] == "mxnet-mkl"
    variable = "MKLDNN_VERBOSE" if mxnet_release() < (2, 0) else "DNNL_VERBOSE"
    run = profile(tmp_path, SCRIPT, **{variable: 2})
    lines = [line.split(",") for line in run.stdout.splitlines() if ",info," not in line]
    spans = run.trace.spans("mkldnn")
    printed = [(fields[1].partition(":")[0], fields[3]) for fields in lines]
    assert [(span["args"]["phase"], span["name"]) for span in spans] == printed
    assert (("exec", "convolution") in printed) == has_onednn
    operators = run.trace.spans("operator")
    for span, fields in zip(spans, lines):
        (operator,) = [o for o in operators if encloses(o, span) and o["tid"] == span["tid"]]
        assert operator["name"] == "Convolution" or span["name"] == "reorder"
        assert span["dur"] == pytest.approx(float(fields[-1]) * 1000, rel=0.05, abs=2)
