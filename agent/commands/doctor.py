"""Checks that the agent starts, that MXNet imports, and which hooks attach to it."""

from __future__ import annotations

import argparse
import importlib.util
import json
import os
import platform
import re
import site
import subprocess
import sys
import tempfile
from typing import Any, Iterator, NamedTuple

from .. import __version__, variables
from ..capture import config
from ..errors import CAPTURE_NEEDS, PYTHON_CAN_READ
from ..launch import profiled_environment
from ..reports.escape import printable
from . import EXIT_UNUSABLE, add_format_option

_TIMEOUT_SECONDS = 120
_CELL_CHARACTERS = 1500
_PIN_NUMPY = 'Run: pip install "numpy<1.24" (that needs Python 3.11 or older)'


class Check(NamedTuple):
    name: str
    status: str  # ok, note or problem
    detail: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    checks = list(_checks())
    is_healthy = all(check.status != "problem" for check in checks)
    if args.format == "json":
        print(json.dumps({"ok": is_healthy, "checks": [c._asdict() for c in checks]}, indent=2))
    elif PYTHON_CAN_READ:
        print(_table(checks, args.format))
    else:  # the tables are part of the reader
        for check in checks:
            print(printable(f"- {check.name} ({check.status}): {check.detail}"))
    return 0 if is_healthy else EXIT_UNUSABLE


def _table(checks: list[Check], style: str) -> str:
    from ..reports import markdown, terminal
    from ..reports.table import Cell, Row, Section

    rows = [Row([Cell(part) for part in check]) for check in checks]
    section = Section("checks", "Checks", "", ["Check", "Status", "Detail"], "Status", rows)
    table_text = markdown.table_text if style == "markdown" else terminal.table_text
    return table_text(section, _CELL_CHARACTERS)


def _checks() -> Iterator[Check]:
    system = f"{platform.system()} {platform.machine()}"
    yield Check("mxprof", "ok", f"{__version__}, Python {platform.python_version()}, {system}")
    if importlib.util.find_spec("mxprof._native"):
        yield Check("native core", "ok", "built")
    else:
        yield Check("native core", "problem", f"not built, so only reading works. {CAPTURE_NEEDS}")
    yield from _variables()
    seen = _run_probe()
    if "crash" in seen:
        yield Check("MXNet", "problem", f"a small profiled program {seen['crash']}")
        return
    yield _start_up_hook(seen["started"])
    if "import_error" in seen:
        yield Check("MXNet", "problem", f"{seen['import_error']}. {_import_advice(seen)}")
        return
    yield Check("MXNet", "ok", f"{seen['mxnet']} imports")
    if "engine" in seen:
        yield from _hooks(seen)
    else:
        yield Check("operator times", "problem", f"the agent did not begin. {seen['stderr']}")


def _variables() -> Iterator[Check]:
    settings, warnings = config.read(os.environ)
    for warning in warnings:
        yield Check("variables", "problem", warning)
    value = os.environ.get(variables.AUTOSTART, "")
    switch = variables.parse_switch(value)
    if settings.disabled:
        yield Check("variables", "note", f"{variables.DISABLE} is set, so the agent stays out")
    elif switch is None:
        yield Check("variables", "problem", f"{variables.AUTOSTART}={value!r} is not 1 or 0")
    elif switch:
        yield Check("variables", "ok", f"{variables.AUTOSTART} is on, so the agent is active")
    else:
        yield Check("variables", "note", f"the agent is not active; set {variables.AUTOSTART}=1")


def _run_probe() -> dict[str, Any]:
    with tempfile.TemporaryDirectory(prefix="mxprof-") as folder:
        environment = profiled_environment(
            {"MXPROF_OUTPUT": os.devnull, "MXPROF_QUIET": "1", variables.DISABLE: "0"}
        )
        for name in (variables.MODE, "MXPROF_START", "MXPROF_STEPS", "DMLC_ROLE"):
            environment.pop(name, None)
        result = os.path.join(folder, "seen.json")
        command = [sys.executable, "-m", "mxprof.commands.doctor_probe", result]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return {"crash": f"did not end in {_TIMEOUT_SECONDS} s. Try MXPROF_ENGINE=builtin"}
        stderr = done.stderr.decode(errors="replace").strip()[-400:]
        if done.returncode:
            return {"crash": f"ended with {done.returncode}: {stderr}. Try MXPROF_ENGINE=builtin"}
        with open(result, encoding="utf-8") as file:
            return {**json.load(file), "stderr": stderr}


def _start_up_hook(started: bool) -> Check:
    folders = [*site.getsitepackages(), site.getusersitepackages()]
    files = list(filter(os.path.isfile, (os.path.join(at, "mxprof.pth") for at in folders)))
    if started:
        place = files[0] if files else "through sitecustomize"
        return Check("start-up hook", "ok", f"installed ({place}), and it runs")
    cause = f"{files[0]} does not run" if files else "mxprof.pth is not in site-packages"
    ours = os.path.join(os.path.dirname(os.path.dirname(__file__)), "sitecustomize")
    advice = f"Install mxprof again with pip, or put {ours} on PYTHONPATH"
    return Check("start-up hook", "problem", f"{cause}. {advice}")


def _import_advice(seen: dict[str, Any]) -> str:
    if "No module named 'mxnet'" in seen["import_error"]:
        return 'Run: pip install mxnet==1.9.1 "numpy<1.24"'
    if re.search(r"lib(armpl|amath|astring)", seen["import_error"]):
        return "Install Arm Performance Libraries, and put their folder on LD_LIBRARY_PATH"
    if [int(part) for part in re.findall(r"\d+", seen["numpy"] or "0")[:2]] >= [1, 24]:
        return f"MXNet does not import with NumPy {seen['numpy']}. {_PIN_NUMPY}"
    return "Mend MXNet's install, until `python -c 'import mxnet'` works"


def _hooks(seen: dict[str, Any]) -> Iterator[Check]:
    for title, key in (("Python hooks", "python_hooks"), ("native hooks", "native_hooks")):
        attached = ", ".join(name for name, is_there in seen[key].items() if is_there)
        absent = ", ".join(name for name, is_there in seen[key].items() if not is_there)
        detail = (attached or "none") + (f"; not attached: {absent}" if absent else "")
        yield Check(title, "note" if absent else "ok", detail)
    source = "the tap" if seen["engine"] == "tap" else "MXNet's own profiler"
    if seen["timed"]:
        yield Check("operator times", "ok", f"come from {source}")
    else:
        advice = "Try MXPROF_ENGINE=builtin"
        yield Check("operator times", "problem", f"{source} missed a test operator. {advice}")
    for lack in seen["missing"]:
        yield Check("missing", "note", lack)
