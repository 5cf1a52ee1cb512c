"""mx.profiler's Domain, Task, Frame, Event, Counter and Marker, and 2.0's scope."""

from __future__ import annotations

import contextlib
import itertools
import sys
from types import ModuleType
from typing import Any, Iterator

from mxprof.capture.native import intern, lib, text_of
from mxprof.hooks.patching import Area, Args, Call, Kwargs, patch, patch_c_functions

_MARKER_SCOPES = (b"global", b"process", b"thread", b"task", b"marker")
_SUCCESS = 0

domains: set[str] = set()


class _Object:
    def __init__(self, category: int, domain: int, name: int) -> None:
        self.category, self.domain, self.name = category, domain, name
        self.task = self.value = 0

    def start(self) -> None:
        self.stop()
        self.task = lib.mxp_task_begin(self.category, self.domain, self.name)

    def stop(self) -> None:
        task, self.task = self.task, 0
        lib.mxp_task_end(task)

    def set(self, value: int) -> None:
        self.value = max(-(2**63), min(value, 2**63 - 1))
        lib.mxp_counter(self.domain, self.name, self.value)

    def adjust(self, delta: int) -> None:
        self.set(self.value + delta)


# Handles are small numbers, which no address is. One made before the agent came stays MXNet's.
_objects: dict[int, _Object] = {}
_handles = itertools.count(1)


def _create(category: int, domain: int, name: bytes, result: Any) -> int:
    result._obj.value = handle = next(_handles)
    _objects[handle] = _Object(category, domain, intern(name))
    return _SUCCESS


def _domain(name: bytes | str) -> int:
    domain = intern(name)
    domains.add(text_of(domain))
    return domain


def _create_domain(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> int:
    name, result = args
    return _create(lib.CAT_NONE, _domain(name.value), name.value, result)


def _create_event(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> int:
    name, result = args
    return _create(lib.CAT_EVENT, _domain("event"), name.value, result)


def _on_our_handle(action: Call) -> Call:
    def wrapper(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        found = _objects.get(args[0].value)
        return wrapped(*args, **kwargs) if found is None else action(found, *args[1:]) or 0

    return wrapper


def _create_in_domain(category: int) -> Call:
    return _on_our_handle(lambda at, name, result: _create(category, at.domain, name.value, result))


def _destroy(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    found = _objects.pop(args[0].value, None)
    if found is None:
        return wrapped(*args, **kwargs)
    found.stop()
    return _SUCCESS


@contextlib.contextmanager
def _timed_scope(scope: Any) -> Iterator[str]:
    with scope as name:
        task = lib.mxp_task_begin(lib.CAT_TASK, _domain("scope"), intern(name.rstrip(":")))
        try:
            yield name
        finally:
            lib.mxp_task_end(task)


def _scope(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    """MXNet opens scopes of its own, to name GPU memory."""
    scope = wrapped(*args, **kwargs)
    is_mxnets = str(sys._getframe(1).f_globals.get("__name__")).startswith("mxnet.")
    return scope if is_mxnets else _timed_scope(scope)


def install(area: Area) -> None:
    def mark(domain: _Object, name: Any, scope: Any) -> None:
        if scope.value not in _MARKER_SCOPES:
            valid = b", ".join(_MARKER_SCOPES).decode()
            message = f"Invalid Input: '{scope.value.decode()}', valid values are: {valid}"
            raise area.session.base.MXNetError(message)
        lib.mxp_marker(domain.domain, intern(name.value), scope.value[:1])

    @area.on_import("mxnet.base")
    def c_functions(module: ModuleType) -> None:
        wrappers = {
            "MXProfileCreateDomain": _create_domain,
            "MXProfileCreateTask": _create_in_domain(lib.CAT_TASK),
            "MXProfileCreateFrame": _create_in_domain(lib.CAT_FRAME),
            "MXProfileCreateCounter": _create_in_domain(lib.CAT_COUNTER),
            "MXProfileCreateEvent": _create_event,
            "MXProfileDestroyHandle": _destroy,
            "MXProfileDurationStart": _on_our_handle(_Object.start),
            "MXProfileDurationStop": _on_our_handle(_Object.stop),
            "MXProfileSetCounter": _on_our_handle(_Object.set),
            "MXProfileAdjustCounter": _on_our_handle(_Object.adjust),
            "MXProfileSetMarker": _on_our_handle(mark),
        }
        patch_c_functions(module._LIB, wrappers)

    @area.on_import("mxnet.profiler")
    def scope(module: ModuleType) -> None:
        patch(module, "scope", _scope)
