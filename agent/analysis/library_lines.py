"""What one line of the user's hides: the lines of the library that it calls."""

from __future__ import annotations

import collections
import itertools

from ..trace.kinds import Kind
from .attribution import Attributions
from .results import LibraryLineRow, ms
from .run import ProcessRun, Site
from .span_table import SpanTable
from .stacks import Stack
from .tally import Tally

_MAX_OF_LINE = 20
_COUNTED = (Kind.OPERATOR, Kind.SUB_OPERATOR, Kind.DISPATCH, Kind.WAIT, Kind.FETCH)


class LibraryLines:
    def __init__(self) -> None:
        self._lines: dict[str | None, dict[tuple[str | None, str], dict[Kind, Tally]]] = (
            collections.defaultdict(
                lambda: collections.defaultdict(lambda: collections.defaultdict(Tally))
            )
        )

    def add_table(self, process: ProcessRun, table: SpanTable) -> None:
        hidden = {
            number for number in set(table.stacks) if _hidden(process, process.stacks[number])
        }
        rows = zip(table.sites, table.stacks, table.durations)
        sums: dict[tuple[int, int], Tally] = collections.defaultdict(Tally)
        chosen = map(hidden.__contains__, table.stacks) if hidden else ()
        for site, stack, us in itertools.compress(rows, chosen):
            tally = sums[site, stack]
            tally.count += 1
            tally.us += us
        for (site, stack), tally in sums.items():
            self.add(process, process.sites[site], process.stacks[stack], tally.count, tally.us)

    def add(
        self, process: ProcessRun, site: Site, stack: Stack | None, count: int, us: float
    ) -> None:
        frame = _hidden(process, stack)
        if frame and site.kind in _COUNTED and frame.src != site.args.src:
            kind = Kind.OPERATOR if site.kind is Kind.SUB_OPERATOR else site.kind
            self._lines[site.args.src][frame.src, frame.function.name][kind].add(count, us)

    def rows(self, src: str) -> list[LibraryLineRow]:
        rows = [
            LibraryLineRow(
                *line,
                own[Kind.OPERATOR].count,
                *(
                    ms(own[kind].us)
                    for kind in (Kind.OPERATOR, Kind.DISPATCH, Kind.WAIT, Kind.FETCH)
                ),
            )
            for line, own in self._lines.get(src, {}).items()
        ]
        rows.sort(key=lambda r: -max(r.operator_ms, r.dispatch_ms + r.blocked_ms + r.data_ms))
        return rows[:_MAX_OF_LINE]


def _hidden(process: ProcessRun, stack: Stack | None) -> Stack | None:
    return process.attributions[stack].library


def heaviest(
    attributions: Attributions, stacks: dict[Stack, float]
) -> tuple[list[str], str | None]:
    """The heaviest stack, and the library's line that has most over all of them."""
    if not stacks:
        return [], None
    by_line: dict[str | None, float] = collections.defaultdict(float)
    for stack, weight in stacks.items():
        frame = attributions[stack].library
        by_line[frame.label if frame else None] += weight
    return max(stacks, key=stacks.__getitem__).labels(), max(by_line, key=by_line.__getitem__)
