"""mx.profiler's Domain, Task, Frame, Event, Counter and Marker, and 2.0's scope.

MXNet creates and destroys the objects. It is not told of their use, or it would keep each event.
"""

from __future__ import annotations

from functools import partial
from sys import _getframe
from types import ModuleType
from typing import Any, Callable
from weakref import ref

from ..native import intern, lib
from .context import Context
from .patching import Area, patch_c_function
from .proxies import Advice, Args, Around, Kwargs, hook, hook_methods

_MARKER_SCOPES = (b"global", b"process", b"thread", b"task", b"marker")
_SUCCESS = 0

domains: set[int] = set()


class _Object:
    def __init__(self, category: int, domain: int, name: bytes | str) -> None:
        self.category, self.domain, self.name = category, domain, intern(lib.TEXT_MARK, name)
        self.task = self.value = 0
        self.watch: object = None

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

    def mark(self, name: Any, scope: Any) -> None:
        lib.mxp_marker(self.domain, intern(lib.TEXT_MARK, name.value), scope.value[:1])


# By handle. One that was made before the agent came stays MXNet's.
_objects: dict[int, _Object] = {}


def _domain(name: bytes | str) -> int:
    domain = intern(lib.TEXT_DOMAIN, name)
    domains.add(domain)
    return domain


def _create_domain(context: Context, args: Args, kwargs: Kwargs) -> Around:
    name, result = args
    if (yield) == _SUCCESS:
        handle = result._obj
        domain = _objects[handle.value] = _Object(lib.CAT_NONE, _domain(name.value), "")
        # MXNet never destroys a domain, and a server may make one for each request.
        domain.watch = ref(handle, partial(_objects.pop, handle.value))


def _create_event(context: Context, args: Args, kwargs: Kwargs) -> Around:
    name, result = args
    if (yield) == _SUCCESS:
        _objects[result._obj.value] = _Object(lib.CAT_EVENT, _domain("event"), name.value)


def _create_in_domain(category: int) -> Advice:
    def create(context: Context, args: Args, kwargs: Kwargs) -> Around:
        domain, name, result = args
        if (yield) == _SUCCESS and domain.value in _objects:
            _objects[result._obj.value] = _Object(
                category, _objects[domain.value].domain, name.value
            )

    return create


def _destroy(context: Context, args: Args, kwargs: Kwargs) -> None:
    found = _objects.pop(args[0].value, None)
    if found:
        found.stop()


def _instead(action: Callable[..., None]) -> Advice:
    def advice(context: Context, args: Args, kwargs: Kwargs) -> int | None:
        found = _objects.get(args[0].value)
        is_refused = action is _Object.mark and args[2].value not in _MARKER_SCOPES
        if found is None or is_refused:
            return None  # MXNet records it, or raises its own error
        action(found, *args[1:])
        return _SUCCESS

    return advice


def _time_scope(context: Context, args: Args, kwargs: Kwargs) -> Around:
    """For the generator beneath `scope`, which a decorator makes anew at each call."""
    caller = _getframe().f_back
    for _ in range(2):  # contextlib's own frames
        caller = caller and caller.f_back
    if caller and str(caller.f_globals.get("__name__")).startswith("mxnet."):
        return None  # MXNet opens scopes of its own, to name GPU memory
    task = 0

    def advance(context: Context, args: Args, kwargs: Kwargs) -> Around:
        nonlocal task
        lib.mxp_task_end(task)
        name = intern(lib.TEXT_MARK, (yield).rstrip(":"))
        task = lib.mxp_task_begin(lib.CAT_TASK, _domain("scope"), name)

    return hook_methods((yield), __next__=advance, throw=advance)


def install(area: Area) -> None:
    @area.on_import("mxnet.base")
    def c_functions(module: ModuleType) -> None:
        advice_by_name: dict[str, Advice] = {
            "MXProfileCreateDomain": _create_domain,
            "MXProfileCreateTask": _create_in_domain(lib.CAT_TASK),
            "MXProfileCreateFrame": _create_in_domain(lib.CAT_FRAME),
            "MXProfileCreateCounter": _create_in_domain(lib.CAT_COUNTER),
            "MXProfileCreateEvent": _create_event,
            "MXProfileDestroyHandle": _destroy,
            "MXProfileDurationStart": _instead(_Object.start),
            "MXProfileDurationStop": _instead(_Object.stop),
            "MXProfileSetCounter": _instead(_Object.set),
            "MXProfileAdjustCounter": _instead(_Object.adjust),
            "MXProfileSetMarker": _instead(_Object.mark),
        }
        for name, advice in advice_by_name.items():
            patch_c_function(module._LIB, name, advice=advice)

    @area.on_import("mxnet.profiler")
    def scope(module: ModuleType) -> None:
        if hasattr(module, "scope"):
            (generator_function,) = module.scope.__closure__
            original = generator_function.cell_contents
            generator_function.cell_contents = hook(original, advice=_time_scope)
