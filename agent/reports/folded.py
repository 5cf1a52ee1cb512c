"""Weighted stacks as the lines `frame;frame;layer;operator VALUE`, which flame graph tools read."""

from __future__ import annotations

import collections
import functools
import re
from typing import Iterator

from ..analysis.flame import Weights
from .escape import printable

# flamegraph.pl takes a second number at the end of a line for the other side of a comparison.
_SPACE_BEFORE_LAST_NUMBER = re.compile(r"\s(?=\d+(\.\d*)?$)")


def folded_lines(weights: Weights) -> Iterator[str]:
    """Heaviest first. The running sum is what is rounded, so that the total stays exact."""
    of_both_passes: Weights = collections.defaultdict(float)
    for origin, weight in weights.items():
        of_both_passes[origin._replace(backward=False)] += weight
    field = functools.lru_cache(maxsize=None)(_field)
    exact, written = 0.0, 0
    for origin, weight in sorted(of_both_passes.items(), key=lambda item: -item[1]):
        exact += weight
        value = round(exact) - written
        if value:
            written += value
            frames = origin.stack.labels() if origin.stack else ()
            names = (origin.helper, *frames, origin.layer, origin.operator, origin.remark)
            yield f"{';'.join(map(field, filter(None, names))) or '?'} {value}\n"


def _field(name: str) -> str:
    """The format has no way to quote."""
    return _SPACE_BEFORE_LAST_NUMBER.sub("_", printable(name).replace(";", ",").strip()) or "?"
