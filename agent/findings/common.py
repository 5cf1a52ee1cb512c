"""What every family of findings looks at."""

from __future__ import annotations

import collections
import functools
from typing import Callable, Sequence

from ..analysis.accounting import Gap
from ..analysis.cores import core_use
from ..analysis.finding import Finding
from ..analysis.growth import Mark, marks_of
from ..analysis.library_lines import heaviest
from ..analysis.operator_runs import FirstRuns, Runs, first_runs, operator_runs
from ..analysis.periods import Periods
from ..analysis.phases import Phase
from ..analysis.results import CoreUse
from ..analysis.run import ProcessRun, Site, is_saving
from ..analysis.stacks import Inherited, Stack
from ..analysis.timing import Recurrence, Timing
from ..analysis.window import Selection
from ..trace import kinds
from ..trace.events import LOADER_WORKER
from ..trace.kinds import Kind
from .rates import Rates

# What happens less often shows no pattern.
MIN_TIMES = 3
WAITING_SHARE = 0.4
PROCESS_GROWTH_BYTES = 20_000_000
# The process's counters come ten times a second.
_LEAST_COUNTED_US = 300_000

_SPANS_OF_FINDING = {
    "sync-every-step": (Kind.WAIT,),
    "copies": (Kind.WAIT,),
    "checkpoints": (Kind.WAIT,),
    "starved-loader": (Kind.FETCH,),
    "not-hybridized": (Kind.DISPATCH,),
    "tiny-operators": (Kind.DISPATCH,),
    "slow-python": (Kind.DISPATCH, Kind.WAIT, Kind.FETCH),
    "onednn-reorders": (Kind.PRIMITIVE, Kind.OPERATOR),
}


class Subject:
    """One phase. `steps` is empty for one-off work, and `periods` are those that `time` covers.

    `others` are the processes that lived at some time during it.
    """

    def __init__(
        self,
        process: ProcessRun,
        phase: Phase,
        timing: Timing,
        periods: Periods,
        others: list[ProcessRun],
    ) -> None:
        self.process, self.phase, self.periods, self.others = process, phase, periods, others
        self.time, self.evidence, self.steps = timing

    @functools.cached_property
    def operators(self) -> list[Runs]:
        return operator_runs(self.process, self.periods)

    @functools.cached_property
    def operators_by_site(self) -> dict[Site, Runs]:
        return {runs.site: runs for runs in self.operators}

    @functools.cached_property
    def first_runs(self) -> FirstRuns:
        return first_runs(self.process)

    @functools.cached_property
    def marks(self) -> list[Mark]:
        return marks_of(self.phase.loop, [])

    @functools.cached_property
    def rates(self) -> Rates:
        return Rates(self.operators, self.process.process.info)

    @functools.cached_property
    def collections(self) -> Periods:
        """When Python collected garbage."""
        return Periods(own for _, own in self.process.other_spans(Kind.COLLECTION)) & self.periods

    @property
    def collection_ms(self) -> float:
        """In a loop, this is not the fault of the line that it stops."""
        return self.collections.total() / 1000 if self.phase.loop else 0.0

    @functools.cached_property
    def core_use(self) -> CoreUse | None:
        return core_use(self.process, self.periods)

    @property
    def waiting_share(self) -> float:
        """Of the time in which its threads could run, the part in which they had no core."""
        use = self.core_use
        return (
            use.waiting / (use.waiting + use.used) if use and use.waiting > 0 <= use.used else 0.0
        )

    @property
    def lacks_cores(self) -> bool:
        return self.waiting_share >= WAITING_SHARE and self.periods.total() >= _LEAST_COUNTED_US

    def engine_stake_ms(self, operator_ms: float) -> float:
        """Operators hold the program up only for as long as it waits for them."""
        return max(min(operator_ms, self.time.compute_ms), 0.0)

    @property
    def workers(self) -> int:
        """The DataLoader workers that were alive in the middle of its first period."""
        middle = sum(next(iter(self.phase.periods), (0.0, 0.0))) / 2
        return sum(
            other.process.info.role == LOADER_WORKER and other.start <= middle <= other.end
            for other in self.others
        )

    def is_loop(self, frame: Stack) -> bool:
        """Whether that function has the loop, or leads from it to the model."""
        draw_finder = self.phase.loop and self.phase.loop.draw_finder
        is_on_spine = bool(draw_finder and frame.function in draw_finder.spine)
        return is_on_spine or frame.function.name == "<module>" or frame.src == self.phase.src

    def is_in_library(self, src: str | None) -> bool:
        """Whether that line calls a library which has the loop, and which the user cannot edit."""
        return bool(self.phase.loop and self.phase.loop.is_in_library and src == self.phase.src)

    def saves(self) -> dict[str | None, Site]:
        """The lines that write checkpoints, each with its costliest call."""
        calls = self.evidence.calls
        return {
            site.args.src: site
            for site in sorted(calls, key=lambda site: calls[site].us)
            if is_saving(site)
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


def add_stack(finding: Finding, selections: Sequence[Selection]) -> None:
    """The costliest among the spans at its line that it is about. Failing those, among all spans
    under that line, or under the function that begins there, as a CustomOp's body does."""
    src = finding.src
    of_kinds = (Kind.OPERATOR,) if finding.operators else _SPANS_OF_FINDING.get(finding.kind, ())
    is_under = Inherited(False, lambda outer, own: outer or src in (own.src, own.function.src))
    stacks = _stacks(selections, lambda site: site.kind in of_kinds and site.args.src == src)
    if src and not stacks:
        stacks = {stack: us for stack, us in _stacks(selections, bool).items() if is_under[stack]}
    if stacks:
        attributions = selections[-1].process.attributions
        finding.stack, finding.library_line = heaviest(attributions, stacks)


def _stacks(
    selections: Sequence[Selection], is_wanted: Callable[[Site], bool]
) -> dict[Stack, float]:
    stacks: dict[Stack, float] = collections.defaultdict(float)
    for selection in selections:
        process = selection.process
        wanted = {site.number for site in process.sites if is_wanted(site)}
        for table in selection.tables() if wanted and process.stacks.exist else ():
            rows = zip(table.stacks, table.durations)
            for number, us in table.at_sites(wanted, rows):
                if stack := process.stacks[number]:
                    stacks[stack] += us
    return stacks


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
