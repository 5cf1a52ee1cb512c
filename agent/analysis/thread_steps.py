"""A thread's steps, and the loops that they belong to."""

from __future__ import annotations

from typing import NamedTuple, Tuple

from .span_table import SpanTable

TRAIN, INFERENCE = "train", "inference"

Step = Tuple[int, int]  # a thread, and a row of its steps


class LoopKey(NamedTuple):
    """`src` is the user's line, and `loop` the loop's own, which may be in a library."""

    kind: str
    src: str | None
    loop: str | None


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
