"""The calls in which Python waits for the engine. All others end in one of these."""

from __future__ import annotations

from types import ModuleType

from mxprof.capture.native import lib
from mxprof.hooks.patching import Area, patch, patch_everywhere, spanning

# For each module: its functions, and its classes' methods.
_LEAVES = {
    "mxnet.ndarray.ndarray": (
        "waitall",
        "to_dlpack_for_write",
        "NDArray.asnumpy",
        "NDArray.wait_to_read",
        "NDArray._sync_copyfrom",
        "NDArray.__getstate__",
        "NDArray._to_shared_mem",
    ),
    "mxnet.ndarray.sparse": ("BaseSparseNDArray.check_format",),
    "mxnet.ndarray.utils": ("save",),
    "mxnet.numpy_extension.utils": ("save", "savez", "to_dlpack_for_write"),
}


def install(area: Area) -> None:
    @area.on_import(*_LEAVES)
    def leaves(module: ModuleType) -> None:
        for leaf in _LEAVES[module.__name__]:
            owner, _, name = leaf.rpartition(".")
            if owner:
                patch(getattr(module, owner), name, spanning(lib.CAT_BLOCKING, name))
            else:
                patch_everywhere(module, name, spanning(lib.CAT_BLOCKING, name))
