"""Proxies that a program cannot tell from what they wrap, but by `type()`.

Calls and attribute look-ups go through native/python/hook.c, so no frame of the agent's lies
between the caller and the original, and a debugger never stops in one.

A hook may have a span, which C records around the call, and advice. Advice is a function of
`(context, args, kwargs)`, and usually a generator:

    def advice(context, args, kwargs):
        ...                  # before the call. Returning anything but None takes its place
        result = yield       # or: yield span, context, args, to choose those for the call
        ...                  # only if it succeeded. Returning anything but None replaces `result`

An exception that is returned in place of the call is raised to the program. One that advice raises
is the agent's own failure: it becomes a warning, and the call goes on.
"""

from __future__ import annotations

from functools import lru_cache
from operator import attrgetter
from types import FunctionType
from typing import Any, Callable, Dict, Generator, Mapping, Tuple

from ... import _native
from ..native import Span
from .context import OUTERMOST, Context
from .wrapt_core import ObjectProxy

Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]
Advice = Callable[[Context, Args, Kwargs], Any]
Around = Generator[Any, Any, Any]
# The attributes that the proxy answers itself, each from a function of the proxy.
_OwnAttributes = Mapping[str, Callable[[Any], Any]]

# Python looks for these on the proxy's type, and so does isinstance(x, Sized).
_PROTOCOLS = (
    *("__len__", "__iter__", "__reversed__", "__contains__", "__enter__", "__exit__"),
    *("__aenter__", "__aexit__", "__fspath__", "__index__", "__int__", "__float__"),
    *("__complex__", "__bytes__", "__abs__", "__round__"),
)

# Every operator passes through a hook, so C reads these in place. See its `hook_slots`.
_SLOTS = ("_self_advice", "_self_original", "_self_span")
_Hook = type("Hook", (_native.Forwarding, ObjectProxy), {"__slots__": _SLOTS})
_native.configure_hooks(_Hook, OUTERMOST, getattr(ObjectProxy.__init__, "__globals__", None))


def original_of(proxy: Any) -> Any:
    return object.__getattribute__(proxy, "_self_parts")[0]


def is_proxy(value: Any) -> bool:
    return issubclass(type(value), _native.Forwarding)


# By name: as a key, a class of the program's would stay alive, with all that it refers to.
@lru_cache(maxsize=256)
def _proxy_type(name: str, bases: tuple[type, ...], protocols: tuple[str, ...]) -> Any:
    forwarded = (protocol for protocol in protocols if not hasattr(bases[0], protocol))
    members = {
        **{protocol: None for protocol in _PROTOCOLS if hasattr(bases[-1], protocol)},
        **{protocol: property(attrgetter(protocol)) for protocol in forwarded},
        "__repr__": lambda proxy: repr(original_of(proxy)),
        "__copy__": None,  # wrapt's refuses. Without one, copy goes by __reduce_ex__
        "__module__": __name__,
    }
    return type(name, bases, members)


def _proxy(original: Any, bases: tuple[type, ...], own: _OwnAttributes) -> Any:
    kind = original.__class__
    protocols = tuple(protocol for protocol in _PROTOCOLS if hasattr(kind, protocol))
    make = _proxy_type(kind.__name__, bases, protocols)
    proxy = make(original) if _Hook in bases else make()
    proxy._self_parts = (original, own)
    return proxy


_OF_CALLABLE: _OwnAttributes = {"__call__": _native.Calling.__call__.__get__}
# With this, ctypes still takes the hook for a pointer to the function.
_OF_C_FUNCTION: _OwnAttributes = {**_OF_CALLABLE, "_as_parameter_": original_of}
_OF_METHOD: _OwnAttributes = {**_OF_CALLABLE, "__get__": _native.Binding.__get__.__get__}
# pickle saves a function by its name, and that name now leads to the hook.
_OF_FUNCTION: _OwnAttributes = {
    **_OF_METHOD,
    "__reduce_ex__": lambda function: lambda protocol: function.__qualname__,
}


def hook(original: Any, span: Span | None = None, advice: Advice | None = None) -> Any:
    """A callable in place of `original`."""
    kind = original.__class__
    if hasattr(kind, "__get__") and not hasattr(original, "__self__"):
        own = _OF_FUNCTION if kind is FunctionType else _OF_METHOD
        proxy = _proxy(original, (_native.Binding, _native.Calling, _Hook), own)
    else:
        own = _OF_C_FUNCTION if hasattr(kind, "argtypes") else _OF_CALLABLE
        proxy = _proxy(original, (_native.Calling, _Hook), own)
    for slot, value in zip(_SLOTS, (advice, original, span)):
        vars(_Hook)[slot].__set__(proxy, value)
    return proxy


def hook_methods(original: Any, **advice_by_name: Advice) -> Any:
    """An object in place of `original`, which stays as it is. The named methods have advice.

    It is not wrapt's proxy, whose `__contains__` would keep `in` from iterating.
    """

    def hooked(name: str) -> Callable[[Any], Any]:
        return lambda proxy: hook(getattr(original, name), advice=advice_by_name[name])

    own = {name: hooked(name) for name in advice_by_name}
    if "__next__" not in own:
        return _proxy(original, (_native.Forwarding,), own)
    own["__iter__"] = _native.Iterating.__iter__.__get__
    return _proxy(original, (_native.Iterating, _native.Forwarding), own)
