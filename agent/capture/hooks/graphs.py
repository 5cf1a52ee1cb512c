"""Ties the nodes of a hybridized block's graph to the blocks that made them."""

from __future__ import annotations

from typing import Any

from ...originals import os
from ..native import lib, make_span
from . import layer_paths
from .context import Context
from .layer_paths import Graph, Place
from .original_nodes import original_names
from .proxies import Args, Around, Kwargs

_NODE_NAME_ARGUMENT = 5  # of _symbol_creator
_MUTED = make_span(lib.CAT_MUTE, "")


class Tracing:
    """Gluon 1 traces with symbols, whose names we see. Gluon 2 numbers its nodes."""

    def __init__(self, root: Place, is_numbered: bool) -> None:
        self.graph = Graph({}, {})
        self._root = root
        self._next_number = lib.mxp_node_count() if is_numbered else None

    def add(self, node: str, place: Place, leaf: str = "") -> None:
        add_node(self.graph.nodes, node, self._below_root(place) + leaf)

    def _below_root(self, place: Place) -> str:
        return place.path[len(self._root.path) :]

    def settle(self, place: Place) -> None:
        """The nodes numbered since the last call are this block's."""
        if self._next_number is not None:
            first, self._next_number = self._next_number, lib.mxp_node_count()
            for number in range(first, self._next_number):
                self.add(f"node_{number}", place)

    def add_ready_graph(self, block: Any, place: Place) -> None:
        """A graph that was loaded has no blocks, so each node is a layer."""
        for node, original in original_names(block._cached_graph[1]):
            self.add(node, place, f"/{original}")
            self.add(original, place, f"/{original}")  # for a backend that fuses it again

    def call(self, context: Context, args: Args) -> Around:
        """A child's call, which runs nothing yet."""
        block, caller = args[0], context.place or self._root
        self.settle(caller)
        place = layer_paths.place_of(block, caller)
        self.graph.blocks[self._below_root(place)] = type(block).__name__, self._below_root(caller)
        if any(kind.__name__ == "SymbolBlock" for kind in type(block).__mro__):
            self.add_ready_graph(block, place)
        yield None, Context(place, self, context.is_in_helper), args
        self.settle(place)


def add_node(nodes: dict[str, str], node: str, below: str) -> None:
    other = nodes.setdefault(node, below)
    if other != below:  # two blocks use one name, so only what holds both is certain
        nodes[node] = os.path.commonpath([f"{other}/", f"{below}/"]).rstrip("/")


def get_graph(context: Context, args: Args, kwargs: Kwargs) -> Around:
    """Runs while paused too: a graph is traced once, and may be recorded later."""
    block, caller = args[0], context.place
    root = (
        caller if caller and caller.block_id == id(block) else layer_paths.place_of(block, caller)
    )
    if not block._cached_graph:
        tracing = Tracing(root, is_numbered="_name" not in vars(block))
        yield _MUTED, Context(root, tracing, context.is_in_helper), args
        tracing.settle(root)
        layer_paths.set_graph(block, tracing.graph)
    elif layer_paths.graph_of(block) is None:
        loaded = Tracing(root, is_numbered=False)
        loaded.add_ready_graph(block, root)
        layer_paths.set_graph(block, loaded.graph)


def build_cache(context: Context, args: Args, kwargs: Kwargs) -> Around:
    """A backend replaces nodes of the traced graph with its own."""
    yield
    block = args[0]
    traced = layer_paths.graph_of(block)
    if traced and vars(block).get("_backend"):
        optimized: dict[str, str] = {}
        for node, original in original_names(block._cached_graph[1]):
            add_node(optimized, node, traced.nodes.get(original, ""))
        layer_paths.set_graph(block, Graph({**traced.nodes, **optimized}, traced.blocks))


def create_symbol(context: Context, args: Args, kwargs: Kwargs) -> None:
    if context.tracing and context.place and len(args) > _NODE_NAME_ARGUMENT:
        context.tracing.add(str(args[_NODE_NAME_ARGUMENT]), context.place)
