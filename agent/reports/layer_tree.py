"""Each block as wide as the operator time inside it, with its children beneath it.

Each row of the table of layers has one tile, with the same name and the same share.
"""

from __future__ import annotations

import collections
from typing import Iterator, NamedTuple

from .. import units
from ..analysis.results import LayerRow
from . import layer_names

# Narrower than a pixel, even after a zoom on a large block.
_LEAST_WIDTH = 0.0002


class Tile(NamedTuple):
    """`left` and `width` are shares of all layers."""

    label: str
    depth: int
    left: float
    width: float
    forward_share: float
    description: str


class _Block:
    def __init__(self, label: str, name: str) -> None:
        self.label, self.name = label, name
        self.forward_ms = self.total_ms = self.share = 0.0
        self.children: dict[str, _Block] = {}

    def child(self, key: str, label: str, name: str) -> _Block:
        return self.children.setdefault(key, _Block(label, name))


def layer_tree(layers: list[LayerRow]) -> list[Tile]:
    names = layer_names.for_display([layer.name for layer in layers])
    paths = layer_names.as_paths(names)
    inner = {path[:depth] for path in paths.values() for depth in range(len(path))}
    owners = collections.Counter(paths.values())
    root = _Block("All layers", "All layers")
    for layer in layers:
        blocks, path = [root], paths[layer.name]
        for depth, label in enumerate(path, 1):
            name = "/".join(path[:depth])
            is_parent = path[:depth] in inner or owners[path[:depth]] > 1
            name = f"All of {name}" if is_parent else names[layer.name]
            blocks.append(blocks[-1].child(label, label, name))
        if path in inner or owners[path] > 1:
            label, name = f"own: {layer.operator or 'backward'}", names[layer.name]
            blocks.append(blocks[-1].child(f"/{layer.name}", label, f"{name}, its own operators"))
        for block in blocks:
            block.forward_ms += layer.forward_ms
            block.total_ms += layer.total_ms
            block.share += layer.share
    return list(_tiles(root, 0, 0.0, root.total_ms)) if root.total_ms > 0 else []


def _tiles(block: _Block, depth: int, left: float, whole_ms: float) -> Iterator[Tile]:
    width = block.total_ms / whole_ms
    if width < _LEAST_WIDTH:
        return
    description = (
        f"{block.name}: {units.duration(block.total_ms)} ({block.share:.1%}); "
        f"forward {units.duration(block.forward_ms)}, "
        f"backward {units.duration(max(block.total_ms - block.forward_ms, 0.0))}"
    )
    yield Tile(block.label, depth, left, width, block.forward_ms / block.total_ms, description)
    for child in sorted(block.children.values(), key=lambda child: -child.total_ms):
        yield from _tiles(child, depth + 1, left, whole_ms)
        left += child.total_ms / whole_ms
