"""Join the traces of several hosts on one clock, cut a window out of a trace, or write a torn
trace out as a valid one."""

from __future__ import annotations

import argparse
import json
import os
from typing import Any, Iterator

from .. import units
from ..errors import UserError
from ..reports import escape
from ..reports.progress import reading_progress
from ..trace.clocks import METHODS
from ..trace.merge import Merge
from . import add_format_option
from .cut import Cut
from .output import is_same_file, replacing_trace
from .window import add_window_options, window_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("traces", metavar="TRACE", nargs="+")
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default="merged.json",
        help="compressed if it ends in .gz (default: merged.json)",
    )
    parser.add_argument(
        "--align",
        choices=METHODS,
        default="auto",
        help="by the hosts' wall clocks; by when synchronous communication completes; or by "
        "each file's start. The default uses wall clocks, and corrects one that the "
        "communication shows to be wrong",
    )
    add_format_option(parser)
    add_window_options(parser)


def run(args: argparse.Namespace) -> int:
    window = window_of(args)
    _refuse_repeats(args.traces)
    # Only a repair loses nothing, and so may be done in place.
    is_repair = len(args.traces) == 1 and window.is_whole
    if not is_repair and any(is_same_file(path, args.output) for path in args.traces):
        raise UserError(f"{args.output} is one of the inputs; name another output with -o")
    with reading_progress(args.traces * (2 if window.is_whole else 3)) as advance:
        merge = Merge(args.traces, args.align, advance)
        if args.align == "communication" and sum(bool(i.anchors.ends) for i in merge.inputs) < 2:
            raise UserError(
                "--align communication needs two traces with distributed kvstore pulls or "
                "allreduces; use --align wall"
            )
        cut = None if window.is_whole else Cut(merge, window)
        with replacing_trace(args.output) as file:
            file.writelines(merge.text(cut))
    result = _result(merge, args.output, window.describe() or None)
    result["notes"] = cut.notes if cut else []
    if args.format == "json":
        print(json.dumps(result, indent=1))
    elif args.format == "markdown":
        print("\n".join(f"- {escape.markdown(line)}" for line in _sentences(result)))
    else:
        print("\n".join(map(escape.printable, _sentences(result))))
    return 0


def _refuse_repeats(paths: list[str]) -> None:
    seen = set()
    for path in filter(os.path.exists, paths):
        status = os.stat(path)
        if (status.st_dev, status.st_ino) in seen:
            raise UserError(f"{path} is named twice, which would double its events; omit one")
        seen.add((status.st_dev, status.st_ino))


def _result(merge: Merge, output: str, window: str | None) -> dict[str, Any]:
    inputs = [
        {
            "path": part.trace.path,
            "host": part.trace.header.host,
            "torn": part.trace.torn,
            "damaged_lines": part.trace.damaged_lines,
            "shift_ms": part.alignment.shift_us / 1000,
            "aligned": part.alignment.how,
            "new_pids": part.new_pids,
        }
        for part in merge.inputs
    ]
    return {"output": output, "events": merge.event_count, "window": window, "inputs": inputs}


def _sentences(result: dict[str, Any]) -> Iterator[str]:
    for part in result["inputs"]:
        name = f"{part['path']} ({part['host']})" if part["host"] else part["path"]
        if len(result["inputs"]) > 1:
            yield f"{name} starts at {units.duration(part['shift_ms'])}: {part['aligned']}."
        if part["damaged_lines"] > 1:
            yield f"{name} was damaged: {part['damaged_lines']:,} lines are left out."
        elif part["torn"]:
            yield f"{name} was torn or damaged: what could not be read is left out."
        if part["new_pids"]:
            changes = ", ".join(f"{old} is now {new}" for old, new in part["new_pids"].items())
            yield f"{name} shares pids with another file: {changes}."
    yield from result["notes"]
    chosen = f", those of {result['window']}" if result["window"] else ""
    yield f"Wrote {result['output']} with {units.plural(result['events'], 'event')}{chosen}."
