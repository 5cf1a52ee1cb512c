"""Which run this process belongs to, and what it is in that run."""

from __future__ import annotations

import re
import sys
from typing import Iterable, NamedTuple

from .. import variables
from ..originals import os
from . import command_line

_RANKS = (
    "HOROVOD_RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMIX_RANK",
    "PMI_RANK",
    "DMLC_RANK",
    "DMLC_WORKER_ID",
    "DMLC_TASK_ID",
    "RANK",
    "SLURM_PROCID",
)
# The first group that is set names the distributed job.
_JOBS = (
    ("DMLC_PS_ROOT_URI", "DMLC_PS_ROOT_PORT"),
    ("PMIX_NAMESPACE",),
    ("OMPI_MCA_ess_base_jobid",),
    ("HOROVOD_GLOO_RENDEZVOUS_ADDR", "HOROVOD_GLOO_RENDEZVOUS_PORT"),
    ("SLURM_JOB_ID", "SLURM_STEP_ID"),
)
_RUN_ID = r"([0-9]{1,9})-([0-9]{1,19})"


class Run(NamedTuple):
    pid: int
    start_unix_ns: int
    folder: str  # empty if it had been removed

    @property
    def id(self) -> str:
        return f"{self.pid}-{self.start_unix_ns}"

    @staticmethod
    def parse(text: str) -> Run | None:
        """From an id, or from the value of MXPROF_RUN, which adds the folder."""
        match = re.fullmatch(_RUN_ID + r"(?::(.*))?", text, re.DOTALL)
        return Run(int(match[1]), int(match[2]), match[3] or "") if match else None

    @staticmethod
    def from_environment() -> Run:
        run = Run.parse(os.environ.get(variables.RUN, ""))
        if run:
            return run
        os.environ[variables.RUN] = variables.new_run()
        return Run.from_environment()


class Identity:
    def __init__(self) -> None:
        self.has_profiled_ancestor = os.environ.get(variables.PARENT, "") not in (
            "",
            str(os.getpid()),  # before an exec
        )
        self.host = os.uname().nodename
        self.launcher_rank = _rank(_RANKS)
        self.job = _job()
        arguments = list(map(str, getattr(sys, "argv", [])))
        self.command = command_line.shown(sys.executable or "python", arguments)
        self.role = self._first_role()
        # A kvstore's scheduler hands out ranks in the order of arrival, whatever the task's number.
        # hooks/kvstore.py sets a worker's.
        ranks = [name for name in _RANKS if name != "DMLC_TASK_ID"]
        self.rank = None if self.is_server else _rank(ranks)

    @property
    def is_server(self) -> bool:
        return self.role in ("server", "scheduler")

    @property
    def title(self) -> str:
        return self.role if self.rank is None else f"{self.role} (rank {self.rank})"

    def become_child(self, role: str) -> None:
        self.has_profiled_ancestor = True
        self.role = role

    def _first_role(self) -> str:
        launched_as = os.environ.get("DMLC_ROLE")
        if launched_as in ("server", "scheduler"):
            return launched_as
        module = sys.modules.get("multiprocessing.process")
        process = module and module.current_process()
        # A spawned child imports the main module before it takes on its own Process object.
        if getattr(process, "_parent_pid", None) or hasattr(process, "_inheriting"):
            return "multiprocessing"
        if self.has_profiled_ancestor:
            return "subprocess"
        return "worker" if launched_as == "worker" or self.launcher_rank is not None else "main"


def _rank(names: Iterable[str]) -> int | None:
    values = (variables.clean(os.environ.get(name, "")) for name in names)
    return next(
        (int(value) for value in values if value and re.fullmatch(r"[0-9]{1,9}", value)), None
    )


def _job() -> str:
    for names in _JOBS:
        if all(os.environ.get(name) for name in names):
            return ":".join(os.environ[name] for name in names)[:200]
    return ""
