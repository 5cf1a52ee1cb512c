"""wrapt wrappers that pickle and copy like the functions that they wrap."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable, Dict, Iterator, Mapping, Tuple

from mxprof.capture.messages import guarded
from mxprof.capture.native import intern, make_wrapper
from mxprof.hooks.wrapt_core import BoundFunctionWrapper, FunctionWrapper
from mxprof.import_watch import watch
from mxprof.session import Session

Args = Tuple[Any, ...]
Kwargs = Dict[str, Any]
Call = Callable[..., Any]
Wrapper = Callable[[Call, Any, Args, Kwargs], Any]


class _BoundHook(BoundFunctionWrapper):  # type: ignore[misc]
    def __reduce_ex__(self, protocol: object) -> Any:
        holder, name = self._self_parent._self_place
        return getattr, (holder if self._self_instance is None else self._self_instance, name)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        import copy

        rebuild, (owner, name) = self.__reduce_ex__(0)
        return rebuild(copy.deepcopy(owner, memo), name)


class Hook(FunctionWrapper):  # type: ignore[misc]
    __bound_function_wrapper__ = _BoundHook

    def __reduce_ex__(self, protocol: object) -> Any:
        return getattr(self.__wrapped__, "__qualname__", None) or self.__wrapped__.__reduce_ex__(2)

    def __copy__(self) -> Any:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self


def spanning(
    category: int, name: str | Mapping[Any, int], flags: int = 0, scope: int = 0, src: int = 0
) -> Wrapper:
    """A wrapper, all in C, that records a span. A mapping names it from the first argument."""
    text, names = (intern(name), None) if isinstance(name, str) else (0, name)
    return make_wrapper(category, flags, text, scope, src, names)


def patch(holder: Any, name: str, wrapper: Wrapper) -> None:
    """Wraps what `holder` itself has under `name`, if anything: releases differ."""
    original = vars(holder).get(name)
    if original is not None:
        hook = Hook(original, wrapper)
        hook._self_place = (holder, name)
        setattr(holder, name, hook)


def patch_c_functions(library: Any, wrappers: Mapping[str, Wrapper]) -> None:
    for name, wrapper in wrappers.items():
        getattr(library, name, None)  # ctypes keeps a function once it is asked for
        patch(library, name, wrapper)


def patch_everywhere(module: ModuleType, name: str, wrapper: Wrapper) -> None:
    """Also where the module's package has already imported the function by name."""
    original = vars(module).get(name)
    if original is not None:
        replace_everywhere(module, name, Hook(original, wrapper))


def replace_everywhere(module: ModuleType, name: str, replacement: Any) -> None:
    original, package = vars(module)[name], module.__name__.partition(".")[0]
    for other in [sys.modules.get(key) for key in list(sys.modules) if key.startswith(package)]:
        if getattr(other, "__dict__", {}).get(name) is original:
            setattr(other, name, replacement)


def is_hooked(function: Any) -> bool:
    """Looks through decorators too."""
    while function is not None and type(function) not in (Hook, _BoundHook):
        function = getattr(function, "__wrapped__", None)
    return function is not None


def family(root: type[Any]) -> Iterator[type[Any]]:
    yield root
    for child in root.__subclasses__():
        yield from family(child)


class Area:
    """What one module of this package patches."""

    def __init__(self, name: str, session: Session) -> None:
        self._name = name
        self.session = session

    def on_import(self, *modules: str) -> Callable[[Callable[[ModuleType], None]], None]:
        def register(install: Callable[[ModuleType], None]) -> None:
            def run(module: ModuleType) -> None:
                with guarded(f"hook {self._name}"):
                    install(module)
                    self.session.hooked_areas.add(self._name)

            for module in modules:
                watch(module, run)

        return register
