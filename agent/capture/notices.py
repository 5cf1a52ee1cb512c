"""How the processes of a run tell `mxprof run` that they record, whichever file they write."""

from __future__ import annotations

import _socket  # not `socket`, whose names programs replace

RECORDING, CANCELLED = b"r", b"c"

_Socket = _socket.socket


def listen(run_id: str) -> _socket.socket:
    listener = _open()
    listener.bind(_address(run_id))
    return listener


def send(run_id: str, notice: bytes) -> None:
    """Most runs have nobody who listens."""
    try:  # not with contextlib, which calls built-ins that a program may replace
        sender = _open()
        try:
            sender.sendto(notice, _address(run_id))
        finally:
            sender.close()
    except OSError:
        pass


def _open() -> _socket.socket:
    opened = _Socket(_socket.AF_UNIX, _socket.SOCK_DGRAM)
    opened.setblocking(False)
    return opened


def _address(run_id: str) -> str:
    return f"\0mxprof-{run_id}"  # abstract, so that it leaves no file
