"""Finds the layers of hybridized blocks that were traced before the agent came.

Tracing them again would run the program's code. But Gluon 1 begins each node's name with the prefix
of the block that made it. Gluon 2 has no prefixes, so there the nodes stay the whole model's.
"""

from __future__ import annotations

import gc
from types import ModuleType
from typing import Any

from . import layer_paths
from .graphs import add_node
from .layer_paths import Graph
from .original_nodes import original_names


def name_all(gluon: ModuleType) -> None:
    for block in [each for each in gc.get_objects() if issubclass(type(each), gluon.HybridBlock)]:
        if vars(block).get("_cached_op") is not None and vars(block).get("_cached_graph"):
            layer_paths.set_graph(block, _graph_of(block, gluon.SymbolBlock))


def _graph_of(root: Any, loaded_type: type) -> Graph:
    graph = Graph({}, {})
    paths_by_prefix: dict[str, str] = {}
    loaded: dict[str, str] = {}  # such a graph has no blocks, so each node is a layer
    pending = [(root, "")]
    while pending:
        block, path = pending.pop()
        if isinstance(block, loaded_type):
            names = original_names(vars(block)["_cached_graph"][1])
            loaded.update({node: f"{path}/{original}" for node, original in names})
        elif "_prefix" in vars(block):
            add_node(paths_by_prefix, block._prefix, path)
            for key, child in block._children.items():
                below = f"{path}/{child._name or key}"
                graph.blocks[below] = type(child).__name__, path
                pending.append((child, below))
    for node, original in original_names(root._cached_graph[1]):
        prefixes = (original[:length] for length in range(len(original), 0, -1))
        path = next((paths_by_prefix[each] for each in prefixes if each in paths_by_prefix), "")
        add_node(graph.nodes, node, loaded.get(original, path))
    return graph
