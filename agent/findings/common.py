"""What every family of findings looks at."""

from __future__ import annotations

import collections
from typing import Callable, NamedTuple

from ..analysis.accounting import Gap
from ..analysis.phases import Phase
from ..analysis.results import Breakdown, Steps
from ..analysis.run import ProcessRun, Site
from ..analysis.timing import Evidence, Recurrence
from ..trace import kinds
from ..trace.kinds import Kind

# What happens less often shows no pattern.
MIN_TIMES = 3


class Subject(NamedTuple):
    """One phase. `steps` is empty for one-off work."""

    process: ProcessRun
    phase: Phase
    time: Breakdown
    evidence: Evidence
    steps: Steps
    workers: int  # the DataLoader workers that it had at a time

    def is_in_library(self, src: str | None) -> bool:
        """Whether that line calls a library which has the loop, and which the user cannot edit."""
        return bool(self.phase.loop and self.phase.loop.is_in_library and src == self.phase.src)

    def saves(self) -> dict[str | None, Site]:
        """The lines that write checkpoints, each with its costliest call."""
        calls = self.evidence.calls
        return {
            site.args.src: site
            for site in sorted(calls, key=lambda site: calls[site].us)
            if site.kind is Kind.WAIT and kinds.is_part_of_saving(site.name, site.args.via)
        }

    def gaps_in_saving(self) -> set[Gap]:
        """Where states are pickled, the writing goes on after the last call of MXNet."""
        saves = {src: site for src, site in self.saves().items() if not self.is_in_library(src)}
        return {
            (before, after)
            for before, after in self.evidence.gaps
            if before in saves and (before == after or not kinds.writes_file(saves[before].name))
        }

    def recurring_ms(self, tally: Recurrence) -> float:
        """Its time, with the costliest group of iterations counted as an ordinary one."""
        if tally.count < MIN_TIMES or tally.pieces < min(MIN_TIMES, self.evidence.pieces):
            return 0.0
        if tally.pieces < MIN_TIMES:
            return tally.us / 1000
        return (tally.us - tally.largest_us) * tally.pieces / (tally.pieces - 1) / 1000


def by_line(
    table: dict[Site, Recurrence], is_wanted: Callable[[Site], object]
) -> list[tuple[str | None, Recurrence]]:
    """The costliest first."""
    lines: dict[str | None, Recurrence] = collections.defaultdict(Recurrence)
    for site, tally in table.items():
        if is_wanted(site):
            line = lines[site.args.src]
            line.add(tally.count, tally.us)
            line.pieces = max(line.pieces, tally.pieces)
            line.largest_us = max(line.largest_us, tally.largest_us)
    return sorted(lines.items(), key=lambda item: -item[1].us)


def at(src: str | None) -> str:
    return f" at {src}" if src else ""
