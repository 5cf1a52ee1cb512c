"""Threads that wait for a core, because of each other, a quota or other programs."""

from __future__ import annotations

from typing import Iterator

from ..analysis.cores import allowed_cores, mean
from ..analysis.finding import Finding
from ..analysis.results import CoreUse
from ..analysis.run import ProcessRun
from ..analysis.window import STARTUP
from ..trace import kinds
from .common import Subject

_THROTTLED_SHARE = 0.5
# Of the cores, what other programs must use to be the cause.
_FOREIGN_SHARE = 0.3
# Python's thread and one for operators share a core well, so this many more are needed.
_EXCESS = 1.4
_LEAST_SHARE_WITH_GPUS = 0.15
_LEAST_BUSY_THREADS = 0.5
_SETTINGS = ("OMP_NUM_THREADS", "MXNET_OMP_MAX_THREADS", "MXNET_CPU_WORKER_NTHREADS")


def find(subject: Subject) -> Iterator[Finding]:
    use, periods, info = subject.core_use, subject.phase.periods, subject.process.process.info
    if not use or not subject.lacks_cores or subject.phase.kind == STARTUP:
        return
    if use.busy_threads < _LEAST_BUSY_THREADS:
        return
    run = [subject.process, *(p for p in subject.others if p.process.info.host == info.host)]
    peers = [p for p in run if not p.is_helper and mean(p, kinds.CPU, periods) > 10]
    threads = sum(_operator_threads(subject, process) for process in peers)
    used = sum(mean(process, kinds.CPU, periods) for process in run) / 100
    foreign = mean(subject.process, kinds.LOAD, periods) / 100 - used
    is_crowded = foreign >= _FOREIGN_SHARE * allowed_cores(subject.process, periods)
    evidence = (
        f"On average {use.busy_threads:.0f} of its threads were busy. They used {use.used:.1f} "
        f"cores, and waited for {use.waiting:.1f} more."
    )
    if info.cpu_quota and use.throttled_share:
        evidence += (
            f" The CPU quota is {info.cpu_quota:g}, and the kernel throttled it in "
            f"{use.throttled_share:.0%} of its periods."
        )
    if is_crowded:
        evidence += f" Other programs, or the hypervisor, took {foreign:.1f} of its cores."
    gpus = subject.process.gpus  # whose kernels need no core
    on_host_ms = subject.time.wall_ms - subject.time.idle_ms
    on_host_ms -= gpus.all_kernels.time_within(subject.periods) / 1000 if gpus else 0.0
    stake_ms = round(max(on_host_ms, 0.0) * subject.waiting_share, 3)
    if gpus and subject.time.share(stake_ms) < _LEAST_SHARE_WITH_GPUS:
        return
    # A GPU's workers are many, and no setting of OpenMP's is about them.
    on_cpu_ms = gpus.host_operators.time_within(subject.periods) / 1000 if gpus else on_host_ms
    if threads >= _EXCESS * max(use.usable, 1) and 2 * on_cpu_ms >= on_host_ms:
        yield _too_many(subject, use, threads, len(peers), evidence, stake_ms)
    elif use.throttled_share >= _THROTTLED_SHARE and info.cpu_quota:
        remedy = "Raise the container's CPU limit, or run less in it."
        yield _starved(subject, "its CPU quota is used up", evidence, remedy, stake_ms)
    elif is_crowded:
        remedy = "Give it cores of its own, as with taskset, or run it when the machine is quiet."
        yield _starved(subject, "other programs take the cores", evidence, remedy, stake_ms)
    elif (
        used - use.used >= _FOREIGN_SHARE * use.usable
        and subject.time.share(subject.time.compute_ms) > 0.5
    ):
        evidence += f" The run's other processes used {used - use.used:.1f}."
        remedy = "Start fewer workers, or give them less to do."
        yield _starved(subject, "its other processes take the cores", evidence, remedy, stake_ms)


def _operator_threads(subject: Subject, process: ProcessRun) -> float:
    """The busy threads that run no Python. Those that do mostly take turns, under the GIL."""
    periods = subject.phase.periods
    start, end = periods.extent()
    tables = map(process.calls, process.threads.keys() | {process.pid})
    calling = sum(calls.position(start) < calls.position(end) for calls in tables)
    settings = process.process.info.settings
    # Others that are busy then are a library's or the loader's, and no setting removes them.
    if settings.get("OMP_NUM_THREADS") == settings.get("MXNET_CPU_WORKER_NTHREADS", "1") == "1":
        return 1.0
    return max(mean(process, kinds.BUSY_THREADS, periods) - calling, 1.0)


def _too_many(
    subject: Subject, use: CoreUse, threads: float, processes: int, evidence: str, stake_ms: float
) -> Finding:
    settings = subject.process.process.info.settings
    evidence += "".join(f" {name} is {settings[name]}." for name in _SETTINGS if name in settings)
    cores = max(int(use.usable), 1)
    each, remedies = max(cores // max(processes, 1), 1), []
    if threads >= _EXCESS * each * processes:
        remedies.append(f"Set OMP_NUM_THREADS={each} before MXNet is imported.")
    if settings.get("MXNET_CPU_WORKER_NTHREADS", "1") != "1":
        remedies.append("Leave MXNET_CPU_WORKER_NTHREADS at 1: each worker has threads of its own.")
    if processes > cores:
        remedies.append(f"Run no more than {cores} of these processes at a time.")
    whose = f" in {processes} processes" * (processes > 1)
    return Finding(
        "too-many-threads",
        f"About {threads:.0f} threads{whose} run operators on {use.usable:g} usable "
        f"core{'s' * (use.usable != 1)}, so they wait for each other.",
        None,
        evidence,
        " ".join(remedies),
        stake_ms,
    )


def _starved(subject: Subject, cause: str, evidence: str, remedy: str, stake_ms: float) -> Finding:
    share = f"{subject.waiting_share:.0%} of the time in which they could run"
    message = f"The program's threads wait for a core {share}: {cause}."
    return Finding("cpu-starved", message, None, evidence, remedy, stake_ms)
