"""Makes of a cell's trace what its options ask for: a summary in place, files and a variable."""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from typing import Any

from ..api import Summary
from ..bootstrap import current_session
from ..commands import report, summary
from ..commands.output import replacing, replacing_trace, say
from ..errors import UserError
from ..reports import in_place, terminal
from ..reports.table import Section
from ..trace.snapshot import copy_between_writes


def deliver(shell: Any, cell: str, trace: str, args: argparse.Namespace, notes: list[str]) -> None:
    if args.result:  # an earlier cell's must not pass for this one's
        shell.user_ns[args.result] = None
    if not os.path.exists(trace):
        is_imported = "mxnet" in sys.modules
        raise UserError(
            "nothing was recorded, since MXNet has not been imported"
            if not is_imported
            else f"cannot write {trace}; set TMPDIR to a writable folder"
            if current_session()
            else "nothing was recorded, since the agent could not start; run `mxprof doctor`"
        )
    args.trace = f"{trace}.copy"  # children that outlive the cell go on writing
    with open(args.trace, "wb") as copy:
        copy_between_writes(trace, copy)
    if args.output:
        try:
            _keep(args.trace, args.output)
        except UserError as problem:
            say(str(problem))
    try:
        whole, run = summary.read_input(args, shown_as=cell)
    except UserError as problem:  # a window that misses must not cost the user a second run
        args.phase = args.steps = args.time = args.pid = args.rank = None
        whole, run = summary.read_input(args, shown_as=cell)
        say(f"{problem}. The summary is of the whole cell")
    whole.notes[:0] = notes
    whole.run.command = ""  # it is the kernel's
    chosen, tables = summary.chosen_tables(whole, args)
    if args.result:
        shell.user_ns[args.result] = Summary.of(chosen)
    if not args.quiet:
        _show(shell, Summary.of(chosen), tables)
    if args.report:
        with replacing(args.report, "--report") as file:
            file.write(report.page(whole, run, args).encode())


def _keep(trace: str, path: str) -> None:
    session = current_session()
    if session and os.path.realpath(path) in map(os.path.realpath, session.output.paths()):
        raise UserError(f"{path} is this process's own trace; name another with -o")
    with open(trace, "rb") as source, replacing_trace(path, gzip_level=6) as file:
        shutil.copyfileobj(source, file)


def _show(shell: Any, shown: Summary, tables: list[Section]) -> None:
    if "text/html" not in shell.display_formatter.active_types:
        terminal.write_summary(shown, tables, sys.stdout)
        return
    forms = {
        "text/plain": in_place.as_text(shown, tables),
        "text/html": in_place.as_html(shown, tables),
    }
    shell.display_pub.publish(forms)
