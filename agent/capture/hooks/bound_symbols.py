"""Names the layers of bound symbols.

A model is a Module, with the Modules that share its parameters. All its executors have the same
suffix. Nothing says which model a bare executor belongs to, so it has none.
"""

from __future__ import annotations

from typing import Any

from ..native import encode, intern, intern_layer, lib, make_span
from .context import Context
from .layer_numbers import Owner
from .original_nodes import original_names
from .proxies import Advice, Args, Around, Kwargs
from .side_table import SideTable

_SHARED_MODULE_ARGUMENT = 6  # of Module.bind


class _Model:
    def __init__(self) -> None:
        self._owner = Owner()
        self._suffix: str | None = None
        self.name = 0

    def suffix_for(self, names: set[str]) -> str:
        if self._suffix is None:
            self._suffix = self._owner.claim(names)
            self.name = intern(lib.TEXT_LAYER, f"Module{self._suffix}")
        else:  # another bucket may have more nodes
            self._owner.take(names, self._suffix)
        return self._suffix


class _Binding:
    model: _Model | None = None
    layers: dict[str, str] | None = None  # of the nodes whose own names are not right
    graph = 0  # the number by which the tap finds those
    node_epoch = -1


_models = SideTable(_Model)
_bindings = SideTable(_Binding)


def bind_module(context: Context, args: Args, kwargs: Kwargs) -> Around:
    yield
    module, position = args[0], _SHARED_MODULE_ARGUMENT
    shared = args[position] if len(args) > position else kwargs.get("shared_module")
    model = _models[module] = _models[module if shared is None else shared]
    # A BucketingModule makes new Modules whenever it is bound.
    for part in vars(module).get("_buckets", {None: module}).values():
        _models[part] = model
        for executor in getattr(part._exec_group, "execs", ()):
            _bindings[executor].model = model


def name_of_module(module: Any) -> int:
    """A text id, once the module has run."""
    return _models[module].name


def reshape_executor(context: Context, args: Args, kwargs: Kwargs) -> Around:
    reshaped = yield
    _bindings[reshaped] = _bindings[args[0]]


def run_executor(name: str, flags: int) -> Advice:
    """Advice that adds the executor's graph to the span of its dispatch."""

    def advice(context: Context, args: Args, kwargs: Kwargs) -> Around:
        if context.place is None:  # inside a block, that is the layer
            binding = _bindings[args[0]]
            if binding.layers is None:
                binding.layers = {}  # a failure is not tried again
                binding.layers = _layers_of_nodes(args[0], binding.model)
            if binding.layers:
                if binding.node_epoch != lib.mxp_node_epoch():
                    binding.graph = _tell_tap(binding.layers)
                    binding.node_epoch = lib.mxp_node_epoch()
                yield make_span(lib.CAT_DISPATCH, name, flags, binding.graph), context, args

    return advice


def _layers_of_nodes(executor: Any, model: _Model | None) -> dict[str, str]:
    originals: dict[str, str] = {}
    for node, original in original_names(executor.get_optimized_symbol()):
        if originals.setdefault(node, original) != original:
            originals[node] = node  # two nodes have this name
    suffix = model.suffix_for(set(originals.values())) if model else ""
    layers = {node: name + suffix for node, name in originals.items() if name != node}
    if suffix:
        layers[""] = suffix
    return layers


def _tell_tap(layers: dict[str, str]) -> int:
    # Equal graphs share their entries, since a program may bind in each step.
    graph = int(lib.BOUND_GRAPH | hash(tuple(layers.items())) % lib.BOUND_GRAPH)
    for node, layer in layers.items():
        text = intern_layer(layer) if node else intern(lib.TEXT_FIXED, layer)
        lib.mxp_name_node(graph, encode(node), text)
    return graph
