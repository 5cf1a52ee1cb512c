"""What a user pastes to accept a change that was intended."""

from __future__ import annotations

import argparse
from typing import Sequence

from .. import units
from ..gate.results import MIN_RUNS, Comparison
from ..gate.settings import CAUSES
from ..gate.sides import load_all
from ..reports.entries import BUDGET
from ..shell import command_line, operand
from .inputs import can_be_read_again, is_baseline_file
from .window import window_of


def offer_acceptance(
    comparison: Comparison, args: argparse.Namespace, base: Sequence[str], head: Sequence[str]
) -> None:
    """Sets `comparison.accept`. `base` and `head` are the files that were compared, if any."""
    # To skip a cause is to accept its consequences.
    found = [
        own
        for change in comparison.regressions
        for own in (change, *(() if change.kind in CAUSES else change.consequences))
    ]
    kinds = dict.fromkeys(change.kind for change in found if change.kind != BUDGET)
    if not kinds:
        return
    if not (len(base) == 1 and is_baseline_file(base[0]) and all(map(can_be_read_again, head))):
        comparison.accept = f"--skip {','.join(kinds)}"
        return
    (old,) = load_all(base)
    timed_runs = max(len(work.times) for work in old.phases.values())
    words = ["mxprof", "baseline", *([] if timed_runs else ["--no-times"])]
    words += ["--per", args.per] if args.per else []
    words += ["--config", operand(args.config)] if args.config else []
    # A baseline of the whole run serves other windows too, and so has to stay whole.
    words += _window_flags(args) if old.window else []
    words += ["-o", *map(operand, [*base, *head])]
    comparison.accept = command_line(words)
    if timed_runs >= MIN_RUNS > (runs := len(comparison.head.steps)):
        comparison.notes.insert(
            0,
            f"A baseline from the head's {units.plural(runs, 'run')} would no longer gate time, "
            f"as this one does; to keep that, give `mxprof baseline` {MIN_RUNS} runs.",
        )


def _window_flags(args: argparse.Namespace) -> list[str]:
    window = window_of(args)
    # Only a phase's line can have a space.
    phase = window._replace(steps=None, time=None).describe().split(maxsplit=1)
    return phase + window._replace(phase=None).describe().split()
