"""Every route by which Python queues operators."""

from __future__ import annotations

import contextlib
import ctypes
from types import ModuleType
from typing import Any, Dict

from mxprof.capture.native import intern, lib
from mxprof.hooks.patching import (
    Area,
    Wrapper,
    patch,
    patch_everywhere,
    replace_everywhere,
    spanning,
)

_BACKWARD = lib.FLAG_GRAPH | lib.FLAG_BACKWARD
_PACKED_FUNCTIONS = {
    "mxnet.ndarray.numpy._api_internal": "_npi_",
    "mxnet.ndarray.numpy_extension._api_internal": "_npx_",
}


class _OperatorNames(Dict[int, int]):
    """From an operator's handle to its canonical name. Aliases share a handle."""

    def __init__(self, library: Any) -> None:
        self._library = library

    def __missing__(self, handle: int) -> int:
        name = ctypes.c_char_p()
        unused = [ctypes.byref(ctypes.c_void_p()) for _ in range(6)]
        self._library.NNGetOpInfo(ctypes.c_void_p(handle), ctypes.byref(name), *unused)
        self[handle] = intern(name.value or b"?")
        return self[handle]


def _patch_hot(module: ModuleType, name: str, wrapper: Wrapper) -> None:
    # At each call wrapt asks for __self__, and the AttributeError would double its cost.
    with contextlib.suppress(AttributeError):
        getattr(module, name).__self__ = None
    patch(module, name, wrapper)


def install(area: Area) -> None:
    @area.on_import("mxnet.ndarray.register")
    def generated_functions(module: ModuleType) -> None:
        names = _OperatorNames(area.session.base._LIB)
        _patch_hot(module, "_imperative_invoke", spanning(lib.CAT_DISPATCH, names))

    @area.on_import(*_PACKED_FUNCTIONS)
    def packed_functions(module: ModuleType) -> None:
        prefix = _PACKED_FUNCTIONS[module.__name__]
        for name, function in list(vars(module).items()):
            if getattr(function, "is_global", False):
                _patch_hot(module, name, spanning(lib.CAT_DISPATCH, prefix + name))

    @area.on_import("mxnet.ndarray._internal")
    def cached_op(module: ModuleType) -> None:
        wrapper = spanning(lib.CAT_DISPATCH, "CachedOp", lib.FLAG_GRAPH)
        original = module.CachedOp
        try:
            patch(original, "__call__", wrapper)
        except TypeError:  # Cython's type is immutable
            subclass = type("CachedOp", (original,), {"__call__": original.__call__})
            patch(subclass, "__call__", wrapper)
            replace_everywhere(module, "CachedOp", subclass)

    @area.on_import("mxnet.executor")
    def executor(module: ModuleType) -> None:
        for name, flags in (("forward", lib.FLAG_GRAPH), ("backward", _BACKWARD)):
            wrapper = spanning(lib.CAT_DISPATCH, f"Executor.{name}", flags | lib.FLAG_SYMBOLIC)
            patch(module.Executor, name, wrapper)

    @area.on_import("mxnet.ndarray.ndarray")
    def array_backward(module: ModuleType) -> None:
        patch(module.NDArray, "backward", spanning(lib.CAT_DISPATCH, "backward", _BACKWARD))

    @area.on_import("mxnet.autograd")
    def autograd(module: ModuleType) -> None:
        for name in ("backward", "grad"):
            patch_everywhere(module, name, spanning(lib.CAT_DISPATCH, name, _BACKWARD))

    @area.on_import("mxnet.contrib.autograd")
    def legacy_autograd(module: ModuleType) -> None:
        patch(module, "backward", spanning(lib.CAT_DISPATCH, "backward", _BACKWARD))

    @area.on_import("mxnet.random")
    def seed(module: ModuleType) -> None:
        patch_everywhere(module, "seed", spanning(lib.CAT_DISPATCH, "seed"))
