"""The reader may not import the native core, so it has a copy of one of the core's lists."""

import re

from harness import ROOT
from mxprof.trace.formats import builtin


def test_the_reader_and_the_tap_know_the_same_bookkeeping_operators():
    header = (ROOT / "native" / "tap" / "mxnet_abi.h").read_text()
    names = re.search(r"is_bookkeeping\(.*?= \{(.*?)\};", header, re.DOTALL)[1]
    assert set(re.findall(r'"(\w*)"', names)) == set(builtin._BOOKKEEPING)
