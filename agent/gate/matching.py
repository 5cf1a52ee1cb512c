"""Recognises a line that moved and a layer that was renumbered, and renames them."""

from __future__ import annotations

import collections
import re
from typing import Hashable, Iterable, TypeVar

from msgspec.structs import replace

from ..analysis.stacks import split_src
from .alignment import align
from .profile import Origin, Profile, Times

V = TypeVar("V")

REMOVED = " (base)"

_MANY_OPERATORS = 4
_NUMBER = re.compile(r"\d+")


def in_terms_of(profile: Profile, reference: Profile, mark: str = REMOVED) -> Profile:
    """`profile` with the lines and layers that `reference` has too under their names there.

    One without a counterpart gets `mark` if its name is taken.
    """
    lines = _renaming(profile.lines, reference.lines, _pair_lines(profile, reference), mark)
    layers = _renaming(profile.layers, reference.layers, _pair_layers(profile, reference), mark)

    def line(src: str) -> str:
        return lines.get(src, src)

    def renamed(table: dict[Origin, V]) -> dict[Origin, V]:
        return {
            Origin(site.name, layers.get(site.layer, site.layer), line(site.src)): value
            for site, value in table.items()
        }

    def times_of(run: Times) -> Times:
        return replace(
            run,
            operators=renamed(run.operators),
            gaps={(line(start), line(end)): ms for (start, end), ms in run.gaps.items()},
            fetches={line(src): ms for src, ms in run.fetches.items()},
            late={c._replace(src=line(c.src)): ms for c, ms in run.late.items()},
        )

    result = profile.mapped(renamed, lambda p: replace(p, owners=renamed(p.owners)), times_of)
    result.lines = {line(src): text for src, text in profile.lines.items()}
    result.layers = [layers[name] for name in profile.layers]
    for work in result.phases.values():
        work.copying = frozenset(map(line, work.copying))
        work.changed = frozenset(map(line, work.changed))
    return result


def _renaming(
    own: Iterable[str], theirs: Iterable[str], pairs: dict[str, str], mark: str
) -> dict[str, str]:
    taken, names = set(theirs), dict(pairs)
    for name in own:
        if name not in names:
            free = name
            while free in taken:
                free += mark
            names[name] = free
            taken.add(free)
    return names


def _pair_by_keys(
    pairs: dict[str, str],
    own: dict[str, tuple[Hashable, ...]],
    theirs: dict[str, tuple[Hashable, ...]],
) -> dict[str, str]:
    """Each name has its keys, strictest first. Equal keys, unless None, pair off in order."""
    for level in range(len(next(iter(own.values()), ()))):
        taken = set(pairs.values())
        waiting: dict[Hashable, collections.deque[str]] = collections.defaultdict(collections.deque)
        for name, keys in theirs.items():
            if name not in taken and keys[level] is not None:
                waiting[keys[level]].append(name)
        for name, keys in own.items():
            if name not in pairs and waiting[keys[level]]:
                pairs[name] = waiting[keys[level]].popleft()
    return pairs


def _pair_lines(profile: Profile, reference: Profile) -> dict[str, str]:
    own, theirs = _line_keys(profile), _line_keys(reference)
    if own == theirs:
        return {src: src for src in own}
    # Lines of equal text are told apart by their neighbours.
    own_order, their_order = list(own), list(theirs)
    texts = ([side[src][0] or object() for src in side] for side in (own, theirs))
    pairs = {own_order[i]: their_order[j] for i, j in align(*texts).items()}
    return _pair_by_keys(pairs, own, theirs)


def _line_keys(profile: Profile) -> dict[str, tuple[Hashable, ...]]:
    calls: dict[str, set[str]] = collections.defaultdict(set)
    for site in profile.origins():
        calls[site.src].update([site.name] if site.name else [])

    def position(src: str) -> tuple[str, str, int]:
        path, number = split_src(src)
        return path.rpartition("/")[2], path, number

    keys: dict[str, tuple[Hashable, ...]] = {}
    for src in sorted(profile.lines, key=position):
        line, (file, _, number) = profile.lines[src], position(src)
        work = frozenset(calls[src])
        keys[src] = (
            (file, line) if line.digest else None,
            line if line.digest else None,
            line.digest or None,
            # A line that was edited, or whose text is unknown, is known by what it does.
            (file, number, line.function, work),
            (file, line.function, work) if work else None,
            (line.function, work) if work else None,
            (file, number, line.function) if not line.digest else None,
            # One that runs a whole model may have gained or lost an operator.
            (file, line.function, min(work)) if len(work) >= _MANY_OPERATORS else None,
            (file, line.function, max(work)) if len(work) >= _MANY_OPERATORS else None,
        )
    return keys


def _pair_layers(profile: Profile, reference: Profile) -> dict[str, str]:
    """Gluon numbers blocks as they are made, so a new one renames all that follow it."""
    if set(profile.layers) == set(reference.layers):
        return {name: name for name in profile.layers}
    return _pair_by_keys({}, _layer_keys(profile), _layer_keys(reference))


def _layer_keys(profile: Profile) -> dict[str, tuple[Hashable, ...]]:
    work: dict[str, set[tuple[str, frozenset[str]]]] = collections.defaultdict(set)
    for phase in profile.phases.values():
        known = set(work)  # a layer is known by the first phase that runs it
        for site in phase.operators:
            inputs = phase.shapes.get(site)
            # A backward operator's inputs depend on the layers around it.
            if site.layer not in known and not site.name.startswith("_backward"):
                # Where shapes vary, its FLOPs for each element of the input stand for them.
                flops = phase.flops.get(site)
                rate = (
                    {f"{flops.per_size:.6g}"}
                    if flops and flops.per_size and not flops.residual
                    else ()
                )
                work[site.layer].add((site.name, (inputs and inputs.steady) or frozenset(rate)))
    keys: dict[str, tuple[Hashable, ...]] = {}
    for name in profile.layers:
        stem, exact = _NUMBER.sub("", name), frozenset(work[name])
        operators = frozenset(operator for operator, _ in exact)
        keys[name] = (
            (name, exact),
            (stem, exact),
            (name, operators),
            exact,
            (stem, operators),
            name,
        )
    return keys
