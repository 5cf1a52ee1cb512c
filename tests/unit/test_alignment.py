"""Pairing lines by their neighbours. Work is counted in steps, never timed."""

import random
import sys

import pytest

from mxprof.gate import alignment
from mxprof.gate.alignment import align


def texts(kind, count, seed=0):
    chance = random.Random(seed)
    return {
        "equal": [0] * count,
        "periodic": [n % 3 for n in range(count)],
        "few": [chance.randrange(3) for _ in range(count)],
        "unique": list(range(count)),
    }[kind]


# A change gives, for each line of the head, its position in the base, or None for a new text.
def edited(count):
    return [None if n % 20 == 19 else n for n in range(count)]


def interspersed(count):
    return [m for n in range(count) for m in ([n, None] if n % 20 == 10 else [n])]


def inserted(count):
    lines = edited(count)
    return lines[: count // 2] + [None] * (count // 2) + lines[count // 2 :]


def moved(count):
    lines = edited(count)
    return lines[count // 2 :] + lines[: count // 2]


def shuffled(count):
    return random.Random(1).sample(range(count), count)


def rewritten(count):
    return [None] * count


def sides(kind, change, count):
    base, origins = texts(kind, count), change(count)
    return base, [f"new {j}" if i is None else base[i] for j, i in enumerate(origins)], origins


KINDS = ("equal", "periodic", "few", "unique")


@pytest.mark.parametrize(
    "kind, change",
    [
        *((kind, change) for kind in KINDS for change in (edited, interspersed)),
        # Among equal lines alone, nothing tells the edits from the insertion.
        *((kind, inserted) for kind in KINDS[1:]),
        ("few", moved),
        ("unique", moved),
        ("unique", shuffled),
    ],
)
def test_each_line_finds_itself(kind, change):
    base, head, origins = sides(kind, change, 600)
    expected = {j: i for j, i in enumerate(origins) if i is not None}
    assert align(head, base) == expected
    assert align(base, head) == {i: j for j, i in expected.items()}


@pytest.mark.parametrize(
    "own, theirs, expected",
    [
        ("", "", {}),
        ("x", "", {}),
        ("xx", "xxx", {0: 0, 1: 1}),
        ("AxBx", "xAxBx", {0: 1, 1: 2, 2: 3, 3: 4}),
        ("AxBxC", "ABxC", {0: 0, 2: 1, 3: 2, 4: 3}),
        ("AxxBx", "BxAxx", {0: 2, 1: 3, 2: 4, 3: 0, 4: 1}),
        ("UxABxCD", "ABUxCD", {0: 2, 2: 0, 3: 1, 4: 3, 5: 4, 6: 5}),
    ],
)
def test_equal_lines_go_with_their_neighbours(own, theirs, expected):
    assert align(own, theirs) == expected


def test_pairs_are_equal_and_one_to_one():
    chance = random.Random(2)
    for _ in range(300):
        own, theirs = (chance.choices("abc", k=chance.randrange(60)) for _ in range(2))
        pairs = align(own, theirs)
        assert all(i >= 0 <= j and own[i] == theirs[j] for i, j in pairs.items())
        assert len(set(pairs.values())) == len(pairs)


def steps(own, theirs):
    """The lines of the module that run."""
    count = 0

    def trace(frame, *_):
        nonlocal count
        count += 1
        return trace if frame.f_code.co_filename == alignment.__file__ else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        align(own, theirs)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("change", [edited, inserted, moved, shuffled, rewritten])
def test_work_grows_with_the_input(kind, change):
    small, large = (steps(*sides(kind, change, count)[:2]) for count in (200, 1000))
    assert large < 2 * 5 * small
