"""Pieces of sentences that notes, findings and the gate share."""

from __future__ import annotations

from typing import Sequence


def at(src: str | None) -> str:
    return f" at {src}" if src else ""


def first_few(names: Sequence[str], count: int) -> str:
    return ", ".join(names[:count]) + ", ..." * (len(names) > count)


def count_processes(count: int) -> str:
    return f"{count:,} process{'es' * (count != 1)}"
