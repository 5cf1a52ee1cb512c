"""Calls that allocate outside any operator. They get no span, but their line owns the memory."""

from __future__ import annotations

from types import ModuleType

from ..native import lib, make_span
from .patching import Area, patch, patch_everywhere


def install(area: Area) -> None:
    owning = make_span(lib.CAT_OWNER, "")

    @area.on_import(
        "mxnet.ndarray.ndarray",
        "mxnet.ndarray.sparse",
        "mxnet.ndarray.utils",
        "mxnet.numpy.multiarray",
        "mxnet.numpy_extension.utils",
    )
    def arrays(module: ModuleType) -> None:
        for name in ("_new_alloc_handle", "_new_from_shared_mem", "load", "load_frombuffer"):
            if getattr(vars(module).get(name), "__module__", None) == module.__name__:
                patch_everywhere(module, name, owning)
        if module.__name__ == "mxnet.ndarray.ndarray":
            patch(module.NDArray, "__setstate__", owning)

    @area.on_import("mxnet.gluon.parameter")
    def first_values(module: ModuleType) -> None:
        # Deferred initialisation happens in a block's first call, but is no part of its forward.
        setting_up = make_span(lib.CAT_OWNER, "", lib.FLAG_SET_UP)
        patch(module.Parameter, "_finish_deferred_init", setting_up)

    @area.on_import("mxnet.symbol.symbol")
    def binding(module: ModuleType) -> None:
        for name in ("bind", "simple_bind"):
            patch(module.Symbol, name, owning)
