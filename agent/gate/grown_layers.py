"""Tells the layers that have grown by themselves from those that are only given more."""

from __future__ import annotations

import collections
from typing import NamedTuple

from ..trace.kinds import is_of_model
from .profile import Origin, PhaseWork
from .rates import ABSENT
from .results import Pair, sums

# More than rounding does.
_LEAST_RISE = 1.001


class GrownLayers(NamedTuple):
    """`weighted` layers have weights, and move more bytes with them. `fed` ones get other data."""

    weighted: set[str]
    fed: set[str]


def grown_layers(pair: Pair) -> GrownLayers:
    before, after = _weighted_bytes(pair.base), _weighted_bytes(pair.head)
    weighted = {name for name, size in after.items() if size > before.get(name, 0) * _LEAST_RISE}
    old, new = _data(pair.base), _data(pair.head)
    # New layers without weights come with those that have, and so do more turns of a cell.
    fed = {layer for layer in new.keys() - after.keys() if layer not in old or "*" in layer}
    for layer in old.keys() & new.keys():
        # A recurrent cell that is wider also gets a wider state, but the same input.
        is_fed = not old[layer] & new[layer] if layer in after else old[layer] != new[layer]
        # Where shapes vary they tell nothing, but a layer without weights cannot be wider.
        if (is_fed and old[layer]) or (not new[layer] and layer not in after):
            fed.add(layer)
    return GrownLayers(weighted, fed)


def _is_forward(site: Origin) -> bool:
    return bool(site.layer) and "_backward" not in site.name


def _weighted_bytes(work: PhaseWork) -> dict[str, float]:
    sites = (site for site in work.operators if _is_forward(site) and is_of_model(site.name))
    return sums((site.layer, work.moved.get(site, ABSENT).mean) for site in sites)


def _data(work: PhaseWork) -> dict[str, set[str]]:
    """By layer, the steady shapes of its operators' first inputs."""
    found: dict[str, set[str]] = collections.defaultdict(set)
    for site in filter(_is_forward, work.operators):
        steady = work.shapes[site].steady if site in work.shapes else ()
        found[site.layer].update(shapes.partition(",")[0] for shapes in steady)
    return found
