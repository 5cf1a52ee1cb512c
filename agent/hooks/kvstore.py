"""Calls that queue communication: MXNet's kvstore, and Horovod."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from mxprof.capture.messages import guarded
from mxprof.capture.native import lib
from mxprof.hooks.patching import Area, Args, Call, Kwargs, patch, patch_everywhere, spanning

_KVSTORE_CALLS = ("init", "push", "pull", "pushpull", "broadcast", "row_sparse_pull")
_HOROVOD_CALLS = (
    *("allreduce", "allreduce_", "grouped_allreduce", "grouped_allreduce_"),
    *("allgather", "alltoall", "broadcast", "broadcast_", "reducescatter"),
)


def install(area: Area) -> None:
    session = area.session

    def create(wrapped: Call, store: Any, args: Args, kwargs: Kwargs) -> None:
        """Where the launcher gave no rank, the scheduler has."""
        wrapped(*args, **kwargs)
        identity = session.identity
        with guarded("read the kvstore's rank"):
            if identity.rank is None and identity.role == "worker" and "dist" in store.type:
                identity.rank = store.rank
                session.output.describe()

    @area.on_import("mxnet.kvstore", "mxnet.kvstore.kvstore")
    def kvstore(module: ModuleType) -> None:
        store = module.KVStore
        if store.__module__ != module.__name__:  # it moved into a package in 1.7
            return
        for name in _KVSTORE_CALLS:
            patch(store, name, spanning(lib.CAT_KVSTORE, name))
        patch(store, "_barrier", spanning(lib.CAT_KVSTORE, "barrier"))
        patch(store, "__init__", create)

    @area.on_import("horovod.mxnet.mpi_ops")
    def horovod(module: ModuleType) -> None:
        for name in _HOROVOD_CALLS:
            patch_everywhere(module, name, spanning(lib.CAT_KVSTORE, name.rstrip("_")))
