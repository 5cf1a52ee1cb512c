"""Every route by which Python queues operators."""

from __future__ import annotations

from ctypes import byref, c_char_p, c_void_p
from types import ModuleType
from typing import Any, Dict

from ..native import intern, lib, make_span
from .bound_symbols import run_executor
from .patching import Area, patch, patch_c_function, patch_everywhere, replace_everywhere
from .proxies import hook

_BACKWARD = lib.FLAG_GRAPH | lib.FLAG_BACKWARD
_PACKED_FUNCTIONS = {
    "mxnet.ndarray.numpy._api_internal": "_npi_",
    "mxnet.ndarray.numpy_extension._api_internal": "_npx_",
}


class _OperatorNames(Dict[int, int]):
    """From an operator's handle to its canonical name. Aliases share a handle."""

    def __init__(self, library: Any) -> None:
        self._get_info = library.NNGetOpInfo

    def __missing__(self, handle: int) -> int:
        name = c_char_p()
        unused = [byref(c_void_p()) for _ in range(6)]
        self._get_info(c_void_p(handle), byref(name), *unused)
        self[handle] = intern(lib.TEXT_OPERATOR, name.value or b"?")
        return self[handle]


class _PackedFunctionNames(Dict[Any, int]):
    def __missing__(self, function: object) -> int:
        return int(lib.NO_TEXT)  # it is no operator, and gets no span


def install(area: Area) -> None:
    @area.on_import("mxnet.ndarray.register")
    def generated_functions(module: ModuleType) -> None:
        names = _OperatorNames(area.session.base._LIB)
        patch_everywhere(module, "_imperative_invoke", make_span(lib.CAT_DISPATCH, names))

    @area.on_import("mxnet.ndarray.register", "mxnet.symbol.register")
    def generated_code(module: ModuleType) -> None:
        lib.mxp_set_owner_of_globals(id(vars(module)), lib.OWNER_MXNET)

    packed_names = _PackedFunctionNames()

    @area.on_import(*_PACKED_FUNCTIONS)
    def packed_functions(module: ModuleType) -> None:
        prefix = _PACKED_FUNCTIONS[module.__name__]
        for name, function in list(vars(module).items()):
            if getattr(function, "is_global", False):
                packed_names[function] = intern(lib.TEXT_OPERATOR, prefix + name)

    @area.on_import("mxnet._ffi.function")
    def packed_calls(module: ModuleType) -> None:
        span = make_span(lib.CAT_DISPATCH, packed_names)
        try:
            patch(module.Function.__base__, "__call__", span)
        except TypeError:  # Cython's type is immutable
            module.Function.__call__ = hook(module.Function.__call__, span)

    @area.on_import("mxnet.ndarray._internal")
    def cached_op(module: ModuleType) -> None:
        span = make_span(lib.CAT_DISPATCH, "CachedOp", lib.FLAG_GRAPH)
        original = module.CachedOp
        try:
            patch(original, "__call__", span)
        except TypeError:  # Cython's type is immutable
            subclass = type("CachedOp", (original,), {"__call__": original.__call__})
            patch(subclass, "__call__", span)
            replace_everywhere(module, "CachedOp", subclass)

    @area.on_import("mxnet.executor")
    def executor(module: ModuleType) -> None:
        for method, direction in (("forward", lib.FLAG_GRAPH), ("backward", _BACKWARD)):
            name, flags = f"Executor.{method}", direction | lib.FLAG_SYMBOLIC
            span = make_span(lib.CAT_DISPATCH, name, flags)
            patch(module.Executor, method, span, run_executor(name, flags))

    @area.on_import("mxnet.base")
    def predict_api(module: ModuleType) -> None:
        for name in ("MXPredForward", "MXPredPartialForward"):
            span = make_span(lib.CAT_DISPATCH, name, lib.FLAG_GRAPH | lib.FLAG_SYMBOLIC)
            patch_c_function(module._LIB, name, span)

    @area.on_import("mxnet.ndarray.ndarray")
    def array_backward(module: ModuleType) -> None:
        patch(module.NDArray, "backward", make_span(lib.CAT_DISPATCH, "backward", _BACKWARD))

    @area.on_import("mxnet.autograd")
    def autograd(module: ModuleType) -> None:
        for name in ("backward", "grad"):
            patch_everywhere(module, name, make_span(lib.CAT_DISPATCH, name, _BACKWARD))

    @area.on_import("mxnet.contrib.autograd")
    def legacy_autograd(module: ModuleType) -> None:
        patch(module, "backward", make_span(lib.CAT_DISPATCH, "backward", _BACKWARD))

    @area.on_import("mxnet.random")
    def seed(module: ModuleType) -> None:
        patch_everywhere(module, "seed", make_span(lib.CAT_DISPATCH, "seed"))
