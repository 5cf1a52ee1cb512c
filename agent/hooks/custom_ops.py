"""The Python bodies of CustomOps and of autograd.Function.

MXNet is handed a proxy, so the user's own classes and objects stay as they are.
"""

from __future__ import annotations

import functools
import sys
from types import ModuleType
from typing import Any

from mxprof.capture import source_lines
from mxprof.capture.messages import guarded
from mxprof.capture.native import intern, lib
from mxprof.hooks.patching import (
    Area,
    Args,
    Call,
    Hook,
    Kwargs,
    Wrapper,
    patch,
    spanning,
)
from mxprof.hooks.thread_state import this_thread
from mxprof.hooks.wrapt_core import ObjectProxy


@functools.lru_cache(maxsize=1024)
def _body_span(name: str, flags: int, code: Any, path: str | None) -> Wrapper:
    """`path` is only part of the key: equal code objects can come from different files."""
    src = source_lines.describe(code, code.co_firstlineno) if code else 0
    return spanning(lib.CAT_CUSTOM, f"{name}::pure_python", flags, intern(name), src)


def _timed(method: Call, name: str, flags: int) -> Any:
    with guarded("hook a CustomOp"):
        code = getattr(method, "__code__", None)
        return Hook(method, _body_span(name, flags, code, code and code.co_filename))
    return method


class _Operator(ObjectProxy):  # type: ignore[misc]
    def __init__(self, operator: Any, name: str) -> None:
        super().__init__(operator)
        self._self_name = name

    @property
    def forward(self) -> Any:
        _note_callback_thread()
        return _timed(self.__wrapped__.forward, self._self_name, 0)

    @property
    def backward(self) -> Any:
        _note_callback_thread()
        return _timed(self.__wrapped__.backward, f"_backward_{self._self_name}", lib.FLAG_BACKWARD)


def _note_callback_thread() -> None:
    """On MXNet's own threads, the callback is the outermost frame, and the state ends with it."""
    if sys._getframe(2).f_back is None:
        this_thread.is_aside = True


class _Prop(ObjectProxy):  # type: ignore[misc]
    def __init__(self, prop: Any, name: str) -> None:
        super().__init__(prop)
        self._self_name = name

    def create_operator(self, *args: Any) -> _Operator:
        return _Operator(self.__wrapped__.create_operator(*args), self._self_name)


def _register(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Call:
    register = wrapped(*args, **kwargs)
    name = str(args[0] if args else kwargs["reg_name"])

    @functools.wraps(register)
    def register_proxy(prop_cls: Any) -> Any:
        register(lambda **settings: _Prop(prop_cls(**settings), name))
        return prop_cls

    return register_proxy


def install(area: Area) -> None:
    @area.on_import("mxnet.operator")
    def custom_op(module: ModuleType) -> None:
        patch(module, "register", _register)

    @area.on_import("mxnet.autograd")
    def function(module: ModuleType) -> None:
        original = module.Function.__call__

        def call(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
            return original(_Operator(instance, type(instance).__name__), *args, **kwargs)

        patch(module.Function, "__call__", call)
