"""What single spans and samples show of some ranges of steps, on the timeline or in excerpts."""

from __future__ import annotations

import collections
import functools
from typing import NamedTuple, Sequence

from .distribution import quantiles_of_bins
from .feeders import find_feeders, waits_for_others
from .hot_functions import HotFunction, hot_functions
from .periods import Periods, union
from .run import Run, Site
from .samples import Sampled, all_sampled_in, time_of
from .span_table import SpanTable
from .stacks import Stack
from .step_ranges import CostKey, StepRange, key_of_sample

_OPERATORS_READ = 20_000


class InputSizes(NamedTuple):
    """The work of an operator's runs, or else their size. `site` has those of most time."""

    mean: float
    large: float
    site: Site


class Details:
    """Empty where the file has kept nothing of that time."""

    def __init__(self, run: Run, pid: int, ranges: Sequence[StepRange]) -> None:
        on_timeline = [own for own in ranges if not own.interval]
        self.process, self._run = run.processes[pid], run
        self.periods = union(period for own in on_timeline for period in own.periods)
        if run.excerpts and pid in run.excerpts.processes and 2 * len(on_timeline) < len(ranges):
            later = run.excerpts.processes[pid]
            if kept := later.recorded.between(ranges[0].start, ranges[-1].end):
                self.process, self._run, self.periods = later, run.excerpts, kept

    @functools.cached_property
    def samples(self) -> dict[CostKey | None, list[Sampled]]:
        found = collections.defaultdict(list)
        for sample in all_sampled_in(self.process, self.periods):
            found[key_of_sample(sample.stack, sample.state)].append(sample)
        return found

    def waits_for_others(self, key: CostKey) -> bool:
        return 2 * time_of(filter(waits_for_others, self.samples[key])) > time_of(self.samples[key])

    def awaited(self, src: str | None) -> list[HotFunction]:
        """What the threads or workers did for which the loop waited at that line."""
        process, periods = self.process, self.periods
        stacks = (s.stack for own in self.samples.values() for s in own if waits_for_others(s))
        users = ((stack, process.attributions[stack].user) for stack in stacks if stack)
        waits = [stack for stack, user in users if user and user.src == src]
        children = [
            own
            for own in self._run.processes.values()
            if own.process.info.parent_pid == process.pid
        ]
        feeders = find_feeders([process, *children], periods, process.steps, waits) if waits else []
        samples = [sample for feeder in feeders for sample in feeder.samples]
        return hot_functions(samples, process.attributions, lambda _: False, False)

    def stacks(self, key: CostKey) -> dict[Stack, float]:
        process = self.process
        times: dict[Stack | None, float] = collections.defaultdict(float)
        for sample in self.samples[key]:
            times[sample.stack] += sample.us
        sites = {s.number for s in process.sites if CostKey.of(s) == key}
        for table in process.span_tables() if sites else ():
            for _, us, _, number, stack in table.rows_with_stacks(*_last_rows(table, self.periods)):
                if number in sites:
                    times[process.stacks[stack]] += us
        return {stack: us for stack, us in times.items() if stack}

    @functools.cached_property
    def inputs(self) -> dict[CostKey, InputSizes]:
        table, sites = SpanTable(self.process.operators), self.process.sites
        times: dict[CostKey, dict[Site, list[float]]] = {}
        for start, us, _, number in table.rows(*_last_rows(table, self.periods)):
            site = sites[number]
            if site.signature and start in self.periods:
                times.setdefault(CostKey.of(site), {}).setdefault(site, []).append(us)
        return {key: _inputs(own) for key, own in times.items()}


def _last_rows(table: SpanTable, periods: Periods) -> tuple[int, int]:
    first, last = map(table.position, periods.extent())
    return max(first, last - _OPERATORS_READ), last


def _inputs(times: dict[Site, list[float]]) -> InputSizes:
    sizes = [(_size(site), len(runs)) for site, runs in times.items()]
    mean = sum(size * count for size, count in sizes) / sum(count for _, count in sizes)
    longest = max(times, key=lambda site: sum(times[site]))
    return InputSizes(mean, quantiles_of_bins(sizes, 0.9)[0], longest)


def _size(site: Site) -> float:
    arrays = site.signature.inputs if site.signature else ()
    work = site.work and (site.work.flops or site.work.bytes)
    return float(work or sum(array.size for array in arrays))
