"""Calls back around the import of a module.

wrapt has post-import hooks, but importing it would slow down every Python of a run.

It also gives mxprof's own modules the original built-ins, whatever the program puts in their place.
"""

import sys

from .originals import BUILTINS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable

globals()["__builtins__"] = BUILTINS
_OUR_MODULES = "mxprof."
_before: "dict[str, Callable[[], None]]" = {}
_after: "dict[str, list[Callable[[ModuleType], None]]]" = {}


def install() -> None:
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def watch(
    name: str, after: "Callable[[ModuleType], None]", before: "Callable[[], None] | None" = None
) -> None:
    """`after` runs at once if the module is already there."""
    install()
    _after.setdefault(name, []).append(after)
    if before:
        _before[name] = before
    if name in sys.modules:
        after(sys.modules[name])


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, spec: "ModuleSpec") -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)

    def exec_module(self, module: "ModuleType") -> None:
        name = self._spec.name
        module.__loader__ = self._spec.loader = self._loader
        if name.startswith(_OUR_MODULES):
            vars(module)["__builtins__"] = BUILTINS
        if name in _before:
            _before[name]()
        self._loader.exec_module(module)
        for after in list(_after.get(name, ())):
            after(module)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        # Other tools' finders delegate too, and would come back here.
        if not (name in _after or name.startswith(_OUR_MODULES)) or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next((spec for spec in specs if spec is not None), None)
        finally:
            self._searching.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_finder = _Finder()
