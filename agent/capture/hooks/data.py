"""Waits for a batch, and DataLoader's workers."""

from __future__ import annotations

import sys
from sys import _getframe
from types import ModuleType

from ...originals import time
from ..native import intern, lib, make_span
from .context import Context
from .patching import Area, family, is_hooked, patch
from .proxies import Args, Around, Kwargs, hook_methods


def install(area: Area) -> None:
    session, batch = area.session, intern(lib.TEXT_OPERATOR, "batch")

    def fetch(name: str, iterator: int, context: Context, args: Args) -> Around:
        if not context.is_in_helper:
            request = session.steps.fetching(iterator)
            yield make_span(lib.CAT_DATA, name), context.in_helper(), args
            session.steps.fetched(*request)

    def iterate(context: Context, args: Args, kwargs: Kwargs) -> Around:
        """Depending on the release and the workers, the iterator is one of several types."""
        iterator = yield
        number = id(iterator)

        def next_of_loader(context: Context, args: Args, kwargs: Kwargs) -> Around:
            return fetch("DataLoader", number, context, args)

        return hook_methods(iterator, __next__=next_of_loader, next=next_of_loader)

    def next_of_iterator(context: Context, args: Args, kwargs: Kwargs) -> Around:
        caller = _getframe().f_back
        if caller and caller.f_code.co_name == "prefetch_func":  # nobody waits for that thread
            return load(context, args, kwargs)
        return fetch(type(args[0]).__name__, id(args[0]), context, args)

    def start_worker(context: Context, args: Args, kwargs: Kwargs) -> None:
        session.identity.role = "DataLoader worker"
        session.output.describe()

    def load(context: Context, args: Args, kwargs: Kwargs) -> Around:
        is_worker = session.identity.role == "DataLoader worker"
        if is_worker:
            session.follow_parent()
        start = time.monotonic_ns()
        yield None, context.in_helper(), args
        if is_worker:
            lib.mxp_span(lib.CAT_PROCESS, batch, 0, start, time.monotonic_ns())

    @area.on_import("mxnet.gluon.data.dataloader")
    def loader(module: ModuleType) -> None:
        patch(module.DataLoader, "__iter__", advice=iterate)
        patch(module, "_worker_initializer", advice=start_worker)
        patch(module, "_worker_fn", advice=load)
        patch(module, "_thread_worker_fn", advice=load)

    @area.on_import("mxnet.io.io", "mxnet.image", "mxnet.rnn.io")
    def iterators(module: ModuleType) -> None:
        for kind in family(sys.modules["mxnet.io.io"].DataIter):
            for name in ("__next__", "next"):
                if not is_hooked(vars(kind).get(name)):
                    patch(kind, name, advice=next_of_iterator)
