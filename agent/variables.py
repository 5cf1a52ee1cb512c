"""The variables that are read before MXNet is imported. Every profiled Python loads this."""

import os
import time

AUTOSTART = "MXNET_PROFILER_AUTOSTART"
MODE = "MXNET_PROFILER_MODE"
DISABLE = "MXPROF_DISABLE"
# The agent sets these two for the processes that a run starts.
RUN = "MXPROF_RUN"
PARENT = "MXPROF_PARENT"


def clean(value: str) -> str:
    """Without the spaces and quotes that env files and CI settings leave around a value."""
    value = value.lstrip("\ufeff").strip()
    while len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1].strip()
    return value


def parse_switch(value: str) -> "bool | None":
    """None where the value is neither on nor off."""
    word = clean(value).lower()
    digits = word[1:] if word.startswith(("+", "-")) else word
    if digits.isascii() and digits.isdigit():
        return bool(digits.strip("0"))
    if word in ("true", "yes", "on"):
        return True
    return False if word in ("", "false", "no", "off") else None


def new_run() -> str:
    """A value for MXPROF_RUN: who starts the run, when, and in which folder."""
    try:
        folder = os.getcwd()
    except OSError:  # it was removed
        folder = os.sep
    return f"{os.getpid()}-{time.time_ns()}:{folder}"
