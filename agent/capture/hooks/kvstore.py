"""Calls that queue communication: MXNet's kvstore, and Horovod."""

from __future__ import annotations

from types import ModuleType

from ..native import lib, make_span
from .context import Context
from .patching import Area, patch, patch_everywhere
from .proxies import Args, Around, Kwargs

_KVSTORE_CALLS = ("init", "push", "pull", "pushpull", "broadcast", "row_sparse_pull")
_HOROVOD_CALLS = (
    *("allreduce", "allreduce_", "grouped_allreduce", "grouped_allreduce_"),
    *("allgather", "alltoall", "broadcast", "broadcast_", "reducescatter"),
)


def install(area: Area) -> None:
    session = area.session

    def create(context: Context, args: Args, kwargs: Kwargs) -> Around:
        """The rank that the program sees is the scheduler's choice, and not the launcher's."""
        yield
        store, identity = args[0], session.identity
        if not identity.is_server and "dist" in store.type:
            identity.role, identity.rank = "worker", store.rank
            session.output.describe()

    @area.on_import("mxnet.kvstore", "mxnet.kvstore.kvstore")
    def kvstore(module: ModuleType) -> None:
        store = module.KVStore
        if store.__module__ != module.__name__:  # it moved into a package in 1.7
            return
        for name in _KVSTORE_CALLS:
            patch(store, name, make_span(lib.CAT_KVSTORE, name))
        patch(store, "_barrier", make_span(lib.CAT_KVSTORE, "barrier"))
        patch(store, "__init__", advice=create)

    @area.on_import("horovod.mxnet.mpi_ops")
    def horovod(module: ModuleType) -> None:
        for name in _HOROVOD_CALLS:
            patch_everywhere(module, name, make_span(lib.CAT_KVSTORE, name.rstrip("_")))
