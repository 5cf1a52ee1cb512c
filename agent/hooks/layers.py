"""Gluon blocks' calls."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mxprof.capture.messages import report_failure
from mxprof.hooks import graphs
from mxprof.hooks.layer_names import place_of
from mxprof.hooks.patching import Area, Args, Call, Kwargs, family, is_hooked, patch
from mxprof.hooks.thread_state import this_thread


def install(area: Area) -> None:
    steps = area.session.steps

    def call_block(wrapped: Call, block: Any, args: Args, kwargs: Kwargs) -> Any:
        thread = this_thread
        caller = thread.place
        if caller is not None and caller.block_id == id(block):  # through super()
            return wrapped(*args, **kwargs)
        if thread.tracing is not None:
            return thread.tracing.call(wrapped, block, args, kwargs)
        try:
            place = place_of(block, caller)
        except RecursionError:
            raise
        except Exception as error:
            report_failure("name a layer", error)
            place = None
        if place is None:
            return wrapped(*args, **kwargs)
        try:
            thread.place = place
            result = place.span(wrapped, block, args, kwargs)
        finally:
            thread.place = caller
        if caller is None and not (thread.is_recording_gradients or thread.is_aside):
            is_symbolic = args and hasattr(type(args[0]), "list_arguments")
            if not is_symbolic:
                steps.predicted(place.text)
        return result

    def patch_calls(root: type) -> None:
        for kind in family(root):
            if not is_hooked(vars(kind).get("__call__")):
                patch(kind, "__call__", call_block)

    @area.on_import("mxnet.gluon.block")
    def blocks(module: ModuleType) -> None:
        patch_calls(module.Block)
        patch(module.HybridBlock, "_get_graph", graphs.get_graph)

    @area.on_import("mxnet.gluon")
    def cells_with_calls_of_their_own(module: ModuleType) -> None:
        patch_calls(module.Block)

    @area.on_import("mxnet.symbol.register")
    def symbols(module: ModuleType) -> None:
        patch(module, "_symbol_creator", graphs.create_symbol)
