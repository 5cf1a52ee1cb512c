"""The calls of Gluon's blocks, and the making of graphs."""

from __future__ import annotations

from types import ModuleType

from ..._native import is_capturing
from ..steps import this_thread
from . import bound_symbols, graphs, older_graphs
from .context import Context
from .layer_paths import only_place_of, place_of
from .patching import Area, family, is_hooked, patch, patch_everywhere
from .proxies import Args, Around, Kwargs


def _is_symbol(kind: type) -> bool:
    """A `hasattr` that fails takes a microsecond."""
    return kind.__name__ not in ("NDArray", "ndarray") and hasattr(kind, "list_arguments")


def install(area: Area) -> None:
    steps = area.session.steps

    def call_block(context: Context, args: Args, kwargs: Kwargs) -> Around | None:
        """No generator itself, since each `block(x)` comes here again through `forward`."""
        caller = context.place
        if not args or (caller is not None and caller.block_id == id(args[0])):
            return None
        return enter_block(context, args)

    def enter_block(context: Context, args: Args) -> Around:
        caller, tracing, is_in_helper, has_skipped_callers = context
        if tracing is not None:
            yield from tracing.call(context, args)
            return
        block = args[0]
        place = only_place_of(block, caller) if has_skipped_callers else place_of(block, caller)
        if place is None:
            return
        # In a pause, only a model's first call goes through its blocks, to give them their names.
        skipped = call_block if place.was_called and not is_capturing() else None
        yield place.span, Context(place, None, is_in_helper, skipped), args
        place.was_called = True
        if caller is None and not is_in_helper:
            # GluonTS, for one, validates in predict mode with gradients recorded.
            if this_thread.is_recording_gradients and this_thread.is_in_train_mode:
                steps.trains_model(place.text)
            elif len(args) < 2 or not _is_symbol(type(args[1])):
                steps.predicted(place.block_id, place.text)

    @area.on_import("mxnet.gluon.block", "mxnet.gluon")  # some cells have calls of their own
    def calls(module: ModuleType) -> None:
        for kind in family(module.Block):
            # A user's class keeps its `forward`: dill could not save that class with a hook in it.
            is_mxnets = str(kind.__module__).startswith("mxnet.")
            for name in ("__call__", "forward") if is_mxnets else ("__call__",):
                if not is_hooked(vars(kind).get(name)):
                    patch(kind, name, advice=call_block)

    @area.on_import("mxnet.gluon.block")
    def hybrid_blocks(module: ModuleType) -> None:
        patch(module.HybridBlock, "_get_graph", advice=graphs.get_graph)
        patch(module.HybridBlock, "_build_cache", advice=graphs.build_cache)
        if area.session.is_late:
            older_graphs.name_all(module)

    @area.on_import("mxnet.module.module")
    def modules(module: ModuleType) -> None:
        patch(module.Module, "bind", advice=bound_symbols.bind_module)

    @area.on_import("mxnet.module.bucketing_module")
    def bucketing_modules(module: ModuleType) -> None:
        patch(module.BucketingModule, "bind", advice=bound_symbols.bind_module)

    @area.on_import("mxnet.executor")
    def executors(module: ModuleType) -> None:
        patch(module.Executor, "reshape", advice=bound_symbols.reshape_executor)

    @area.on_import("mxnet.symbol.register")
    def symbols(module: ModuleType) -> None:
        patch_everywhere(module, "_symbol_creator", advice=graphs.create_symbol)
