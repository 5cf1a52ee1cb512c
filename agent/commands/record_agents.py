"""Finds the agent in a process, and talks to it. native/control/listener.c is the other side.

    agent:   mxprof-1 ready TRACE | mxprof-1 busy | mxprof-1 foreign
    client:  record NANOSECONDS MAX_SIZE RUN SOCKET, with the open file
    agent:   started | failed ERRNO
    agent:   done IS_FULL DROPPED PENDING

The window ends when its time is up, or when the client stops writing or dies. A process that is
forked meanwhile calls the client's SOCKET, and then speaks first like any other.
"""

from __future__ import annotations

import array
import contextlib
import os
import pwd
import socket
import struct
from pathlib import Path

import psutil

from .. import variables

PROTOCOL = "mxprof-1"
_LISTENER, _COLLECTOR = "mxprof-at-", "mxprof-collect"
_CREDENTIALS = struct.Struct("iII")


class Unreachable(Exception):
    """The process has an agent that cannot be asked. The text says why, and what to do."""


class Agent:
    """One connection. `state` is the first word of the last thing that the agent said."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.connection = connection
        credentials = connection.getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        self.pid, self.uid, _ = _CREDENTIALS.unpack(credentials)
        self.state, self.details = "new", ""
        self.has_started = False

    def listen(self) -> None:
        try:
            text = os.fsdecode(self.connection.recv(8192))
        except OSError:
            text = ""
        if self.state == "new" and text:
            protocol, _, text = text.partition(" ")
            text = text if protocol == PROTOCOL else "other-release"
        self.state, _, self.details = (text or "gone").partition(" ")
        self.has_started |= self.state == "started"

    def ask(self, ns: int, max_size: int, run: str, name: str, file: int) -> None:
        # Locks belong to an opening of the file, so each process needs its own.
        own = os.open(f"/proc/self/fd/{file}", os.O_RDWR)
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [own]))
        with contextlib.suppress(OSError):  # `listen` will find it gone
            self.connection.sendmsg([f"record {ns} {max_size} {run} {name}".encode()], [rights])
        os.close(own)
        self.state = "asked"

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_WR)

    def refusal(self) -> str | None:
        if self.state == "failed":
            return f"process {self.pid} cannot write the window: {os.strerror(int(self.details))}"
        return {
            "busy": f"another `mxprof record` is taking a window of process {self.pid}; "
            "try again when it has ended",
            "foreign": f"process {self.pid} answers only its own user; run this as that user",
            "other-release": f"process {self.pid} has another release of mxprof; "
            "use the mxprof command of the job's own environment",
        }.get(self.state)


def open_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def connect(process: psutil.Process) -> Agent | None:
    """None where the process has no agent, or has ended."""
    pid, names = process.pid, _thread_names(process.pid)
    name = next((name for name in names if name.startswith(_LISTENER)), None)
    if name is None:
        return None
    connection = open_socket()
    try:
        if (uid := process.uids().effective) != os.geteuid():
            user = _user_name(uid)
            raise Unreachable(
                f"process {pid} belongs to {user}, and only a job's own user can ask for a "
                f"window; try `sudo -u {user} mxprof record {pid}`"
            )
        connection.setblocking(False)
        error = connection.connect_ex(f"\0{name[len(_LISTENER) :]}")
        # A pid and a socket's name may both have been given out again.
        if not error and (agent := Agent(connection)).pid == pid and process.is_running():
            return agent
        if _network_of(pid) != _network_of(os.getpid()) and _thread_names(pid):
            raise Unreachable(
                f"process {pid} is in another network namespace, as in a container; run "
                "`mxprof record` in there, with `docker exec` or `nsenter`"
            )
    except psutil.Error:
        pass
    except Unreachable:
        connection.close()
        raise
    connection.close()
    return None


def has_agent(process: psutil.Process) -> bool:
    return _COLLECTOR in _thread_names(process.pid)


def expects_agent(process: psutil.Process) -> bool:
    """Whether one will start there, or in a child, when MXNet is imported."""
    try:
        environment = process.environ()
    except psutil.Error:
        return False
    is_on = variables.parse_switch(environment.get(variables.AUTOSTART, ""))
    return bool(is_on) and not variables.is_disabled(environment)


def is_stopped(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
    except psutil.Error:
        return False


def _thread_names(pid: int) -> list[str]:
    names = []
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with contextlib.suppress(OSError):
                names.append((thread / "comm").read_text(errors="replace").strip())
    return names


def _network_of(pid: int) -> str | None:
    try:
        return os.readlink(f"/proc/{pid}/ns/net")
    except OSError:
        return None


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"'#{uid}'"
