"""A block's name, by where it is called from."""

from __future__ import annotations

from collections import deque
from typing import Any, Iterator, NamedTuple
from weakref import ref

from ..json_text import to_json
from ..native import encode, intern_layer, lib, make_span
from .layer_numbers import ANY_SUFFIX, SHARED_SUFFIX, Owner
from .side_table import SideTable

_MAX_PLACES = 256  # of one block
_MAX_OF_A_TYPE = 1000  # blocks with names of their own, under one caller
_DIGITS = frozenset("0123456789")


class Place:
    """One block, under one chain of callers."""

    __slots__ = (
        *("block", "block_id", "caller", "children", "is_shared"),
        *("node_epoch", "path", "span", "text", "was_called"),
    )

    def __init__(self, block: Any, caller: Place | None, name: str, is_shared: bool) -> None:
        self.block_id = id(block)
        self.block = ref(block)
        self.caller = caller
        self.children: dict[str, int] = {}  # how many of each type have had names of their own
        self.path = _path(caller, name)
        self.is_shared = is_shared  # with other blocks, since there were too many
        self.text = intern_layer(self.path)
        self.span = make_span(lib.CAT_LAYER, name, scope=self.text)
        self.was_called = False
        self.node_epoch = -1  # in which the tap was told of its graph


def _path(caller: Place | None, name: str) -> str:
    return f"{caller.path}/{name}" if caller else name


def _chain(place: Place | None) -> Iterator[Place]:
    while place:
        yield place
        place = place.caller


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
_outermost: dict[str, int] = {}  # as a place's `children`


def place_of(block: Any, caller: Place | None) -> Place:
    known = _known[block]
    place = known.places.get(caller)
    if place is None:
        # A recursion returns to the block's outermost place, or each walk would have new paths.
        place = next((outer for outer in _chain(caller) if outer.block() is block), None)
        if place is None:
            place = _new_place(block, known, caller)
            _describe(place.path, type(block).__name__, caller.path if caller else "")
        _make_room(known)
        known.places[caller] = place
    if known.graph and place.node_epoch != lib.mxp_node_epoch():
        _tell_tap(known.graph, place)
    return place


def only_place_of(block: Any, model: Place | None) -> Place | None:
    """For a block whose callers below `model` went unseen, since their calls began in a pause."""
    above = f"{model.path}/" if model else ""
    places = [item for item in list(_known[block].places.items()) if item[1].path.startswith(above)]
    return place_of(block, places[0][0]) if len(places) == 1 else None


def _make_room(known: _Known) -> None:
    """A backbone may get a new caller with each request, and must not keep them all."""
    count = len(known.places)
    if count >= _MAX_PLACES:
        known.places.clear()
    elif count > 1 and not count & (count - 1):
        for caller in list(known.places):
            if any(place.block() is None for place in _chain(caller)):
                known.places.pop(caller, None)


def _new_place(block: Any, known: _Known, caller: Place | None) -> Place:
    name, kind = _name(block, known, caller), type(block).__name__
    if caller and caller.is_shared:
        return Place(block, caller, _shared_name(block, caller, name, ""), is_shared=True)
    suffix = known.owner.suffix_of(_path(caller, name))
    if suffix is None:
        siblings = caller.children if caller else _outermost
        if siblings.get(kind, 0) >= _MAX_OF_A_TYPE or not lib.mxp_has_room_for_models():
            lib.mxp_note_shared_layers()
            name = _shared_name(block, caller, name, ANY_SUFFIX)
            return Place(block, caller, name, is_shared=True)
        suffix = known.owner.claim([_path(caller, name)])
        siblings[kind] = siblings.get(kind, 0) + (suffix != SHARED_SUFFIX)
    return Place(block, caller, name + suffix, suffix in (SHARED_SUFFIX, ANY_SUFFIX))


def _shared_name(block: Any, caller: Place | None, name: str, suffix: str) -> str:
    """The same for each copy of a model, so it has none of Gluon's serial numbers."""
    if _DIGITS.isdisjoint(name):
        return name + suffix
    # What Gluon puts before the number, as `relu` for an Activation. No user's code runs.
    alias = getattr(type(block), "_alias", None)
    is_gluons = "_name" in vars(block) and str(getattr(alias, "__module__", "")).startswith(
        "mxnet."
    )
    kind = str(block._alias()) if is_gluons else type(block).__name__.lower()
    attribute = caller and _attribute_path(caller.block(), block)
    if not attribute:
        return kind + ANY_SUFFIX
    return name + suffix if attribute == name else f"{kind}[{attribute.replace('/', '.')}]"


def graph_of(block: Any) -> Graph | None:
    return _known[block].graph


def set_graph(block: Any, graph: Graph) -> None:
    known = _known[block]
    known.graph = graph
    for place in {*known.places.values()}:
        _tell_tap(graph, place)


def _tell_tap(graph: Graph, place: Place) -> None:
    for below, (kind, caller) in graph.blocks.items():
        _describe(place.path + below, kind, place.path + caller)
    for node, below in graph.nodes.items():
        lib.mxp_name_node(place.text, encode(node), intern_layer(place.path + below))
    place.node_epoch = lib.mxp_node_epoch()


def _describe(path: str, kind: str, caller: str) -> None:
    """The callers are described with it, since those inside a graph have no span of their own."""
    args = encode(to_json({"type": kind}))
    lib.mxp_describe_text(lib.TEXT_LAYER, intern_layer(path), args, intern_layer(caller))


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
