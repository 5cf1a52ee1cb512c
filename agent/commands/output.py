"""Writes a command's output file whole or not at all."""

from __future__ import annotations

import contextlib
import os
from typing import BinaryIO, Iterator

from mxprof.errors import UserError


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once the block has ended without an error."""
    # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
    in_place = os.path.exists(path) and not os.path.isfile(path)
    target = path if in_place else os.path.realpath(path)
    partial = target if in_place else f"{target}.{os.getpid()}.partial"
    try:
        if not in_place:
            os.makedirs(os.path.dirname(target), exist_ok=True)
        with open(partial, "wb") as file:
            yield file
        if not in_place:
            os.replace(partial, target)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; name another with -o") from None
    finally:
        if not in_place:
            with contextlib.suppress(OSError):
                os.remove(partial)


def is_same_file(first: str, second: str) -> bool:
    return os.path.exists(first) and os.path.exists(second) and os.path.samefile(first, second)
