"""Write a run's time or memory as folded stacks, for speedscope or flamegraph.pl."""

from __future__ import annotations

import argparse
import sys

from .. import units
from ..analysis.flame import MEMORY, OPERATORS, WEIGHTS, MissingWeight, WeightedStacks
from ..analysis.run_phases import find_phases
from ..analysis.scan import only_process, scan
from ..analysis.summary import is_log, summarize
from ..errors import UserError
from ..reports.escape import printable
from ..reports.folded import folded_lines
from ..reports.progress import reading_progress
from ..trace import Trace, TraceError
from . import warn
from .output import is_same_file, replacing
from .summary import add_input_arguments, layer_view_of
from .window import window_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_arguments(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", default="stacks.folded", help="(default: stacks.folded)"
    )
    parser.add_argument(
        "--weight",
        choices=WEIGHTS,
        default=OPERATORS,
        help="microseconds that operators ran, that Python threads ran, or that they ran or "
        "waited; or bytes held at the peak (default: operators)",
    )
    parser.add_argument(
        "--device",
        help="with --weight memory, a device such as gpu/0 (default: that with the highest peak)",
    )


def run(args: argparse.Namespace) -> int:
    window = window_of(args)
    if is_same_file(args.trace, args.output):
        raise UserError(f"the export would replace the trace {args.trace}; name another with -o")
    if args.device and args.weight != MEMORY:
        raise UserError("only memory is kept by device; add --weight memory, or omit --device")
    with reading_progress([args.trace]) as advance:
        trace = Trace(args.trace, advance)
        if is_log(trace):
            summarize(trace)  # It has the message for a file that is no log either.
            raise TraceError(trace.path, "a oneDNN log has no stacks; name a trace of mxprof")
        phases = find_phases(only_process(scan(trace), args.pid, args.rank))
    stacks = WeightedStacks(phases, window, layer_view_of(args))
    try:
        weights = stacks.weigh(args.weight, args.device)
    except MissingWeight as missing:
        raise TraceError(trace.path, str(missing)) from None
    with replacing(args.output) as file:
        file.writelines(line.encode() for line in folded_lines(weights))
    _warn_of_losses(trace)
    total = sum(weights.values())
    amount = units.duration(total / 1000)
    if args.weight == MEMORY:
        device = args.device or next(iter(stacks.peaks))
        others = ", ".join(name for name in stacks.peaks if name != device)
        amount = f"{units.size(total)} on {device}"
        amount += f"; --device chooses from {others} too" if others else ""
    # With `-o /dev/stdout`, the message would pass for one more stack.
    stream = sys.stderr if is_same_file(args.output, "/dev/stdout") else sys.stdout
    print(printable(f"Wrote {args.output} with {amount}."), file=stream)
    return 0


def _warn_of_losses(trace: Trace) -> None:
    if trace.torn:
        warn("the file is cut short, and was read up to its last whole event")
    if trace.dropped_events:
        lost = units.plural(trace.dropped_events, "event")
        warn(f"{lost} could not be written, so the figures may be too low")
    if any(process.lost_stacks for process in trace.processes.values()):
        warn("the tree of frames was full, so later stacks are under (too many stacks)")
