"""A block's name, by where it is called from."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any
from weakref import ref

from ..native import encode, intern, lib, make_span

_MAX_PLACES = 256  # of one block


class Place:
    """One block, under one chain of callers."""

    def __init__(self, block: Any, path: str, name: str) -> None:
        self.block_id = id(block)
        self.block = ref(block)
        self.path = path
        self.text = intern(lib.TEXT_LAYER, path)
        self.span = make_span(lib.CAT_LAYER, name, scope=self.text)


class _Known:
    def __init__(self, block: Any) -> None:
        key = id(block)
        self.watcher = ref(block, partial(_known.pop, key))
        self.places: dict[Place | None, Place] = {}
        self.own_name: str | None = None
        self.nodes: dict[str, str] | None = None


# By id, since a user's block need not be hashable.
_known: dict[int, _Known] = {}
_unnamed: dict[str, int] = {}


def _know(block: Any) -> _Known:
    return _known.get(id(block)) or _known.setdefault(id(block), _Known(block))


def place_of(block: Any, caller: Place | None) -> Place:
    known = _know(block)
    place = known.places.get(caller)
    if place is None:
        name = _name(block, known, caller)
        place = Place(block, f"{caller.path}/{name}" if caller else name, name)
        if len(known.places) >= _MAX_PLACES:
            known.places.clear()
        known.places[caller] = place
        _tell_tap(known, place)
    return place


def has_nodes(block: Any) -> bool:
    return _know(block).nodes is not None


def set_nodes(block: Any, nodes: dict[str, str]) -> None:
    """`nodes` has, for each node of the block's graph, its path below the block."""
    known = _know(block)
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
