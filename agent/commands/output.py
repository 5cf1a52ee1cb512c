"""Writes a command's output file whole or not at all, and its messages."""

from __future__ import annotations

import contextlib
import gzip
import os
import shutil
import sys
from typing import BinaryIO, Iterator

from ..errors import UserError
from ..reports.escape import printable


@contextlib.contextmanager
def replacing(path: str, flag: str = "-o") -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
    in_place = os.path.exists(path) and not os.path.isfile(path)
    target = path if in_place else os.path.realpath(path)
    partial = target if in_place else f"{target}.{os.getpid()}.partial"
    try:
        if not in_place:
            os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(partial, "wb") if in_place else _create_like(target, partial) as file:
            yield file
        if not in_place:
            os.replace(partial, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(
            f"cannot write {path}: {error.strerror}; name another with {flag}"
        ) from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                os.remove(partial)


@contextlib.contextmanager
def replacing_trace(path: str, gzip_level: int = 3) -> Iterator[BinaryIO | gzip.GzipFile]:
    """Compressed where the name ends in `.gz`."""
    with replacing(path) as file:
        if path.lower().endswith(".gz"):
            with gzip.GzipFile("", "wb", gzip_level, file) as packed:
                yield packed
        else:
            yield file


def _create_like(model: str, path: str) -> BinaryIO:
    """A new file that at no moment lets in more readers than `model`, if that exists."""
    if not os.path.exists(model):
        return open(path, "wb")
    status = os.stat(model)
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    # Without the model's group, its permissions would open the file to another. It stays private.
    with contextlib.suppress(PermissionError):
        if hasattr(os, "chown"):
            os.chown(path, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)
        shutil.copystat(model, path)  # with its access control list
    return file


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)


def say(message: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may have hung up
        print(f"mxprof: {printable(message)}", file=sys.stderr, flush=True)
