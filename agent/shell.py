"""Commands that a user can paste into a shell."""

from __future__ import annotations

import os
import shlex
from typing import Iterable

from .reports.escape import printable


def command_line(words: Iterable[str]) -> str:
    return " ".join(map(_quoted, words))


def operand(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _quoted(word: str) -> str:
    if printable(word) == word:
        return shlex.quote(word)
    # What must not be printed as it is, the shell can build.
    octal = (chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in os.fsencode(word))
    return f"\"$(printf '{''.join(octal)}')\""
