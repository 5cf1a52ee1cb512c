"""Puts hooks in place, as the modules that they belong in are imported."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any, Callable, Iterator

from ...import_watch import watch
from ..messages import guarded
from ..native import Span
from ..session import Session
from .proxies import Advice, hook, is_proxy


def patch(holder: Any, name: str, span: Span | None = None, advice: Advice | None = None) -> None:
    """Hooks what `holder` itself has under `name`, if anything: releases differ."""
    original = vars(holder).get(name)
    if original is not None:
        setattr(holder, name, hook(original, span, advice))


def patch_c_function(
    library: Any, name: str, span: Span | None = None, advice: Advice | None = None
) -> None:
    getattr(library, name, None)  # ctypes keeps a function once it is asked for
    patch(library, name, span, advice)


def patch_everywhere(
    module: ModuleType, name: str, span: Span | None = None, advice: Advice | None = None
) -> None:
    """Also where the module's package holds the function by that name. pickle wants one object."""
    original = vars(module).get(name)
    if original is not None:
        replace_everywhere(module, name, hook(original, span, advice))


def replace_everywhere(module: ModuleType, name: str, replacement: Any) -> None:
    original, package = vars(module)[name], module.__name__.partition(".")[0]
    for other in [sys.modules.get(key) for key in list(sys.modules) if key.startswith(package)]:
        if getattr(other, "__dict__", {}).get(name) is original:
            setattr(other, name, replacement)
    # A notebook may have imported it before the agent came.
    main = getattr(sys.modules.get("__main__"), "__dict__", {})
    main.update({key: replacement for key, value in list(main.items()) if value is original})


def is_hooked(function: Any) -> bool:
    """Looks through decorators too."""
    while function is not None and not is_proxy(function):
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
