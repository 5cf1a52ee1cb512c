"""Operator time by layer, with several models kept apart or added up."""

from __future__ import annotations

import collections
import re
from typing import Callable, Dict, Hashable, NamedTuple

from ..work.formulas import does_no_arithmetic
from .operators import describe_shapes
from .results import LayerRow, ms
from .run import ProcessRun, Site
from .tally import OTHERS, Table, Tally
from .work_sum import WorkSum

GROUPINGS = ("name", "type", "model")

_HAS_WEIGHTS = re.compile("conv|fully_?connected|embedding|rnn", re.IGNORECASE)
_COPY_NUMBER = re.compile(r"#\d+(?=/|$)")

# Time by site, for each layer.
_Layers = Dict[str, Dict[Site, Tally]]


class LayerView(NamedTuple):
    """`by` is one of GROUPINGS. `depth` adds each layer to its ancestor at that level."""

    by: str = "name"
    depth: int | None = None


def without_copy_numbers(layer: str) -> str:
    """Capture calls the second of two blocks that share a name `net#2`."""
    return _COPY_NUMBER.sub("", layer)


class _Model(NamedTuple):
    """An outermost block with its children, or one node of a bound symbol."""

    process: ProcessRun
    name: str
    layers: _Layers

    def type_of(self, layer: str, view: LayerView) -> str | None:
        return self.process.process.layer_types.get("/".join(layer.split("/")[: view.depth]))

    def weights(self) -> tuple[frozenset[Hashable], ...]:
        """For each layer in order. Unlike an input's shape, they do not depend on the data."""
        return tuple(
            frozenset(
                (site.name, site.args.shapes[1])
                for site in self.layers[layer]
                if len(site.args.shapes or ()) > 1
                and site.args.shapes
                and not site.args.backward
                and _HAS_WEIGHTS.search(site.name)
            )
            for layer in sorted(self.layers, key=_natural_order)
        )


def _natural_order(name: str) -> list[tuple[int, str]]:
    return [(len(part) * part.isdecimal(), part) for part in re.split(r"(\d+)", name)]


class Layers:
    def __init__(self) -> None:
        self._models: dict[tuple[int, str], _Model] = {}
        self.block_names: set[str] = set()
        self.layered_us = 0.0
        self.outside: Table[str, Tally] = Table(Tally, OTHERS)

    def add(self, process: ProcessRun, site: Site, count: int, us: float) -> None:
        layer = site.args.layer
        if layer is None:
            self.outside[site.name].add(count, us)
            return
        self.layered_us += us
        name = layer.partition("/")[0]
        model = self._models.setdefault((process.pid, name), _Model(process, name, {}))
        model.layers.setdefault(layer, {}).setdefault(site, Tally()).add(count, us)

    def row_names(self, view: LayerView) -> dict[tuple[int, str], str]:
        """The row in which each layer of each pid is counted."""
        names = self._names_of_equal() if view.by == "model" else self._names_apart()
        rows = {}
        for key, model in self._models.items():
            for layer, sites in model.layers.items():
                name = "/".join(names[key][layer].split("/")[: view.depth])
                if view.by == "type":
                    kind = model.type_of(layer, view)
                    name = kind or _row("", list(sites.items()), float).operator or OTHERS
                rows[model.process.pid, layer] = name
        return rows

    def rows(self, view: LayerView, share: Callable[[float], float]) -> list[LayerRow]:
        merged: Table[str, list[tuple[Site, Tally]]] = Table(list, OTHERS)
        types: dict[str, str | None] = {}
        names = self.row_names(view)
        for model in self._models.values():
            for layer, sites in model.layers.items():
                name = names[model.process.pid, layer]
                merged[name].extend(sites.items())
                types.setdefault(name, model.type_of(layer, view))
        rows = [_row(name, sites, share, types.get(name)) for name, sites in merged.items()]
        return sorted(rows, key=lambda row: -row.total_ms)

    def _names_apart(self) -> dict[tuple[int, str], dict[str, str]]:
        """Gluon numbers its names afresh in each process. Ranks and workers hold one model."""
        variants: dict[str, dict[Hashable, int]] = collections.defaultdict(dict)
        owners = {}
        for (pid, name), model in sorted(self._models.items()):
            is_replica = model.process.is_helper or model.process.process.info.rank is not None
            weights = None if is_replica else frozenset().union(*model.weights())
            owners[pid, name] = variants[name].setdefault(weights, pid)
        names = {}
        for key, model in self._models.items():
            suffix = f" (pid {owners[key]})" if len(variants[model.name]) > 1 else ""
            names[key] = {n: model.name + suffix + n[len(model.name) :] for n in model.layers}
        return names

    def _names_of_equal(self) -> dict[tuple[int, str], dict[str, str]]:
        """Equal models take the names of the first of them."""
        names = self._names_apart()
        equal: dict[Hashable, list[tuple[int, str]]] = collections.defaultdict(list)
        for key in sorted(self._models, key=lambda key: (key[0], _natural_order(key[1]))):
            model = self._models[key]
            weights = model.weights()
            # Two nodes of one symbol may be equal too, and are still two layers.
            is_block = model.name in self.block_names
            stem = re.sub(r"[#\d]+", "", model.name) if is_block and not any(weights) else None
            equal[weights, stem if is_block else without_copy_numbers(model.name)].append(key)
        for keys in equal.values():
            first = names[keys[0]]
            shown = [first[layer].partition("/") for layer in sorted(first, key=_natural_order)]
            copies = f" (x{len(keys)})" * (len(keys) > 1)
            common = [root + copies + slash + rest for root, slash, rest in shown]
            for key in keys:
                names[key] = dict(zip(sorted(names[key], key=_natural_order), common))
        return names


def _row(
    name: str,
    sites: list[tuple[Site, Tally]],
    share: Callable[[float], float],
    kind: str | None = None,
) -> LayerRow:
    operators: dict[str, Tally] = collections.defaultdict(Tally)
    shapes: dict[tuple[str, str], float] = collections.defaultdict(float)
    for site, tally in sites:
        if not site.args.backward:
            operators[site.name].add(tally.count, tally.us)
            if site.args.shapes:
                shapes[site.name, describe_shapes(site.args.shapes)] += tally.us
    main = max(operators, key=lambda operator: operators[operator].us, default="")
    own_shapes = {text: us for (operator, text), us in shapes.items() if operator == main}
    forward_us = sum(tally.us for tally in operators.values())
    backward_us = sum(tally.us for site, tally in sites if site.args.backward)
    forward, backward, both = _work(sites)
    return LayerRow(
        name,
        forward_ms=ms(forward_us),
        backward_ms=ms(backward_us),
        total_ms=ms(forward_us + backward_us),
        share=share(forward_us + backward_us),
        operator=main,
        count=operators[main].count,
        shapes=max(own_shapes, key=own_shapes.__getitem__, default=None),
        type=kind,
        forward_flops=forward.flops,
        backward_flops=backward.flops,
        forward_bytes=forward.bytes,
        backward_bytes=backward.bytes,
        gflop_per_s=None if both.flops is None else both.gflop_per_s,
        gb_per_s=None if both.bytes is None else both.gb_per_s,
    )


def _work(sites: list[tuple[Site, Tally]]) -> tuple[WorkSum, WorkSum, WorkSum]:
    """Forward, backward and both."""
    forward, backward, both = WorkSum(), WorkSum(), WorkSum()
    if not any(site.work for site, _ in sites):
        forward.flops = forward.bytes = backward.flops = backward.bytes = None
    for site, tally in sites:
        if not does_no_arithmetic(site.name):
            for work in (backward if site.args.backward else forward, both):
                work.add(site, tally.count, tally.us)
    return forward, backward, both
