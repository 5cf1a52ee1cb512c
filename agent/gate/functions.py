"""Names the Python function that a slowdown lies in. Samples do no more than that."""

from __future__ import annotations

import collections
from typing import Mapping, Sequence, TypeVar

from ..analysis.stacks import split_src
from .profile import Times
from .results import Change, Pair, from_to, sums

K = TypeVar("K")

# Less is too few samples to go by.
_LEAST_SAMPLED_MS = 40.0


def largest_rise(
    base: Sequence[Mapping[K, float]], head: Sequence[Mapping[K, float]]
) -> tuple[K, float] | None:
    """Of the mean over each side's runs."""
    rises: dict[K, float] = collections.defaultdict(float)
    for sign, runs in ((1, head), (-1, base)):
        for run in runs:
            for key, ms in run.items():
                rises[key] += sign * ms / len(runs)
    return max(rises.items(), key=lambda item: item[1], default=None)


def name_function(change: Change, pair: Pair) -> None:
    """If one has most of the rise. The lines say more than a module's name would."""
    base, head = ([_by_file(run) for run in side.times] for side in (pair.base, pair.head))
    key, rise = largest_rise(base, head) or (("", ""), 0.0)
    is_most = 2 * rise > float(change.head) - float(change.base)
    if not is_most or rise * sum(pair.head.steps) < _LEAST_SAMPLED_MS or key[0] == "<module>":
        return
    sites = (site for run in pair.head.times for site in run.functions)
    src = next(site.src for site in sites if _key(site.name, site.src) == key)
    before = sum(run.get(key, 0.0) for run in base) / len(base)
    change.function = key[0]
    change.message += f"; {key[0]} ({src}) took {from_to(before, before + rise, 'ms')}"


def _key(name: str, src: str) -> tuple[str, str]:
    """It is the same function on another line, or in another folder."""
    return name, split_src(src)[0].rpartition("/")[2]


def _by_file(run: Times) -> dict[tuple[str, str], float]:
    return sums((_key(site.name, site.src), ms) for site, ms in run.functions.items())
