"""Ties the nodes of a hybridized block's graph to the blocks that made them."""

from __future__ import annotations

import json
import os
from typing import Any

from mxprof.capture.messages import guarded
from mxprof.capture.native import lib
from mxprof.hooks import layer_names
from mxprof.hooks.layer_names import Place
from mxprof.hooks.patching import Args, Call, Kwargs, spanning
from mxprof.hooks.thread_state import this_thread

_NODE_NAME_ARGUMENT = 5  # of _symbol_creator
_muted = spanning(lib.CAT_MUTE, "")


class Tracing:
    """Gluon 1 traces with symbols, whose names we see. Gluon 2 numbers its nodes."""

    def __init__(self, root: Place, is_numbered: bool) -> None:
        self.nodes: dict[str, str] = {}
        self._root = root
        self._next_number = lib.mxp_node_count() if is_numbered else None

    def add(self, node: str, place: Place, leaf: str = "") -> None:
        below = place.path[len(self._root.path) :] + leaf
        other = self.nodes.setdefault(node, below)
        if other != below:  # two blocks use one name, so only what holds both is certain
            self.nodes[node] = os.path.commonpath([f"{other}/", f"{below}/"]).rstrip("/")

    def settle(self, place: Place) -> None:
        """The nodes numbered since the last call are this block's."""
        if self._next_number is not None:
            first, self._next_number = self._next_number, lib.mxp_node_count()
            for number in range(first, self._next_number):
                self.add(f"node_{number}", place)

    def add_ready_graph(self, block: Any, place: Place) -> None:
        """A graph that was loaded has no blocks, so each node is a layer."""
        for node in json.loads(block._cached_graph[1].tojson())["nodes"]:
            if node["op"] != "null":
                self.add(node["name"], place, f"/{node['name']}")

    def call(self, wrapped: Call, block: Any, args: Args, kwargs: Kwargs) -> Any:
        """A child's call, which runs nothing yet."""
        caller = place = this_thread.place or self._root
        with guarded("name a layer"):
            self.settle(caller)
            place = layer_names.place_of(block, caller)
            if any(kind.__name__ == "SymbolBlock" for kind in type(block).__mro__):
                self.add_ready_graph(block, place)
        this_thread.place = place
        try:
            return wrapped(*args, **kwargs)
        finally:
            this_thread.place = caller
            self.settle(place)


def get_graph(wrapped: Call, block: Any, args: Args, kwargs: Kwargs) -> Any:
    """Runs while paused too: a graph is traced once, and may be recorded later."""
    caller, outer, tracing = this_thread.place, this_thread.tracing, None
    with guarded("name a graph's layers"):
        is_called = caller is not None and caller.block_id == id(block)
        root = caller if caller and is_called else layer_names.place_of(block, caller)
        if not block._cached_graph:
            tracing = Tracing(root, is_numbered="_name" not in vars(block))
        elif not layer_names.has_nodes(block):
            loaded = Tracing(root, is_numbered=False)
            loaded.add_ready_graph(block, root)
            layer_names.set_nodes(block, loaded.nodes)
    if tracing is None:
        return wrapped(*args, **kwargs)
    this_thread.place, this_thread.tracing = root, tracing
    try:
        graph = _muted(wrapped, block, args, kwargs)
    finally:
        this_thread.place, this_thread.tracing = caller, outer
    with guarded("name a graph's layers"):
        tracing.settle(root)
        layer_names.set_nodes(block, tracing.nodes)
    return graph


def create_symbol(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    tracing, place = this_thread.tracing, this_thread.place
    if tracing and place and len(args) > _NODE_NAME_ARGUMENT:
        tracing.add(str(args[_NODE_NAME_ARGUMENT]), place)
    return wrapped(*args, **kwargs)
