"""The data of the report's flame graph, which flame.js draws.

A graph is a tree of Python frames, a tree of what follows them (layers, then an operator), and rows
of four numbers: a node of each, a pass and a value. With the trees apart, the script can fold
frames or leave them out, and each tile stays exact however many small ones are dropped.
In a comparison, a row has its side in place of a pass.
"""

from __future__ import annotations

import collections
import functools
from typing import Any, Callable, Iterable, NamedTuple

from ..analysis.flame import (
    MEMORY,
    OPERATORS,
    PYTHON,
    WALL,
    FlamePath,
    MissingWeight,
    WeightedStacks,
)
from ..analysis.stacks import LIBRARY, MXNET, USER, Function, Stack, short_path
from . import escape, layer_names

MAX_NODES, MAX_NODES_OF_PHASE = 4000, 2000
_ROWS_PER_NODE = 2
_NO_PASS, _FORWARD, _BACKWARD, BASE, HEAD = range(5)
_TEXT_CHARACTERS = 300
_LEAST_SHARE_WITHOUT_SCRIPT = 0.005
TITLES = {OPERATORS: "Operator time", PYTHON: "Python time", WALL: "Wall time", MEMORY: "Memory"}


class Label(NamedTuple):
    """`kind` is a frame's owner, `layer`, `operator`, `remark` or `small`.

    `detail` is a frame's file and line, or a layer's name in the table of layers.
    """

    kind: str
    name: str
    detail: str = ""


_ROOT, _SMALL = Label("remark", "All"), Label("small", "(smaller ones)")


class Labels:
    """Numbers the labels of all graphs on a page, which are much alike."""

    def __init__(self) -> None:
        self._numbers: dict[Label, int] = {}

    def number(self, label: Label) -> int:
        return self._numbers.setdefault(label, len(self._numbers))

    def as_lists(self) -> list[list[str]]:
        return [
            [escape.shorten(escape.printable(text), _TEXT_CHARACTERS) for text in label]
            for label in self._numbers
        ]


class Tile(NamedTuple):
    """Of the picture for a browser without scripts. `width` is a share of the tile above."""

    label: Label
    share: float
    width: float
    children: list[Tile]


class FlameGraph(NamedTuple):
    """Each of `choices` is a weight's data, or says why there is none."""

    choices: list[dict[str, Any]]
    layers: Tile | None


class _Tree:
    """Node 0 is the root, and each other comes after its parent."""

    def __init__(self) -> None:
        self.parents, self.labels = [0], [_ROOT]
        self._nodes: dict[tuple[int, Label], int] = {}

    def child(self, parent: int, label: Label) -> int:
        node = self._nodes.setdefault((parent, label), len(self.parents))
        if node == len(self.parents):
            self.parents.append(parent)
            self.labels.append(label)
        return node

    def totals(self, values: Iterable[tuple[int, float]]) -> list[float]:
        totals = [0.0] * len(self.parents)
        for node, value in values:
            totals[node] += value
        for node in range(len(totals) - 1, 0, -1):
            totals[self.parents[node]] += totals[node]
        return totals

    def heaviest(self, totals: list[float], count: int) -> tuple[_Tree, list[int]]:
        """A tree of `count` nodes, and of a stand-in for each one's other children.

        The list has each node's place in it.
        """
        # The sort is stable, so a parent comes before a child of the same weight.
        kept = set(sorted(range(len(totals)), key=lambda node: -totals[node])[: count + 1])
        tree, places = _Tree(), [0]
        for node, parent in enumerate(self.parents[1:], 1):
            label = self.labels[node] if node in kept else _SMALL
            places.append(tree.child(places[parent], label) if parent in kept else places[parent])
        return tree, places

    def as_numbers(self, labels: Labels) -> list[int]:
        """For each node but the root, how far back its parent is, and its label."""
        return [
            number
            for node in range(1, len(self.parents))
            for number in (node - self.parents[node], labels.number(self.labels[node]))
        ]


class Graph:
    def __init__(
        self, rows: list[tuple[FlamePath, int, float]], label_of: Callable[[Stack], Label]
    ) -> None:
        self._label_of = label_of
        self._frames, self._work = _Tree(), _Tree()
        self._nodes_of_stacks: dict[tuple[int, Stack | None], int] = {}
        self._nodes_of_layers = self._add_layers({o.layer for o, _, _ in rows if o.layer})
        self._rows = [
            (self._frame(origin), self._work_of(origin), in_pass, value)
            for origin, in_pass, value in rows
        ]
        self._frame_totals = self._frames.totals((row[0], row[3]) for row in self._rows)
        self._work_totals = self._work.totals((row[1], row[3]) for row in self._rows)

    def _add_layers(self, layers: set[str]) -> dict[str | None, int]:
        names = layer_names.for_display(sorted(layers))
        paths = layer_names.as_paths(names)
        inner = {path[:depth] for path in paths.values() for depth in range(len(path))}
        nodes: dict[str | None, int] = {None: 0}
        for layer, path in paths.items():
            node = 0
            for depth, block in enumerate(path, 1):
                is_inner = path[:depth] in inner
                detail = "/".join(path[:depth]) if is_inner else names[layer]
                node = self._work.child(node, Label("layer", block, detail))
            nodes[layer] = node
        return nodes

    def _frame(self, origin: FlamePath) -> int:
        root = self._frames.child(0, Label("remark", origin.helper)) if origin.helper else 0
        known, new, stack = self._nodes_of_stacks, [], origin.stack
        while stack and (root, stack) not in known:
            new.append(stack)
            stack = stack.parent
        node = known.get((root, stack), root)
        for frame in reversed(new):
            # As in a traceback, the five or so frames between two modules are left out.
            if not frame.function.path.startswith("<frozen importlib"):
                node = self._frames.child(node, self._label_of(frame))
            known[root, frame] = node
        return node

    def _work_of(self, origin: FlamePath) -> int:
        node = self._nodes_of_layers[origin.layer]
        if origin.operator:
            node = self._work.child(node, Label("operator", origin.operator))
        return self._work.child(node, Label("remark", origin.remark)) if origin.remark else node

    def as_data(self, labels: Labels, max_nodes: int) -> dict[str, list[Any]]:
        frame_count = min(max_nodes, len(self._frame_totals))
        work_count = min(max_nodes, len(self._work_totals))
        while True:
            frames, frame_places = self._frames.heaviest(self._frame_totals, frame_count)
            work, work_places = self._work.heaviest(self._work_totals, work_count)
            rows: dict[tuple[int, int, int], float] = collections.defaultdict(float)
            for frame, node, in_pass, value in self._rows:
                rows[frame_places[frame], work_places[node], in_pass] += value
            if len(rows) <= _ROWS_PER_NODE * max_nodes:
                break
            if frame_count > work_count:
                frame_count //= 2
            else:
                work_count //= 2
        return {
            "frames": frames.as_numbers(labels),
            "work": work.as_numbers(labels),
            "rows": [n for key, value in rows.items() for n in (*key, _rounded(value))],
        }

    def layer_tiles(self) -> Tile:
        totals, parents = self._work_totals, self._work.parents
        tiles = {0: Tile(_ROOT, 1.0, 1.0, [])}
        for node in sorted(range(1, len(totals)), key=lambda node: -totals[node]):
            share, parent = totals[node] / totals[0], parents[node]
            if share >= _LEAST_SHARE_WITHOUT_SCRIPT:
                tiles[node] = Tile(
                    self._work.labels[node], share, totals[node] / totals[parent], []
                )
                tiles[parent].children.append(tiles[node])
        return tiles[0]


def _pass_of(origin: FlamePath) -> int:
    """Outside layers, an operator such as the optimizer's belongs to neither."""
    return _NO_PASS if not origin.layer else _BACKWARD if origin.backward else _FORWARD


@functools.lru_cache(maxsize=1 << 17)  # Each weight of each phase asks again.
def _label_of(frame: Stack) -> Label:
    """The user's lines tell the parts of a loop apart. A library's would only split its tiles."""
    function = frame.function
    if not function.path:
        return Label("remark", function.name)
    if function.owner == USER:
        return Label(USER, function.name, frame.src or "")
    return Label(owner_of(function), function.name, short_path(function.src or ""))


def owner_of(function: Function) -> str:
    return function.owner if function.owner in (USER, MXNET) else LIBRARY


def _rounded(value: float) -> float:
    return round(value) if value >= 1000 else round(value, 3)


def flame_graph(
    stacks: WeightedStacks, devices: list[str], labels: Labels, max_nodes: int
) -> FlameGraph | None:
    wanted: list[tuple[str, str | None]] = [(OPERATORS, None), (PYTHON, None), (WALL, None)]
    wanted += [(MEMORY, device) for device in devices] or [(MEMORY, None)]
    choices, layers = [], None
    for weight, device in wanted:
        title = TITLES[weight] + (f" on {device}" if device and len(devices) > 1 else "")
        choice: dict[str, Any] = {"weight": weight, "title": title}
        try:
            weights = stacks.weigh(weight, device)
        except MissingWeight as missing:
            choice["missing"] = escape.printable(str(missing))
        else:
            graph = Graph([(o, _pass_of(o), value) for o, value in weights.items()], _label_of)
            choice.update(graph.as_data(labels, max_nodes))
            layers = graph.layer_tiles() if weight == OPERATORS else layers
        choices.append(choice)
    return FlameGraph(choices, layers) if any("rows" in choice for choice in choices) else None
