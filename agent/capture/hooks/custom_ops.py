"""The Python bodies of CustomOps and of autograd.Function.

MXNet is handed proxies, so the user's own classes and objects stay as they are.
"""

from __future__ import annotations

from functools import lru_cache
from types import ModuleType
from typing import Any

from .. import source_lines
from ..native import Span, intern, lib, make_span
from .context import Context
from .patching import Area, patch
from .proxies import Advice, Args, Around, Kwargs, hook, hook_methods


@lru_cache(maxsize=1024)
def _body_span(name: str, flags: int, code: Any, path: str | None) -> Span:
    """`path` is only part of the key: equal code objects can come from different files."""
    src = source_lines.describe(code, code.co_firstlineno) if code else 0
    scope = intern(lib.TEXT_OPERATOR, name)
    return make_span(lib.CAT_CUSTOM, f"{name}::pure_python", flags, scope, src)


def _timed(operator: Any, name: str, is_forward_a_callback: bool) -> Any:
    def timing(method: str, span_name: str, flags: int, is_callback: bool) -> Advice:
        def advice(context: Context, args: Args, kwargs: Kwargs) -> Around:
            code = getattr(getattr(operator, method), "__code__", None)
            span = _body_span(span_name, flags, code, code and code.co_filename)
            yield span, context.in_helper() if is_callback else context, args

        return advice

    return hook_methods(
        operator,
        forward=timing("forward", name, 0, is_forward_a_callback),
        backward=timing("backward", f"_backward_{name}", lib.FLAG_BACKWARD, True),
    )


def _register(context: Context, args: Args, kwargs: Kwargs) -> Around:
    """register(name)(Prop) leads, call by call, to Prop().create_operator()."""
    decorator = yield
    name = str(args[0] if args else kwargs["reg_name"])

    def create_operator(context: Context, args: Args, kwargs: Kwargs) -> Around:
        return _timed((yield), name, is_forward_a_callback=True)

    def create_prop(context: Context, args: Args, kwargs: Kwargs) -> Around:
        return hook_methods((yield), create_operator=create_operator)

    def decorate(context: Context, args: Args, kwargs: Kwargs) -> Around:
        if len(args) == 1:
            yield None, context, (hook(args[0], advice=create_prop),)
            return args[0]

    return hook(decorator, advice=decorate)


def _call_function(context: Context, args: Args, kwargs: Kwargs) -> Around:
    function, *inputs = args
    timed = _timed(function, type(function).__name__, is_forward_a_callback=False)
    yield None, context, (timed, *inputs)


def install(area: Area) -> None:
    @area.on_import("mxnet.operator")
    def custom_op(module: ModuleType) -> None:
        patch(module, "register", advice=_register)

    @area.on_import("mxnet.autograd")
    def function(module: ModuleType) -> None:
        patch(module.Function, "__call__", advice=_call_function)
