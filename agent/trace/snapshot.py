"""Copies a trace that processes are still writing."""

from __future__ import annotations

import fcntl
import shutil
from typing import IO


def copy_between_writes(path: str, copy: IO[bytes]) -> None:
    with open(path, "rb") as trace:
        # Writers lock the first byte. See native/output/file/sharing.c.
        try:  # noqa: SIM105
            fcntl.lockf(trace, fcntl.LOCK_SH, 1)
        except OSError:  # the file system has no locks
            pass
        shutil.copyfileobj(trace, copy)
