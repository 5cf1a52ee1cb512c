"""Groups a phase's sites by their origins, under names that are the same in each run, and adds up
their work."""

from __future__ import annotations

import collections
import functools
import re
from typing import Callable, Dict, List, Tuple

from ..analysis.iteration_sums import PhaseSums, Series
from ..analysis.layers import without_copy_numbers
from ..analysis.run import Site
from ..trace.kinds import ENGINE
from ..work.call import ELEMENT_BYTES
from .profile import Origin

Groups = Dict[Origin, Dict[Site, Series]]
Grouped = List[Tuple[PhaseSums, Groups]]  # by process
LayerName = Callable[[Site], str]

_TIME_STEP = re.compile(r"(?<![^_])t\d+(?=_)")
_NUMBER = re.compile(r"\d+")
_LAST_NUMBER = re.compile(r"\d+$")


def is_operator(site: Site) -> bool:
    return site.kind in ENGINE


def grouped(
    table: dict[Site, Series],
    key: Callable[[Site], Origin],
    is_wanted: Callable[[Site], bool] = lambda _: True,
) -> Groups:
    groups: Groups = collections.defaultdict(dict)
    for site in filter(is_wanted, table):
        groups[key(site)][site] = table[site]
    return groups


def no_layer(site: Site) -> str:
    return ""


def whole_layer(site: Site) -> str:
    return without_copy_numbers(site.args.layer or "")


def unnumbered_layer(site: Site) -> str:
    """Gluon's numbers run on from one test to the next."""
    return _NUMBER.sub("", whole_layer(site))


def rolled_layers(sums: PhaseSums, has_buckets: bool) -> LayerName:
    """A symbol's unrolled cell is one layer. So are the unnamed nodes of one operator, where some
    buckets have more of them than others."""
    nodes = grouped(sums.spans if has_buckets else {}, lambda s: Origin(layer=whole_layer(s)))
    rolled = {
        _LAST_NUMBER.sub("*", node.layer)
        for node, sites in nodes.items()
        if len(sums.counts(sites.values())) < sums.iterations
    }

    @functools.lru_cache(maxsize=None)
    def name(site: Site) -> str:
        layer = whole_layer(site)
        if "/" in layer:  # a block's
            return layer
        stem = _LAST_NUMBER.sub("*", layer)
        return _TIME_STEP.sub("t*", stem if stem in rolled else layer)

    return name


def by_step(
    sums: PhaseSums, sites: dict[Site, Series], amount: Callable[[Site], int]
) -> dict[int, float]:
    totals: dict[int, float] = collections.defaultdict(float)
    for site, series in sites.items():
        if each := amount(site):
            for step, count in sums.counts([series]).items():
                totals[step] += each * count
    return totals


def flops_of(site: Site) -> int:
    return site.work.flops if site.work else 0


def bytes_moved(site: Site) -> int:
    """An operator without a formula is taken to read or write each dense array once.

    So is a GPU's copy, whose own count of bytes is missing where its time is.
    """
    if site.work and not site.args.copy_to:
        return site.work.bytes
    if not site.signature:
        return 0
    arrays = (*site.signature.inputs, *(site.signature.outputs or ()))
    return sum(
        array.size * ELEMENT_BYTES.get(array.dtype or "", 0)
        for array in arrays
        if array.stype == "default" and array.request != "null"
    )
