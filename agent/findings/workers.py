"""Child processes that died while the program went on."""

from __future__ import annotations

from typing import Iterator, NamedTuple

from ..analysis.finding import Finding
from ..analysis.run import ProcessRun, Run
from ..analysis.window import Selection
from ..trace.events import LOADER_WORKER, POOLED_ROLES
from ..units import elapsed

# Linux's numbers, since a trace may be read on another system.
_SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV"}
_SIGNALS.update({15: "SIGTERM", 24: "SIGXCPU", 25: "SIGXFSZ", 31: "SIGSYS"})
# A whole job that is ended from outside dies within this time.
_WITH_PARENT_US = 1e6
# MXNet's handler of SIGSEGV prints a message, and exits with this.
_AFTER_SEGFAULT = 255

_REMEDIES = {
    "SIGBUS": "That is most often a full /dev/shm, through which workers pass their batches, or a "
    "mapped file that has shrunk. Give the container more shared memory (docker run --shm-size), "
    "or use thread_pool=True.",
    "SIGKILL": "That is most often the kernel, short of memory; dmesg says so. Use fewer workers "
    "or smaller batches, or raise the memory limit.",
    "SIGTERM": "Find what sent the signal, and have it end the main process instead.",
}
_OTHER_REMEDY = (
    "Its last words are on stderr, and PYTHONFAULTHANDLER=1 adds its stack. Run that work in the "
    "main process, as with num_workers=0, to debug it."
)


class Death(NamedTuple):
    time: float
    pid: int
    parent: ProcessRun
    how: str
    signal_name: str | None = None


def of_run(run: Run, selections: dict[int, Selection]) -> Iterator[Finding]:
    shown = (d for d in deaths_in(run) if selections[d.parent.pid].includes(d.time, d.time))
    deaths = sorted(shown, key=lambda death: death[:2])
    if not deaths:
        return
    first, child = deaths[0], run.processes.get(deaths[0].pid)
    went_on = max(first.parent.last_moment - first.time, 0)
    evidence = (
        f"It died {elapsed((first.time - run.start) / 1000)} into the run, and process "
        f"{first.parent.pid} went on for {elapsed(went_on / 1000)}."
    )
    role = child.process.info.role if child else None
    relatives = {(p.process.info.role, p.process.info.parent_pid) for p in run.processes.values()}
    if not child and (LOADER_WORKER, first.parent.pid) in relatives:
        evidence += " It wrote nothing to the trace, and was probably a DataLoader worker."
    if role in POOLED_ROLES:
        evidence += " What it was working on is lost, so its parent may wait for ever."
    if len(deaths) > 1:
        evidence += f" {len(deaths) - 1:,} more died after it."
    yield Finding(
        "worker-died",
        f"{LOADER_WORKER if role == LOADER_WORKER else 'Child process'} {first.pid} {first.how}.",
        None,
        evidence,
        _REMEDIES.get(first.signal_name or "", _OTHER_REMEDY),
        None,
    )


def deaths_in(run: Run) -> Iterator[Death]:
    for parent in run.processes.values():
        for death in parent.process.child_deaths.values():
            child, name = run.processes.get(death.child), _SIGNALS.get(death.signal)
            # A pool ends its workers with SIGTERM alone.
            is_pooled = bool(child and child.process.info.role == LOADER_WORKER)
            if name == "SIGTERM":
                ends_too = parent.last_moment < death.at + _WITH_PARENT_US
                is_meant = death.by_parent or not is_pooled or ends_too
            else:
                is_meant = death.by_parent and not is_pooled
            if name and not is_meant:
                yield Death(death.at, death.child, parent, f"was killed by {name}", name)
    for child in run.processes.values():
        info, end = child.process.info, child.process.last_recording
        owner = run.processes.get(info.parent_pid or 0)
        if owner and info.role in POOLED_ROLES and end.ended in ("exit", "os._exit") and end.status:
            how = f"exited with status {end.status}"
            how += ", as MXNet does after SIGSEGV" * (end.status == _AFTER_SEGFAULT)
            yield Death(end.last_ts, child.pid, owner, how)
