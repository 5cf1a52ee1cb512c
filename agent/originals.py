"""Copies of the modules that capture calls, taken before the program runs.

A program may replace any function, as gevent and unittest.mock do. Capture must neither call the
replacement nor depend on it, so it takes `os`, `time` and `_thread` from here. import_watch.py
gives each module of mxprof the built-ins from here too.
"""

import _thread
import builtins
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FunctionType, ModuleType
    from typing import Any
else:  # `types` is not loaded yet, and every profiled Python loads this
    FunctionType, ModuleType = type(lambda: None), type(sys)

__all__ = ["BUILTINS", "_thread", "copy_function", "os", "time"]

BUILTINS = dict(vars(builtins))
_copies: "dict[int, ModuleType]" = {}


def _copy_module(namespace: "dict[str, Any]") -> "Any":
    """Its functions see only the copy, and the copies of the modules that they use."""
    if id(namespace) not in _copies:
        # Under its own name, tools that swap modules wherever they find them would swap it too.
        name = f"{__name__}.{namespace['__name__']}"
        copied = vars(_copies.setdefault(id(namespace), ModuleType(name)))
        copied.update(namespace, __name__=name, __builtins__=BUILTINS)
        for key, value in namespace.items():
            if type(value) is ModuleType and value is not sys:
                copied[key] = _copy_module(vars(value))
            elif type(value) is FunctionType and value.__module__ in _COPIED_FUNCTIONS_OF:
                copied[key] = copy_function(value)
    return _copies[id(namespace)]


def copy_function(function: "Any") -> "Any":
    """One that sees its module as it is now."""
    namespace = vars(_copy_module(function.__globals__))
    copy = FunctionType(
        function.__code__, namespace, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


_COPIED_FUNCTIONS_OF = ("os", os.path.__name__, "genericpath")
_thread, os, time = (_copy_module(vars(module)) for module in (_thread, os, time))
