"""A thread's steps, and the loops that they belong to."""

from __future__ import annotations

import re
from typing import NamedTuple, Tuple

from ..trace.events import Args, LoopSums
from .span_table import SpanTable

TRAIN, INFERENCE = "train", "inference"

Step = Tuple[int, int]  # a thread, and a row of its steps


class LoopKey(NamedTuple):
    """`src` is the user's line, and `loop` the loop's own, which may be in a library."""

    kind: str
    src: str | None
    loop: str | None

    @classmethod
    def of(cls, steps: Args | LoopSums) -> LoopKey:
        return cls(TRAIN if steps.kind == TRAIN else INFERENCE, steps.src, steps.loop)


def loop_lines(loop: str | None) -> tuple[str, range] | None:
    """The file and the lines in a step's `loop`."""
    match = re.fullmatch(r"(?s)(.*):([0-9]{1,9})-([0-9]{1,9})", loop or "")
    return (match[1], range(int(match[2]), int(match[3]) + 1)) if match else None


class Entry(NamedTuple):
    """The rows from `first` up to `last` of a thread's steps."""

    key: LoopKey
    first: int
    last: int
    follows_pause: bool

    @property
    def size(self) -> int:
        return self.last - self.first


class ThreadSteps(NamedTuple):
    table: SpanTable
    entries: list[Entry]
