"""Gluon blocks' calls."""

from __future__ import annotations

from types import ModuleType

from ..steps import this_thread
from . import graphs
from .context import Context
from .layer_paths import place_of
from .patching import Area, family, is_hooked, patch, patch_everywhere
from .proxies import Args, Around, Kwargs


def install(area: Area) -> None:
    steps = area.session.steps

    def call_block(context: Context, args: Args, kwargs: Kwargs) -> Around:
        caller, tracing, is_in_helper = context
        if not args or (caller is not None and caller.block_id == id(args[0])):  # through super()
            return
        if tracing is not None:
            yield from tracing.call(context, args)
            return
        place = place_of(args[0], caller)
        yield place.span, Context(place, None, is_in_helper), args
        if caller is None and not (is_in_helper or this_thread.is_recording_gradients):
            is_symbolic = len(args) > 1 and hasattr(type(args[1]), "list_arguments")
            if not is_symbolic:
                steps.predicted(place.text)

    @area.on_import("mxnet.gluon.block", "mxnet.gluon")  # some cells have calls of their own
    def calls(module: ModuleType) -> None:
        for kind in family(module.Block):
            if not is_hooked(vars(kind).get("__call__")):
                patch(kind, "__call__", advice=call_block)

    @area.on_import("mxnet.gluon.block")
    def hybrid_blocks(module: ModuleType) -> None:
        patch(module.HybridBlock, "_get_graph", advice=graphs.get_graph)

    @area.on_import("mxnet.symbol.register")
    def symbols(module: ModuleType) -> None:
        patch_everywhere(module, "_symbol_creator", advice=graphs.create_symbol)
