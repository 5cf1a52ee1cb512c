"""Takes one window from the agents in a process and its descendants, as they come and go."""

from __future__ import annotations

import contextlib
import os
import selectors
import time
from typing import Callable

import psutil

from ..errors import UserError
from .record_agents import (
    Agent,
    Unreachable,
    connect,
    expects_agent,
    has_agent,
    is_stopped,
    open_socket,
)

_SEARCH_PERIOD, _PERIOD_TO_COST = 0.1, 5
_ANSWER_TIMEOUT = 5.0
_IMPORT_TIMEOUT = 10.0
# The agent waits up to 3 s for queued operators, and then for the disk.
_FINISH_TIMEOUT = 30.0
_HOW_TO_START = (
    "start the job with `MXNET_PROFILER_AUTOSTART=1 MXPROF_START=paused python script.py`, or "
    "with `mxprof run --start paused -- COMMAND`, in an environment that has mxprof"
)


class Recorder:
    """`agents` has all that answered, and `problems` says, by pid, why others are left out."""

    def __init__(self, root: psutil.Process) -> None:
        self._root = root
        self.agents: list[Agent] = []
        self.problems: dict[int, str] = {}
        self.is_interrupted = False
        self._open: list[Agent] = []
        self._selector = selectors.DefaultSelector()
        self._calls = open_socket()
        self._calls.bind("")  # the kernel chooses an abstract name
        self._calls.listen(128)
        self._selector.register(self._calls, selectors.EVENT_READ)

    def close(self) -> None:
        for agent in self.agents:
            agent.connection.close()
        self._calls.close()
        self._selector.close()

    def find(self) -> list[str]:
        """Reserves the agents that are there now, and returns the paths of their own traces."""
        pid, deadline = self._root.pid, time.monotonic() + _IMPORT_TIMEOUT
        while not (self._search() or self.problems or self.is_interrupted):
            family = self._family()
            if not family:
                raise UserError(f"process {pid} has ended")
            is_coming = any(expects_agent(own) or has_agent(own) for own in family)
            if not is_coming or time.monotonic() > deadline:
                raise UserError(_why_no_agent(pid, family))
            time.sleep(_SEARCH_PERIOD)
        self._wait_for(lambda agent: agent.state == "new", _ANSWER_TIMEOUT)
        ready = [agent for agent in self.agents if agent.state == "ready"]
        for agent in self.agents:
            if agent.state == "busy":
                raise UserError(self.problems[agent.pid])
        if pid in self.problems or not ready:
            first = next(iter(self.problems.values()), f"process {pid} has ended")
            raise UserError(self.problems.get(pid, first))
        return [agent.details for agent in ready]

    def record(
        self, file: int, seconds: float, max_size: int, on_start: Callable[[], None]
    ) -> float:
        """Returns how long the window was."""
        run, name = f"{os.getpid()}-{time.time_ns()}", self._calls.getsockname()[1:].decode()

        def ask(agents: list[Agent], left: float) -> None:
            for agent in agents:
                if agent.state == "ready":
                    agent.ask(round(left * 1e9), max_size, run, name, file)

        start = next_search = time.monotonic()
        # The topmost process comes first, so that the file's header has its command.
        for agents in (self._open[:1], self._open[1:]):
            ask([agent for agent in agents if agent in self._open], seconds)
            self._wait_for(lambda agent: agent.state == "asked", _ANSWER_TIMEOUT)
        on_start()
        while (left := start + seconds - time.monotonic()) > 0 and not self.is_interrupted:
            ask(self._open, left)
            self._listen(min(left, _SEARCH_PERIOD))
            if time.monotonic() > next_search:
                began = time.process_time()
                if not (self._search() or self._family()):
                    break
                cost = time.process_time() - began  # it grows with the machine's processes
                next_search = time.monotonic() + max(_SEARCH_PERIOD, _PERIOD_TO_COST * cost)
        length = min(time.monotonic() - start, seconds)
        self._selector.unregister(self._calls)
        self._calls.close()
        for agent in list(self._open):
            if agent.state in ("new", "ready"):
                self._drop(agent)
            elif length < seconds:
                agent.stop()
        self._wait_for(lambda agent: True, _FINISH_TIMEOUT)
        return length

    def _family(self) -> list[psutil.Process]:
        """The topmost first."""
        try:
            is_alive = self._root.is_running() and (
                self._root.status() != psutil.STATUS_ZOMBIE or self._root.num_threads() > 1
            )
            return [self._root, *self._root.children(recursive=True)] if is_alive else []
        except psutil.Error:
            return []

    def _search(self) -> bool:
        self._listen(0)  # a fork that has called is not asked twice
        known = {*self.problems, *(agent.pid for agent in self._open)}
        for process in self._family():
            if process.pid not in known:
                try:
                    self._add(connect(process))
                except Unreachable as why:
                    self.problems[process.pid] = str(why)
        return bool(self._open)

    def _add(self, agent: Agent | None) -> None:
        if agent:
            self.agents.append(agent)
            self._open.append(agent)
            self._selector.register(agent.connection, selectors.EVENT_READ, agent)

    def _drop(self, agent: Agent, problem: str | None = None) -> None:
        self._open.remove(agent)
        self._selector.unregister(agent.connection)
        agent.connection.close()
        if problem:
            self.problems[agent.pid] = problem

    def _listen(self, timeout: float) -> None:
        for key, _ in self._selector.select(timeout):
            agent = key.data
            if agent is None:
                self._accept()
                continue
            agent.listen()
            if agent.state not in ("ready", "started"):
                self._drop(agent, agent.refusal())

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            agent = Agent(self._calls.accept()[0])
            if agent.uid == os.geteuid():
                self._add(agent)
            else:
                agent.connection.close()

    def _wait_for(self, is_awaited: Callable[[Agent], bool], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while awaited := list(filter(is_awaited, self._open)):
            for agent in awaited:
                if is_stopped(agent.pid):
                    way_out = f"continue it with `kill -CONT {agent.pid}`"
                    self._drop(agent, f"process {agent.pid} is stopped; {way_out}")
                elif time.monotonic() > deadline:
                    cause = "it may be frozen, or its disk may have stalled"
                    self._drop(agent, f"process {agent.pid} does not answer; {cause}")
            self._listen(_SEARCH_PERIOD)


def _why_no_agent(pid: int, family: list[psutil.Process]) -> str:
    if any(map(has_agent, family)):
        return (
            f"the agent in process {pid} takes no requests: its release is too old, or it may not "
            "open a Unix socket; start the job again with this release of mxprof"
        )
    if any(map(expects_agent, family)):
        return (
            f"no agent runs in process {pid} or its children, though MXNET_PROFILER_AUTOSTART is "
            f"set: MXNet is not imported yet, or that Python lacks mxprof; {_HOW_TO_START}"
        )
    return (
        f"no agent runs in process {pid} or its children, and none can be added to a running "
        f"process; {_HOW_TO_START}"
    )
