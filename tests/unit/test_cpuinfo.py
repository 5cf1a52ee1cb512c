"""The processor has a name on x86 and on Arm."""

import pytest

from mxprof.capture import cpuinfo

ARM = "processor\t: 0\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU part\t: {}\n\n"


@pytest.mark.parametrize(
    "text, name",
    [
        ("model\t\t: 85\nmodel name\t: Xeon @ 2.50GHz\n", "Xeon @ 2.50GHz"),
        (ARM.format("0xd0c") + ARM.format("0xd40"), "Arm Neoverse N1"),
        ("model name\t: ARMv8\n" + ARM.format("0xd07"), "Arm, implementer 0x41, part 0xd07"),
        ("", ""),
    ],
)
def test_model(text, name):
    assert cpuinfo.model(text) == name
