"""When a process's GPUs computed and copied, and when Python was held up by them."""

from __future__ import annotations

import functools
import itertools
from typing import TYPE_CHECKING, Callable

from ..trace import kinds
from ..trace.events import WaitCause
from ..trace.kinds import Kind
from .periods import Period, Periods, union
from .span_table import SpanTable

if TYPE_CHECKING:
    from .run import ProcessRun, Site


def is_on_gpu(site: Site) -> bool:
    return site.args.device.startswith("gpu")


def is_traffic(site: Site) -> bool:
    """A kvstore also sums on the host, and waits there for NCCL's own streams."""
    return site.kind is Kind.TRAFFIC or kinds.is_communication(site.name)


def is_host_copy(site: Site) -> bool:
    return kinds.copies_with_host(site.name) and not is_traffic(site)


def runs_kernels(site: Site) -> bool:
    is_copy = is_traffic(site) or is_host_copy(site)
    return is_on_gpu(site) and not site.args.is_async and not is_copy


class GpuWork:
    """Each kind of work is a set of moments, whichever stream or GPU did it."""

    def __init__(self, process: ProcessRun) -> None:
        self._process = process
        self.names = sorted({site.args.device for site in process.engine_sites if is_on_gpu(site)})
        self.is_timed = not any(site.args.launch_only for site in process.engine_sites)
        self._exchanges_on_host = any(
            site.args.communication and site.args.copy_to == "host" for site in process.engine_sites
        )
        self._awaited: dict[int, Periods] = {}

    @functools.cached_property
    def kernels(self) -> dict[str, Periods]:
        """By GPU."""
        process, sites = self._process, list(filter(runs_kernels, self._process.engine_sites))
        return {
            name: process.periods_of(site for site in sites if site.args.device == name)
            for name in self.names
        }

    @functools.cached_property
    def all_kernels(self) -> Periods:
        return functools.reduce(Periods.__or__, self.kernels.values())

    @functools.cached_property
    def traffic(self) -> Periods:
        return self._periods(self._is_exchange)

    @functools.cached_property
    def host_copies(self) -> Periods:
        return self._periods(is_host_copy)

    @functools.cached_property
    def host_operators(self) -> Periods:
        return self._periods(
            lambda s: not (is_on_gpu(s) or s.args.is_async or self._is_exchange(s))
        )

    @functools.cached_property
    def preparations(self) -> Periods:
        return Periods(period for _, period in self._process.other_spans(Kind.PREPARATION))

    @functools.cached_property
    def computing(self) -> Periods:
        return self.all_kernels | self.preparations

    @functools.cached_property
    def working(self) -> Periods:
        return self.computing | self.host_operators

    @functools.cached_property
    def backlog(self) -> Periods:
        """When kernels or traffic were queued or running."""
        table = SpanTable(self._process.operators)
        numbers = {site.number for site in self._device_sites}
        return union(table.at_sites(numbers, zip(self._process.queue_times(table), table.ends())))

    def awaited(self, thread: int) -> Periods:
        """When the GPUs were busy with work that the thread then had to wait for.

        Whatever the thread did meanwhile, it would have gained nothing by doing it faster.
        """
        if self._process.process.info.settings.get("MXNET_ENGINE_TYPE") == "NaiveEngine":
            return self.backlog  # it runs each operator inside its call
        if thread not in self._awaited:
            self._awaited[thread] = union(self._before_waits(thread))
        return self._awaited[thread]

    def _before_waits(self, thread: int) -> list[Period]:
        process, backlog, found = self._process, self.backlog, []
        for start, us, details, number in process.calls(thread).rows():
            if process.sites[number].kind is not Kind.WAIT:
                continue
            if any(self._is_of_device(cause) for cause, _ in process.details.waited_for(details)):
                first, last = backlog.between(start, start + us).extent()
                found.append((backlog.start_around(first), last))
        return found

    def _is_of_device(self, cause: WaitCause) -> bool:
        return (cause.name, cause.src) in self._device_causes or cause.name in kinds.PREPARATIONS

    @functools.cached_property
    def _device_causes(self) -> set[tuple[str, str | None]]:
        return {(site.name, site.args.src) for site in self._device_sites}

    @functools.cached_property
    def _device_sites(self) -> list[Site]:
        return [s for s in self._process.engine_sites if runs_kernels(s) or self._is_exchange(s)]

    @functools.cached_property
    def _layers(self) -> list[Periods]:
        layers = (self.computing, self.traffic, self.host_copies, self.host_operators)
        return list(itertools.accumulate(layers, Periods.__or__))

    def divide(self, periods: Periods) -> list[float]:
        """The time of kernels, traffic, copies, the host's operators, and none of them.

        A moment goes to the first of those that was at work.
        """
        covered = [0.0, *(layer.time_within(periods) for layer in self._layers), periods.total()]
        return [max(more - less, 0.0) for less, more in zip(covered, covered[1:])]

    def _is_exchange(self, site: Site) -> bool:
        """A kvstore that gathers gradients on the host also updates the weights there."""
        is_update = self._exchanges_on_host and "update" in site.name and not is_on_gpu(site)
        return is_update or is_traffic(site)

    def _periods(self, is_wanted: Callable[[Site], bool]) -> Periods:
        return self._process.periods_of(filter(is_wanted, self._process.engine_sites))
