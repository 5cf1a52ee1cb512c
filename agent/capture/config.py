"""The settings, read from the environment when MXNet is imported."""

from __future__ import annotations

import contextlib
import re
from typing import Any, Callable, Mapping, NamedTuple

from .. import variables
from ..originals import os

# MXNet's own bits.
SYMBOLIC, IMPERATIVE, API, MEMORY = 1, 2, 4, 8

DEFAULT_OUTPUT = "profile.json"
PLACEHOLDER = re.compile(r"\{([^{}]*)\}")

# Nothing else of the environment goes into a trace.
_RECORDED = (
    variables.MODE,
    "MXNET_EXEC_BULK_EXEC_TRAIN",
    "MXNET_EXEC_BULK_EXEC_INFERENCE",
    "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN",
    "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN_FWD",
    "MXNET_EXEC_BULK_EXEC_MAX_NODE_TRAIN_BWD",
    "MXNET_ENGINE_TYPE",
    "MXNET_CPU_WORKER_NTHREADS",
    "MXNET_GPU_WORKER_NTHREADS",
    "MXNET_OMP_MAX_THREADS",
    "OMP_NUM_THREADS",
    "MXNET_MKLDNN_ENABLED",
    "MXNET_ONEDNN_ENABLED",
    "MXNET_CPU_MEM_POOL_TYPE",
    "MXNET_GPU_MEM_POOL_TYPE",
    "MXNET_CUDNN_AUTOTUNE_DEFAULT",
    "MXNET_USE_FUSION",
    "MXNET_ENABLE_CUDA_GRAPHS",
    "MKLDNN_VERBOSE",
    "DNNL_VERBOSE",
    "ONEDNN_VERBOSE",
    "MXPROF_START",
    "MXPROF_STEPS",
    "MXPROF_MAX_SIZE",
    "MXPROF_ENGINE",
    "MXPROF_STACKS",
    "MXPROF_SAMPLE_RATE",
    "MXPROF_GPU_TIMES",
)
_MIN_SIZE = 10_000
_MAX_SAMPLE_RATE = 10_000


class Config(NamedTuple):
    mode: int = SYMBOLIC | IMPERATIVE | MEMORY
    output: str = DEFAULT_OUTPUT
    paused: bool = False
    steps: range | None = None
    max_size: int = 10**9
    quiet: bool = False
    disabled: bool = False
    engine: str = "tap"
    stacks: bool = True
    sample_rate: int = 100
    gpu_times: bool = True


def _mode(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,3}", text) or int(text) > 15:
        raise ValueError("a number from 0 to 15")
    return {0: SYMBOLIC, 1: SYMBOLIC | IMPERATIVE}.get(int(text), int(text))


def _output(text: str) -> str:
    if not set(PLACEHOLDER.findall(text)) <= {"pid", "rank", "host"}:
        raise ValueError("a path whose only placeholders are {pid}, {rank} and {host}")
    return os.path.expanduser(text)


def _choice(choices: Mapping[str, Any]) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        if text.lower() not in choices:
            raise ValueError(" or ".join(choices))
        return choices[text.lower()]

    return parse


def _size(text: str) -> int:
    from .. import quantities  # Most runs set no size, and every import delays MXNet's.

    with contextlib.suppress(ValueError):
        size = quantities.size(text)
        if size >= _MIN_SIZE:
            return min(round(size), 2**62)
    raise ValueError("a size of 10kB or more, such as 500MB or 2GB")


def _sample_rate(text: str) -> int:
    if variables.parse_switch(text) is False:
        return 0
    match = re.fullmatch(r"\+?([0-9]{1,2}[,_]000|[0-9]{1,5})(?:\.0*)? ?(?:hz|/s)?", text.lower())
    rate = int(re.sub("[,_]", "", match[1])) if match else -1
    if not 0 <= rate <= _MAX_SAMPLE_RATE:
        raise ValueError(f"a whole number of samples a second, from 0 to {_MAX_SAMPLE_RATE}")
    return rate


def _switch(text: str) -> bool:
    switch = variables.parse_switch(text)
    if switch is None:
        raise ValueError("1 or 0")
    return switch


_FIELDS: dict[str, tuple[str, Callable[[str], Any]]] = {
    variables.MODE: ("mode", _mode),
    "MXPROF_OUTPUT": ("output", _output),
    "MXPROF_START": ("paused", _choice({"paused": True, "running": False})),
    "MXPROF_STEPS": ("steps", variables.parse_steps),
    "MXPROF_MAX_SIZE": ("max_size", _size),
    "MXPROF_QUIET": ("quiet", _switch),
    variables.DISABLE: ("disabled", _switch),
    "MXPROF_ENGINE": ("engine", _choice({"tap": "tap", "builtin": "builtin"})),
    "MXPROF_STACKS": ("stacks", _switch),
    "MXPROF_SAMPLE_RATE": ("sample_rate", _sample_rate),
    "MXPROF_GPU_TIMES": ("gpu_times", _switch),
}


def parse(name: str, value: str) -> Any:
    """Raises a ValueError that says what the value should be."""
    return _FIELDS[name][1](variables.clean(value))


def read(environment: Mapping[str, str]) -> tuple[Config, list[str]]:
    """The settings, and a warning for each variable that was set aside."""
    values, warnings = {}, []
    for name, value in environment.items():
        if name in _FIELDS and variables.clean(value):
            try:
                values[_FIELDS[name][0]] = parse(name, value)
            except ValueError as wanted:
                warnings.append(f"{name}={value[:80]!r} is ignored. It must be {wanted}")
        elif name.startswith("MXPROF_") and name not in (*_FIELDS, *variables.SET_BY_AGENT):
            warnings.append(_unknown(name))
    return Config(**values), warnings


def _unknown(name: str) -> str:
    import difflib

    known = [field for field in _FIELDS if field.startswith("MXPROF_")]
    close = difflib.get_close_matches(name[:80].upper(), known, n=1, cutoff=0.8)
    advice = f"Did you mean {close[0]}?" if close else f"The variables are {', '.join(known)}"
    return f"{name[:80]} is not a variable of mxprof, and is ignored. {advice}"


def recorded_settings(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[name][:200] for name in _RECORDED if name in environment}
