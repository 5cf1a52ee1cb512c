"""The error that a command reports as one line, without a traceback."""

import sys

CAPTURE_NEEDS = (
    "Capture needs Linux on x86-64 or aarch64, and a C and C++ compiler when mxprof is installed"
)
PYTHON_CAN_READ = sys.version_info >= (3, 8)


class UserError(Exception):
    """Bad usage or unusable input. The message names the cause and the way out."""


def require_reading_python(feature: str) -> None:
    """Call it before importing anything that reads traces, which Python 3.7 cannot parse."""
    if not PYTHON_CAN_READ:
        raise UserError(
            f"{feature} needs Python 3.8 or later. On 3.7, record with MXNET_PROFILER_AUTOSTART=1, "
            "and install mxprof in a newer Python to read the trace; that one needs no MXNet"
        )
