"""Measures the GFLOP/s and GB/s that MXNet can reach on this machine's processor, and keeps them.
Summaries and reports then judge operators by them. Run it while the machine is otherwise idle."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile

import msgspec

from .. import variables
from ..capture import cpuinfo
from ..errors import UserError
from ..reports import markdown, terminal
from ..reports.escape import printable
from ..reports.table import Row, Section, count, rate
from ..work.machine import Machine, Peak, cache_path
from . import add_format_option
from .output import replacing

_TIMEOUT_SECONDS = 300
_CELL_CHARACTERS = 160
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A job's settings, such as MXNET_MKLDNN_ENABLED=0, say nothing about the machine.
_SETTINGS = ("MXNET_", "MXPROF_", "DMLC_", "OMP_", "DNNL_", "MKLDNN_", "ONEDNN_")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    processor = _processor()
    one_thread, cores = _probe(1)
    machine = Machine(processor, [one_thread, _probe(cores)[0]] if cores > 1 else [one_thread])
    path = cache_path(processor)
    _print(machine, path, args.format)
    try:
        with replacing(path) as file:
            file.write(msgspec.json.encode(machine))
    except UserError:
        raise UserError(f"cannot write {path}; set XDG_CACHE_HOME to another folder") from None
    return 0


def _processor() -> str:
    if os.path.exists(cpuinfo.PATH):
        with open(cpuinfo.PATH, encoding="utf-8", errors="replace") as file:
            if model := cpuinfo.model(file.read()):
                return model
    raise UserError(
        f"the processor's model is not in {cpuinfo.PATH}. This needs Linux on x86-64 or aarch64"
    )


def _probe(threads: int) -> tuple[Peak, int]:
    """With the number of usable cores. Libraries fix their threads as they load."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_SETTINGS)}
    environment.update(dict.fromkeys(_THREAD_VARIABLES, str(threads)))
    environment[variables.DISABLE] = "1"
    with tempfile.TemporaryDirectory(prefix="mxprof-") as folder:
        result = os.path.join(folder, "peak.json")
        command = [sys.executable, "-m", "mxprof.commands.machine_probe", str(threads), result]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise UserError(f"the measurement did not end in {_TIMEOUT_SECONDS} s") from None
        if done.returncode:
            last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][-400:]
            reason = last_line or f"it ended with {done.returncode}"
            raise UserError(f"the measurement failed: {reason}. `mxprof doctor` checks MXNet")
        with open(result, encoding="utf-8") as file:
            seen = json.load(file)
    return Peak(threads, seen["gflops"], seen["gb_per_s"]), seen["cores"]


def _print(machine: Machine, path: str, style: str) -> None:
    if style == "json":
        print(json.dumps({**msgspec.to_builtins(machine), "path": path}, indent=2))
        return
    rows = [Row([count(p.threads), rate(p.gflops), rate(p.gb_per_s)]) for p in machine.peaks]
    section = Section("machine", "Machine", "", ["Threads", "GFLOP/s", "GB/s"], "GFLOP/s", rows)
    table = (markdown if style == "markdown" else terminal).table_text(section, _CELL_CHARACTERS)
    print(f"{printable(machine.processor)}, in float32:\n\n{table}\n\nFile: {printable(path)}")
