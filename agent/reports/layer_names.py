"""Shorter forms of layer names. Gluon repeats each block's prefix in all of its children."""

from __future__ import annotations

import collections
import itertools

_READABLE_LENGTH = 48
_MAX_DEPTH = 16


def without_repeats(name: str) -> list[str]:
    """`net/net/net_stage1/net_stage1_conv0` gives `net`, `stage1`, `conv0`."""
    # On MXNet 2 a name is an attribute path, in which `0/0` is two different blocks.
    blocks = []
    for block, repeats in itertools.groupby(name.split("/", _MAX_DEPTH)):
        blocks += list(repeats) if block.isdecimal() else [block]
    short = []
    for depth, block in enumerate(blocks):
        prefixes = sorted((f"{outer}_" for outer in blocks[:depth]), key=len, reverse=True)
        while prefix := next((p for p in prefixes if block.startswith(p) and block != p), ""):
            block = block[len(prefix) :]
        short.append(block)
    return short


def for_display(names: list[str]) -> dict[str, str]:
    """Names stay whole if all are short, and so do those that would become alike."""
    if all(len(name) <= _READABLE_LENGTH for name in names):
        return {name: name for name in names}
    short = {name: "/".join(without_repeats(name)) for name in names}
    uses = collections.Counter(short.values())
    return {name: shown if uses[shown] == 1 else name for name, shown in short.items()}
