"""mx.profiler's switches and output drive the agent.

The patches are on the C functions beneath mx.profiler, so its own checks and warnings still run.
"""

from __future__ import annotations

import ctypes
from types import ModuleType
from typing import Any, Callable

from ...originals import os
from .. import aggregates, config, native
from ..messages import guarded
from ..native import lib
from ..session import Session
from . import profiler_objects
from .context import Context
from .patching import Area, patch_c_function
from .proxies import Advice, Args, Kwargs

_KINDS = {
    "profile_symbolic": config.SYMBOLIC,
    "profile_imperative": config.IMPERATIVE,
    "profile_api": config.API,
    "profile_memory": config.MEMORY,
}
_SWITCHES = ("profile_all", *_KINDS, "continuous_dump", "aggregate_stats")
_KEYS = (*_SWITCHES, "filename", "dump_period", "profile_process")
_GPU_MEMORY_KEY = "gpu_memory_profile_filename_prefix"
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_SUCCESS, _FAILURE = 0, -1


def _problem(key: str, value: str) -> str | None:
    if key not in (*_KEYS, _GPU_MEMORY_KEY):
        return f"Cannot find argument '{key}', Possible Arguments: {', '.join(_KEYS)}"
    if key in _SWITCHES and value.strip().lower() not in _TRUTH:
        return f"Invalid Parameter format for {key} expect boolean but value='{value}'"
    if key == "profile_process" and value != "worker":
        return f"Invalid Input: '{value}', valid values are: {{'server', 'worker'}}"
    if key == "dump_period":
        try:
            float(value)
        except ValueError:
            return f"Invalid Parameter format for {key} expect float but value='{value}'"
    return None


def _settings(count: int, keys: Any, values: Any) -> dict[str, str]:
    return {os.fsdecode(keys[index]): os.fsdecode(values[index]) for index in range(count)}


class _Control:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._aggregates = False
        self._callbacks: list[Any] = []

    def configure(self, settings: dict[str, str]) -> None:
        def is_on(key: str, default: str) -> bool:
            return _TRUTH[settings.get(key, default).strip().lower()]

        everything = is_on("profile_all", "0")
        kinds = sum(bit for key, bit in _KINDS.items() if everything or is_on(key, "1"))
        self._session.configure(kinds, settings.get("filename"))
        if is_on("aggregate_stats", "0") and not self._aggregates:
            native.totals(lib.TOTALS_SINCE_RESET, reset=True)  # as in MXNet, they start now
        self._aggregates = is_on("aggregate_stats", "0")

    def set_state(self, state: int) -> None:
        self._session.set_running(bool(state))

    def pause(self, paused: int) -> None:
        self._session.set_running(not paused)

    def dump(self, finished: int) -> None:
        if finished:
            self._session.set_running(False)
        self._session.flush()

    def set_config(self, context: Context, args: Args, kwargs: Kwargs) -> Any:
        settings = _settings(*args[:3])
        if settings.get("profile_process") == "server":
            return None
        for key, value in settings.items():
            problem = _problem(key, value)
            if problem:
                return self._session.base.MXNetError(problem)
        with guarded("apply set_config"):
            self.configure(settings)
        return _SUCCESS

    def switch(self, action: Callable[[Any], None]) -> Advice:
        def advice(context: Context, args: Args, kwargs: Kwargs) -> Any:
            value, for_server = (getattr(number, "value", number) for number in args[:2])
            if for_server:
                return None
            with guarded("follow mx.profiler"):
                action(value)
            return _SUCCESS

        return advice

    def dumps(self, context: Context, args: Args, kwargs: Kwargs) -> int:
        result, reset = args[:2]
        as_json, sort_by, ascending = args[2:] or (0, 0, 0)
        result._obj.value = b""
        with guarded("gather the statistics"):
            self._session.catch_up()
            statistics = aggregates.gather(
                native.totals(lib.TOTALS_SINCE_RESET, bool(reset)),
                {native.text_of(domain) for domain in (*profiler_objects.domains, lib.LOST_TEXT)},
                aggregates.SORT_KEYS[sort_by],
                bool(ascending),
            )
            text = (aggregates.as_json if as_json else aggregates.as_table)(statistics)
            result._obj.value = native.encode(text)
        return _SUCCESS

    def serve_workers(self) -> None:
        """A kvstore server gets profile_process='server' commands in C++."""
        number, texts = ctypes.c_int, ctypes.POINTER(ctypes.c_char_p)

        def redirect(symbol: bytes, action: Callable[..., None], *types: Any) -> None:
            def run(*args: Any) -> int:
                with guarded("follow a worker's profiler command"):
                    action(*args)
                    return _SUCCESS
                return _FAILURE

            callback = ctypes.CFUNCTYPE(number, *types)(run)
            self._callbacks.append(callback)
            lib.mxp_redirect(symbol, native.pointer_to(callback))

        def configure(*args: Any) -> None:
            self.configure(_settings(*args))

        redirect(b"MXSetProfilerConfig", configure, number, texts, texts)
        redirect(b"MXSetProfilerState", self.set_state, number)
        redirect(b"MXProfilePause", self.pause, number)
        redirect(b"MXDumpProfile", self.dump, number)


def install(area: Area) -> None:
    control = _Control(area.session)

    @area.on_import("mxnet.base")
    def c_functions(module: ModuleType) -> None:
        advice_by_name: dict[str, Advice] = {
            "MXSetProcessProfilerConfig": control.set_config,
            "MXSetProcessProfilerState": control.switch(control.set_state),
            "MXProcessProfilePause": control.switch(control.pause),
            "MXDumpProcessProfile": control.switch(control.dump),
            "MXAggregateProfileStatsPrintEx": control.dumps,
            "MXAggregateProfileStatsPrint": control.dumps,  # 2.0 has dropped the Ex
        }
        for name, advice in advice_by_name.items():
            patch_c_function(module._LIB, name, advice=advice)
        if area.session.identity.role == "server":
            control.serve_workers()
