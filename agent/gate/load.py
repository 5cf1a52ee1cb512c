"""What the steps of a phase are given: their batch, and the size of their input."""

from __future__ import annotations

import collections
import math
import statistics
from typing import Callable, Dict, Iterable, NamedTuple, Tuple

from ..analysis.iteration_sums import PhaseSums, Series
from ..analysis.run import Site
from ..trace import kinds
from ..trace.kinds import Kind
from ..work.call import CONVOLUTION, DEPTHWISE, EMBEDDING, PRODUCT, RNN
from . import rates
from .profile import Load

Shape = Tuple[int, ...]
_Sites = Dict[Site, Series]

# Their first input is data, and not a weight or a state.
_TAKE_DATA = (CONVOLUTION, DEPTHWISE, PRODUCT, RNN, EMBEDDING)
_QUEUE_TIME_ERROR_US = 1.5


class Given(NamedTuple):
    """`sizes` is by step, and empty unless they vary."""

    load: Load = Load()
    sizes: dict[int, int] = {}  # noqa: RUF012


def given_to(sums: PhaseSums) -> Given:
    takers = {site: series for site, series in sums.spans.items() if _takes_data(site)}
    entry = _entry(sums, takers)
    shapes: dict[int, Shape] = {}
    for site in sorted(entry, key=lambda site: math.prod(_input(site))):
        shapes.update(dict.fromkeys(sums.counts([entry[site]]), _input(site)))
    if len({len(shape) for shape in shapes.values()}) != 1:
        return Given()
    ((usual, _),) = collections.Counter(shapes.values()).most_common(1)
    step = next(step for step, shape in shapes.items() if shape == usual)
    axis = _batch_axis(usual, (site for site, own in takers.items() if step in own.iterations))
    varies = [len(set(lengths)) > 1 for lengths in zip(*shapes.values())]
    batches = [shape[axis] for shape in shapes.values()]
    sample = ("*" if varies[n] else str(length) for n, length in enumerate(usual) if n != axis)
    # An epoch's last batch may be short.
    batch = max(batches) if 2 * batches.count(max(batches)) >= len(batches) else 0
    sizes = {step: math.prod(shape) for step, shape in shapes.items()}
    distinct = set(sizes.values())
    load = Load(
        batch,
        0.0 if batch else statistics.fmean(batches),
        "x".join(sample),
        _usual(sums, entry.values()) or 1,
        _batches(sums),
        rates.of_steps(list(sizes.values()), len(sizes)),
        (min(distinct), max(distinct), len(distinct), sum(distinct)),
    )
    return Given(load, sizes if len(distinct) > 1 and len(sizes) == sums.iterations else {})


def _input(site: Site) -> Shape:
    return (site.args.shapes and site.args.shapes[0]) or ()


def _takes_data(site: Site) -> bool:
    is_forward = not (site.args.backward or "_backward" in site.name)
    return bool(is_forward and site.work and site.work.family in _TAKE_DATA and _input(site))


def _entry(sums: PhaseSums, takers: _Sites) -> _Sites:
    """The first to be queued of those in nearly each step, and one in a layer if there is one."""
    places: dict[tuple[object, ...], _Sites] = collections.defaultdict(dict)
    for site, series in takers.items():
        places[site.name, site.args.layer, site.args.src][site] = series
    least = rates.STEADY_SHARE * sums.iterations
    usual = [own for own in places.values() if len(sums.counts(own.values())) >= least]
    usual = [own for own in usual if next(iter(own)).args.layer] or usual
    times = [min(series.first_time for series in own.values()) for own in usual]
    # The nodes of a segment are queued together, and `usual` has them in the order of their runs.
    first = min(times, default=0.0) + _QUEUE_TIME_ERROR_US
    return next((own for own, time in zip(usual, times) if time <= first), {})


def _batch_axis(shape: Shape, sites: Iterable[Site]) -> int:
    """Time may come first in a sequence. The batch is what most operators then have in front, and
    a fused RNN has it second."""
    votes: collections.Counter[int] = collections.Counter()
    for site in sites:
        if site.work and site.work.family == RNN and len(_input(site)) > 1:
            return shape.index(_input(site)[1]) if _input(site)[1] in shape[:2] else 0
        votes[_input(site)[0]] += 1
    return int(len(shape) > 1 and votes[shape[1]] > votes[shape[0]])


def _usual(sums: PhaseSums, series: Iterable[Series]) -> int:
    """0 where steps differ."""
    counts = [int(count) for count in sums.counts(series).values()]
    rate = rates.of_steps(counts, sums.iterations) if counts else rates.ABSENT
    return 0 if rate.erratic else int(rate.usual)


def _batches(sums: PhaseSums) -> int:
    def usual(is_wanted: Callable[[Site], bool]) -> int:
        return _usual(sums, (series for site, series in sums.spans.items() if is_wanted(site)))

    outputs = (out for site in sums.spans if site.signature for out in site.signature.outputs or ())
    accumulates = any(output.request == "add" for output in outputs)
    passes = usual(lambda site: site.kind is Kind.DISPATCH and site.name in kinds.BACKWARD_CALLS)
    return max(usual(lambda site: site.kind is Kind.FETCH), passes * accumulates, 1)
