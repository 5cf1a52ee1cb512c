"""A block's name, by where it is called from."""

from __future__ import annotations

from collections import deque
from typing import Any
from weakref import ref

from ..native import encode, intern, lib, make_span
from .layer_numbers import SHARED_SUFFIX, Owner
from .side_table import SideTable

_MAX_PLACES = 256  # of one block


class Place:
    """One block, under one chain of callers."""

    def __init__(self, block: Any, path: str, name: str, is_shared: bool) -> None:
        self.block_id = id(block)
        self.block = ref(block)
        self.path = path
        self.is_shared = is_shared  # with other blocks, since the numbers ran out
        self.text = intern(lib.TEXT_LAYER, path)
        self.span = make_span(lib.CAT_LAYER, name, scope=self.text)


class _Known:
    def __init__(self) -> None:
        self.owner = Owner()
        self.places: dict[Place | None, Place] = {}
        self.own_name: str | None = None
        self.nodes: dict[str, str] | None = None


_known = SideTable(_Known)
_unnamed: dict[str, int] = {}


def place_of(block: Any, caller: Place | None) -> Place:
    known = _known[block]
    place = known.places.get(caller)
    if place is None:
        place = _new_place(block, known, caller)
        if len(known.places) >= _MAX_PLACES:
            known.places.clear()
        known.places[caller] = place
        _tell_tap(known, place)
    return place


def _new_place(block: Any, known: _Known, caller: Place | None) -> Place:
    above, name = f"{caller.path}/" if caller else "", _name(block, known, caller)
    if caller and caller.is_shared:
        return Place(block, above + name, name, is_shared=True)
    suffix = known.owner.claim([above + name])
    return Place(block, above + name + suffix, name + suffix, suffix == SHARED_SUFFIX)


def nodes_of(block: Any) -> dict[str, str] | None:
    return _known[block].nodes


def set_nodes(block: Any, nodes: dict[str, str]) -> None:
    """`nodes` has, for each node of the block's graph, its path below the block."""
    known = _known[block]
    known.nodes = nodes
    for place in list(known.places.values()):
        _tell_tap(known, place)


def _tell_tap(known: _Known, place: Place) -> None:
    for node, below in (known.nodes or {}).items():
        lib.mxp_name_node(place.text, encode(node), intern(lib.TEXT_LAYER, place.path + below))


def _name(block: Any, known: _Known, caller: Place | None) -> str:
    """Gluon 2 has no names, so it gets the attribute path, or else a name like those of Gluon 1."""
    name = vars(block).get("_name") or (caller and _attribute_path(caller.block(), block))
    if name:
        return str(name)
    if known.own_name is None:
        kind = type(block).__name__.lower()
        number = _unnamed[kind] = _unnamed.get(kind, -1) + 1
        known.own_name = f"{kind}{number}"
    return known.own_name


def _attribute_path(parent: Any, block: Any) -> str | None:
    queue, seen = deque([("", parent)]), set()
    while queue:
        path, ancestor = queue.popleft()
        for key, child in getattr(ancestor, "_children", {}).items():
            child = child() if isinstance(child, ref) else child
            if child is block:
                return f"{path}{key}"
            if id(child) not in seen:
                seen.add(id(child))
                queue.append((f"{path}{key}/", child))
    return None
