"""Pairs the equal items of two sequences by their neighbours, in about linear time."""

from __future__ import annotations

import collections
from typing import Hashable, Iterator, NamedTuple, Sequence

_CONTEXTS = (1, 2, 4, 8, 16, 32)
_EDITS_AHEAD = 16


class _Block(NamedTuple):
    """A run of items that is equal on both sides."""

    start: int
    their_start: int
    size: int


def align(own: Sequence[Hashable], theirs: Sequence[Hashable]) -> dict[int, int]:
    """Positions in `theirs` by position in `own`. An item that nothing places is left out."""
    # The two ends are anchors like any other.
    first, last = object(), object()
    a, b = _numbered([first, *own, last], [first, *theirs, last])
    pairs: dict[int, int] = {}
    taken: set[int] = set()

    def pair(block: _Block) -> None:
        for step in range(block.size):
            i, j = block.start + step, block.their_start + step
            if i not in pairs and j not in taken:
                pairs[i] = j
                taken.add(j)

    for block in sorted(_anchored_blocks(a, b), key=lambda block: (-block.size, block)):
        pair(block)
    for i, j in list(pairs.items()):
        end, their_end = i + 1, j + 1
        while end < len(a) and end not in pairs:
            end += 1
        while their_end < len(b) and their_end not in taken:
            their_end += 1
        for block in _blocks_in_order(a, b, i + 1, j + 1, end, their_end):
            pair(block)
    return {i - 1: j - 1 for i, j in pairs.items() if 0 < i <= len(own)}


def _numbered(a: Sequence[Hashable], b: Sequence[Hashable]) -> tuple[list[int], list[int]]:
    numbers: dict[Hashable, int] = {}
    own, theirs = ([numbers.setdefault(item, len(numbers)) for item in side] for side in (a, b))
    return own, theirs


def _equal_run(a: list[int], b: list[int], own: range, theirs: range) -> int:
    size = 0
    for i, j in zip(own, theirs):
        if a[i] != b[j]:
            break
        size += 1
    return size


def _anchored_blocks(a: list[int], b: list[int]) -> set[_Block]:
    """The blocks around each run of items that both sides have once, wherever it has moved."""
    blocks = set()
    runs, their_runs = a, b  # a number for the `context` items from each position on
    for context in _CONTEXTS:
        counts, their_counts = collections.Counter(runs), collections.Counter(their_runs)
        places = {run: j for j, run in enumerate(their_runs) if their_counts[run] == 1}
        ends: dict[int, int] = {}  # by shift, so that no block is measured twice
        for i, run in enumerate(runs):
            if counts[run] == 1 and run in places and ends.get((j := places[run]) - i, 0) <= i:
                back = _equal_run(a, b, range(i - 1, -1, -1), range(j - 1, -1, -1))
                ahead = _equal_run(a, b, range(i, len(a)), range(j, len(b)))
                blocks.add(_Block(i - back, j - back, back + ahead))
                ends[j - i] = i + ahead
        runs, their_runs = _numbered(*(list(zip(s, s[context:])) for s in (runs, their_runs)))
    return blocks


def _blocks_in_order(
    a: list[int], b: list[int], i: int, j: int, end: int, their_end: int
) -> Iterator[_Block]:
    """By the fewest edits. Planning only a few at a time keeps that from being quadratic."""

    def left(path: tuple[_Block, ...]) -> tuple[int, int]:
        start, their_start, size = path[-1]
        own, theirs = end - start - size, their_end - their_start - size
        return max(own, theirs), abs(own - theirs)

    def block_at(i: int, j: int) -> _Block:
        return _Block(i, j, _equal_run(a, b, range(i, end), range(j, their_end)))

    while i < end and j < their_end:
        paths: dict[int, tuple[_Block, ...]] = {j - i: (block_at(i, j),)}  # the furthest, by shift
        for _ in range(_EDITS_AHEAD):
            for path in list(paths.values()):
                start, their_start, size = path[-1]
                for step, their_step in ((1, 1), (1, 0), (0, 1)):  # edited, removed, inserted
                    x, y = start + size + step, their_start + size + their_step
                    rival = paths.get(y - x)
                    is_further = not rival or rival[-1].start + rival[-1].size < x
                    if is_further and x <= end and y <= their_end:
                        paths[y - x] = (*path, block_at(x, y))
            if (goal := paths.get(their_end - end)) and left(goal) == (0, 0):
                break
        best = min(paths.values(), key=left)
        yield from best
        i, j = best[-1].start + best[-1].size, best[-1].their_start + best[-1].size
