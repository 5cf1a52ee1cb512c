"""Finds what changed in the program, and says which other changes follow from it."""

from __future__ import annotations

from typing import Iterable, Iterator, Sequence

from ..analysis.phrases import at
from ..trace.kinds import HYBRID_CALL
from ..work.call import ELEMENT_BYTES
from .alike import Ratios
from .consequences import Cause, Explains
from .profile import Origin, Rate
from .rates import ROUNDING
from .results import Change, Pair, amount, from_to
from .settings import TIME_KINDS, Settings
from .work import USUAL_DTYPE

_AMOUNTS = ("work", "operators", "syncs", "allocated", "shapes")
_OF_WHOLE_STEPS = ("memory", "python", "step")


def _is_under(layer: str | None, block: str) -> bool:
    return f"{layer}/".startswith(f"{block}/")


def _total(table: dict[Origin, Rate]) -> float:
    return sum(rate.mean for rate in table.values())


def hybridization(pair: Pair, grown: set[str]) -> Iterator[Cause]:
    """Blocks that still run, and did so as one graph on one side only. The layers that have
    `grown` are another matter."""
    for one, other, is_lost in ((pair.base, pair.head, True), (pair.head, pair.base, False)):
        graphs = [site.layer for site in other.dispatches if site.name == HYBRID_CALL]
        calls, other_calls = _total(one.dispatches), _total(other.dispatches)
        for site, rate in one.dispatches.items():
            block = site.layer
            if not (block and rate.usual) or any(_is_under(block, graph) for graph in graphs):
                continue
            lines = {op.src for op in other.operators if _is_under(op.layer, block)}
            if other_calls >= calls and lines:
                base, head = (calls, other_calls) if is_lost else (other_calls, calls)
                message = (
                    f"{block}{at(site.src)} is {'no longer' if is_lost else 'now'} hybridized: "
                    f"{from_to(base, head, 'count')} calls from Python {pair.phase.per}"
                )
                change = Change(
                    "hybridize", block, site.src or None, base, head, "count", message, block
                )
                yield Cause(change, _follows_hybridization(block, lines, grown, is_lost), is_lost)


def _follows_hybridization(block: str, lines: set[str], grown: set[str], is_lost: bool) -> Explains:
    def explains(change: Change, fails: bool) -> bool:
        if change.kind in _OF_WHOLE_STEPS or change.kind == "time":
            is_near = change.kind != "time" or _is_under(change.layer, block)
            return is_near and (is_lost or not fails)
        # A graph has other copies and sums of gradients than its operators have one by one.
        is_plumbing = change.kind != "syncs" and change.layer not in grown
        is_near = _is_under(change.layer, block) if change.layer else change.src in lines
        return is_plumbing and change.kind in _AMOUNTS and is_near

    return explains


def wider_types(pair: Pair, earlier: Sequence[Pair]) -> Iterator[Cause]:
    """`earlier` are the phases in which this one's arrays may have been made."""
    before = {site.place: pair.base.dtypes.get(site, USUAL_DTYPE) for site in pair.base.moved}
    widened: dict[tuple[str, str], list[Origin]] = {}
    for site in {**pair.head.dtypes, **pair.head.moved}:
        old, new = before.get(site.place, ""), pair.head.dtypes.get(site, USUAL_DTYPE)
        if 0 < ELEMENT_BYTES.get(old, 0) < ELEMENT_BYTES.get(new, 0):
            widened.setdefault((old, new), []).append(site)
    for (old, new), sites in widened.items():
        makers = [
            site
            for own in (pair, *earlier)
            for site, dtype in own.head.conversions.items()
            if dtype == new
            and (site not in own.base.operators or own.base.dtypes.get(site, USUAL_DTYPE) != new)
        ]
        first = (makers or [s for s, dtype in pair.head.dtypes.items() if dtype == new] or sites)[0]
        how = at(first.src) if makers else f" before {first.name}{at(first.src)}"
        message = f"{old} became {new}{how}, for {len(sites):,} of the operators {pair.phase.place}"
        change = Change("dtype", new, first.src or None, old, new, "dtype", message)
        yield Cause(change, _follows_type(sites, makers))


def _follows_type(sites: list[Origin], makers: list[Origin]) -> Explains:
    layers, lines = {s.layer for s in (*sites, *makers)}, {s.src for s in (*sites, *makers)}
    converting = {(site.layer or site.name, site.src) for site in makers}

    def explains(change: Change, fails: bool) -> bool:
        if change.kind in ("memory", "step"):
            return True
        is_near = change.layer in layers if change.layer else change.src in lines
        if change.kind == "operators":
            # The optimizer takes the parameters of each type apart.
            return (change.name, change.src) in converting or "_update" in change.name
        is_size = change.kind in ("allocated", "time", "shapes")
        return is_near and (is_size or (change.kind, change.unit) == ("work", "bytes"))

    return explains


def larger_input(pair: Pair) -> Iterator[Cause]:
    """A longer sequence, or a larger image, makes more work for every layer."""
    old, new = pair.base.load, pair.head.load
    is_steady = "*" not in old.sample + new.sample and old.batch and new.batch
    if not is_steady or old.sample.count("x") != new.sample.count("x"):
        return
    base, head = _total(pair.base.flops), _total(pair.head.flops)
    if new.size.usual / new.batch > old.size.usual / old.batch and head > base:
        message = (
            f"a sample grew from {old.sample} to {new.sample}: {from_to(base, head, 'flops')} "
            f"{pair.phase.per}"
        )
        change = Change("work", "input", _entry_line(pair), base, head, "flops", message)
        yield Cause(
            change, lambda c, _: c.kind in (*_AMOUNTS, "memory", "time") and c.kind != "syncs"
        )


def _entry_line(pair: Pair) -> str | None:
    return next((site.src or None for site in pair.head.operators if site.layer), None)


def other_batch(pair: Pair, ratios: Ratios, settings: Settings) -> Iterator[Cause]:
    """It fails where each sample costs more calls. `pair` is as it was measured."""
    old, new, phase = pair.base.load, pair.head.load, pair.phase
    if ratios == Ratios():
        return
    if ratios.batch != 1:
        base, head = round(old.usual_batch, 1), round(new.usual_batch, 1)
        what = "batch" if old.batch and new.batch else "mean batch"
        message = f"the {what} went from {base:,} to {head:,}"
    else:
        base, head = old.batches, new.batches
        message = f"the batches of one update went from {base:,} to {head:,}"
    if ratios.batch != 1 and old.batches != new.batches:
        message += f", with {old.batches:,} -> {new.batches:,} of them for an update"
    message += "" if phase.is_main else f" {phase.place}"
    samples, costs = round(old.usual_batch * old.batches, 1), []
    for kind, tolerance in (
        ("operators", settings.ops_tolerance),
        ("syncs", settings.syncs_tolerance),
    ):
        before = _total(getattr(pair.base, kind))
        after = _total(getattr(pair.head, kind)) / ratios.samples
        is_cut = ratios.batch < 1 or ratios.samples < 1
        if is_cut and before and after - before > tolerance.of(before) + ROUNDING:
            text = f"{from_to(before, after, 'count')} {kind} for {samples:,} samples"
            costs.append(Change(kind, kind, None, before, after, "count", text, phase=phase.kind))
    if costs:
        times = amount(round(float(costs[0].head) / float(costs[0].base), 1), "count")
        message += f", so each sample costs {times} times the calls"
    change = Change(
        "batch", "batch", _entry_line(pair), base, head, "count", message, consequences=costs
    )

    def explains(found: Change, fails: bool) -> bool:
        if found.kind == "memory":
            return (float(found.head) > float(found.base)) == (ratios.batch > 1)
        is_passed = not fails and found.kind in (*_AMOUNTS, *TIME_KINDS)
        return found.phase == phase.kind and (is_passed or found.kind == "shapes")

    yield Cause(change, explains, True if costs else None)


def leak_causes(leaks: Iterable[Change]) -> Iterator[Cause]:
    """Training and validation both show what one of them keeps."""
    for leak in sorted(leaks, key=lambda leak: float(leak.head)):
        lines = {leak.src, *(other.src for other in leak.consequences)}
        yield Cause(leak, _follows_leak(lines), True)


def _follows_leak(lines: set[str | None]) -> Explains:
    def explains(change: Change, fails: bool) -> bool:
        if change.kind == "memory":
            return change.src in (*lines, None)
        is_copy = change.kind in ("work", "operators", "allocated") and not change.base
        return is_copy and change.src in lines and not change.layer

    return explains
