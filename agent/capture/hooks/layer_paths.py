"""A block's name, by where it is called from."""

from __future__ import annotations

from collections import deque
from typing import Any, NamedTuple
from weakref import ref

from ..json_text import to_json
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


class Graph(NamedTuple):
    """A hybridized block's graph. Its paths are those below the block."""

    nodes: dict[str, str]  # each node's path
    blocks: dict[str, tuple[str, str]]  # for a traced block's path, its type and its caller's path


class _Known:
    def __init__(self) -> None:
        self.owner = Owner()
        self.places: dict[Place | None, Place] = {}
        self.own_name: str | None = None
        self.graph: Graph | None = None


_known = SideTable(_Known)
_unnamed: dict[str, int] = {}


def place_of(block: Any, caller: Place | None) -> Place:
    known = _known[block]
    place = known.places.get(caller)
    if place is None:
        place = _new_place(block, known, caller)
        _describe(place.path, type(block).__name__, caller.path if caller else "")
        if len(known.places) >= _MAX_PLACES:
            known.places.clear()
        known.places[caller] = place
        if known.graph:
            _tell_tap(known.graph, place)
    return place


def _new_place(block: Any, known: _Known, caller: Place | None) -> Place:
    above, name = f"{caller.path}/" if caller else "", _name(block, known, caller)
    if caller and caller.is_shared:
        return Place(block, above + name, name, is_shared=True)
    suffix = known.owner.claim([above + name])
    return Place(block, above + name + suffix, name + suffix, suffix == SHARED_SUFFIX)


def graph_of(block: Any) -> Graph | None:
    return _known[block].graph


def set_graph(block: Any, graph: Graph) -> None:
    known = _known[block]
    known.graph = graph
    for place in list(known.places.values()):
        _tell_tap(graph, place)


def _tell_tap(graph: Graph, place: Place) -> None:
    for below, (kind, caller) in graph.blocks.items():
        _describe(place.path + below, kind, place.path + caller)
    for node, below in graph.nodes.items():
        lib.mxp_name_node(place.text, encode(node), intern(lib.TEXT_LAYER, place.path + below))


def _describe(path: str, kind: str, caller: str) -> None:
    """The callers are described with it, since those inside a graph have no span of their own."""
    text, parent = intern(lib.TEXT_LAYER, path), intern(lib.TEXT_LAYER, caller)
    args = encode(to_json({"layer": path, "type": kind}))
    lib.mxp_describe_text(text, b"mxprof_layer", args, parent)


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
