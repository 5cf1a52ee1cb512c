"""How busy each GPU was in a phase, and what the host did while it stood idle."""

from __future__ import annotations

import operator

from ..trace.kinds import Kind
from .accounting import FRONT_END_US, Account
from .gpu_work import GpuWork
from .periods import Periods, union
from .phases import Phase
from .results import DeviceUse, IdleTime, ms
from .run import ProcessRun, is_read
from .timing import Timer


def device_uses(timer: Timer, phase: Phase, periods: Periods) -> dict[str, DeviceUse]:
    process, wall = timer.process, periods.total()
    gpus = process.gpus
    if not gpus or wall <= 0:
        return {}
    if not gpus.is_timed:
        return {name: DeviceUse(process.pid, ms(wall)) for name in gpus.names}
    elsewhere = _while_all_are_idle(timer, gpus, phase, periods)
    any_busy = gpus.all_kernels.time_within(periods)
    elsewhere["preparing"] = gpus.computing.time_within(periods) - any_busy
    uses = {}
    for name, kernels in gpus.kernels.items():
        busy = kernels.time_within(periods)
        idle = {"other_gpus": any_busy - busy, **elsewhere}
        times = IdleTime(**{f"{cause}_ms": ms(max(us, 0.0)) for cause, us in idle.items()})
        uses[name] = DeviceUse(process.pid, ms(wall), round(busy / wall, 6), ms(busy), times)
    return uses


def _while_all_are_idle(
    timer: Timer, gpus: GpuWork, phase: Phase, periods: Periods
) -> dict[str, float]:
    """A moment goes to the first of these causes that holds."""
    process, loop = timer.process, phase.loop
    own_threads = set(loop.threads if loop else process.busiest_threads[:1])
    threads = [thread for thread in process.busiest_threads if thread in own_threads]
    fetches, reads = _fetches_and_reads(process, threads)
    between_requests = Periods()
    if loop and loop.is_serving:
        began = map(operator.sub, loop.finishes, loop.durations)
        between_requests = periods - union(zip(began, loop.finishes))
    causes = {
        "communication": gpus.traffic,
        "no_request": between_requests,
        "loading": fetches,
        "cpu_operators": gpus.host_operators,
        "syncing": reads - gpus.backlog,
        "copying": gpus.host_copies,
        "launching": gpus.backlog,
    }
    idle, covered = {}, gpus.computing
    for cause, own in causes.items():
        before, covered = covered, covered | own
        idle[cause] = covered.time_within(periods) - before.time_within(periods) if own else 0.0
    rest = periods - covered
    if not threads:
        return {**idle, "unknown": rest.total()}
    long = Periods(gap for gap in rest if gap[1] - gap[0] > FRONT_END_US)
    account = Account(phase.timing.evidence.samples)
    for start, end in long:
        timer.accountant.add(account, threads[0], start, end, False)
    idle["launching"] += rest.total() - long.total() + account.dispatch
    idle["loading"] += account.data
    idle["communication"] += account.communication
    idle["copying"] += account.copy
    idle["syncing"] += account.compute + account.unexplained
    return {**idle, "python": account.python}


def _fetches_and_reads(process: ProcessRun, threads: list[int]) -> tuple[Periods, Periods]:
    fetches, reads = [], []
    for calls in map(process.calls, threads):
        for start, us, _, number in calls.rows():
            site = process.sites[number]
            if site.kind is Kind.FETCH:
                fetches.append((start, start + us))
            elif is_read(site):
                reads.append((start, start + us))
    return union(fetches), union(reads)
