"""The variables that are read before MXNet is imported. Every profiled Python loads this."""

import sys

from .originals import os, time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping

AUTOSTART = "MXNET_PROFILER_AUTOSTART"
MODE = "MXNET_PROFILER_MODE"
DISABLE = "MXPROF_DISABLE"
# The agent sets these three for the processes that a run starts.
RUN = "MXPROF_RUN"
PARENT = "MXPROF_PARENT"
TOTALS = "MXPROF_TOTALS"
SET_BY_AGENT = (RUN, PARENT, TOTALS)
# The value of AUTOSTART for child processes. mxprof reads it as on, and libmxnet as the number 0.
# So a child that loads libmxnet without the agent does not start the built-in profiler, which
# would overwrite the trace.
ON_FOR_AGENT_ONLY = "+00"


def clean(value: str) -> str:
    """Without the spaces and quotes that env files and CI settings leave around a value."""
    value = value.lstrip("\ufeff").strip()
    while len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
        value = value[1:-1].strip()
    return value


def parse_switch(value: str) -> "bool | None":
    """None where the value is neither on nor off."""
    word = clean(value).lower()
    if word == ON_FOR_AGENT_ONLY:
        return True
    digits = word[1:] if word.startswith(("+", "-")) else word
    if digits.isascii() and digits.isdigit():
        return bool(digits.strip("0"))
    if word in ("true", "yes", "on"):
        return True
    return False if word in ("", "false", "no", "off") else None


def parse_steps(text: str) -> range:
    """For MXPROF_STEPS and --steps. Raises a ValueError that says what the text should be."""
    import re  # Most Pythons that load this module never need it.

    number = r"\s*([0-9]{0,18})\s*"
    match = re.fullmatch(rf"\[?{number}:{number}(?::{number})?\]?", text)
    if match and int(match[3] or 1):
        steps = range(int(match[1] or 0), int(match[2] or sys.maxsize), int(match[3] or 1))
        if steps:
            return steps
    raise ValueError("a slice that holds a step, without negative numbers, such as 1: or 10:20")


def is_disabled(environment: "Mapping[str, str]") -> bool:
    return bool(parse_switch(environment.get(DISABLE, "")))


def current_folder() -> str:
    """Empty if it was removed."""
    try:
        return os.getcwd()
    except OSError:
        return ""


def new_run() -> str:
    """A value for MXPROF_RUN: who starts the run, when, and in which folder."""
    return f"{os.getpid()}-{time.time_ns()}:{current_folder()}"
