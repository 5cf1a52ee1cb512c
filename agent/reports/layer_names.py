"""Shorter forms of layer names. Gluon repeats each block's prefix in all of its children."""

from __future__ import annotations

import collections
import itertools

from ..analysis.layers import without_copy_numbers

_READABLE_LENGTH = 48
_MAX_DEPTH = 16


def without_repeats(name: str) -> list[str]:
    """`net/net/net_stage1/net_stage1_conv0` gives `net`, `stage1`, `conv0`.

    Of a repeat with a copy number, as in `net_stage1/net_stage1#2`, the `#2` stays.
    """
    # On MXNet 2 a name is an attribute path, in which `0/0` is two different blocks.
    blocks = []
    for stem, alike in itertools.groupby(name.split("/", _MAX_DEPTH), without_copy_numbers):
        first, *repeats = alike
        numbers = [block[len(stem) :] for block in repeats if block != stem]
        blocks += [first, *(repeats if stem.isdecimal() else numbers)]
    short = []
    for depth, block in enumerate(blocks):
        stems = filter(None, map(without_copy_numbers, blocks[:depth]))
        prefixes = sorted((f"{stem}_" for stem in stems), key=len, reverse=True)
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


def as_paths(shown: dict[str, str]) -> dict[str, tuple[str, ...]]:
    """The blocks that lead to each layer, named as in `shown`, which `for_display` gave."""
    is_shortened = any(name != short for name, short in shown.items())
    return {
        name: tuple(without_repeats(name) if is_shortened else name.split("/", _MAX_DEPTH))
        for name in shown
    }
