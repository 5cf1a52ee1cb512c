"""Waits for a batch, and DataLoader's workers."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any

from mxprof.capture.messages import guarded
from mxprof.capture.native import lib
from mxprof.capture.steps import Steps
from mxprof.hooks.patching import (
    Area,
    Args,
    Call,
    Kwargs,
    family,
    is_hooked,
    patch,
    spanning,
)
from mxprof.hooks.thread_state import this_thread
from mxprof.hooks.wrapt_core import ObjectProxy


def _aside(call: Call, *args: Any, **kwargs: Any) -> Any:
    was_aside = this_thread.is_aside
    try:
        this_thread.is_aside = True
        return call(*args, **kwargs)
    finally:
        this_thread.is_aside = was_aside


def _fetch(steps: Steps, name: str, wrapped: Call, args: Args, kwargs: Kwargs) -> Any:
    if this_thread.is_aside:
        return wrapped(*args, **kwargs)
    steps.fetching()
    try:
        return _aside(spanning(lib.CAT_DATA, name), wrapped, None, args, kwargs)
    except StopIteration:
        steps.ran_out_of_batches()
        raise


class _Batches(ObjectProxy):  # type: ignore[misc]
    """Depending on the release and the workers, a loader's iterator is one of several types."""

    def __init__(self, iterator: Any, steps: Steps) -> None:
        super().__init__(iterator)
        self._self_steps = steps

    def __iter__(self) -> _Batches:
        return self

    def __next__(self) -> Any:
        return _fetch(self._self_steps, "DataLoader", next, (self.__wrapped__,), {})

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__wrapped__, name)
        return self.__next__ if name == "next" else found


def install(area: Area) -> None:
    session = area.session

    def iterate(wrapped: Call, loader: Any, args: Args, kwargs: Kwargs) -> Any:
        return _Batches(wrapped(*args, **kwargs), session.steps)

    def next_batch(wrapped: Call, iterator: Any, args: Args, kwargs: Kwargs) -> Any:
        if sys._getframe(1).f_code.co_name == "prefetch_func":  # nobody waits for that thread
            return _aside(wrapped, *args, **kwargs)
        return _fetch(session.steps, type(iterator).__name__, wrapped, args, kwargs)

    def start_worker(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        with guarded("name a DataLoader worker"):
            session.identity.role = "DataLoader worker"
            session.output.describe()
        return wrapped(*args, **kwargs)

    def load_in_worker(wrapped: Call, instance: Any, args: Args, kwargs: Kwargs) -> Any:
        if session.identity.role == "DataLoader worker":
            session.follow_parent()
        return _aside(wrapped, *args, **kwargs)

    @area.on_import("mxnet.gluon.data.dataloader")
    def loader(module: ModuleType) -> None:
        patch(module.DataLoader, "__iter__", iterate)
        patch(module, "_worker_initializer", start_worker)
        patch(module, "_worker_fn", load_in_worker)
        patch(module, "_thread_worker_fn", load_in_worker)

    @area.on_import("mxnet.io.io", "mxnet.image", "mxnet.rnn.io")
    def iterators(module: ModuleType) -> None:
        for kind in family(sys.modules["mxnet.io.io"].DataIter):
            for name in ("__next__", "next"):
                if not is_hooked(vars(kind).get(name)):
                    patch(kind, name, next_batch)
